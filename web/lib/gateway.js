import { toDisplayText, isObject, parseJson, tryParseJson } from './json.js';

/** @typedef {{apiPrefix: string, version: string, basicAuth: boolean, tokens: boolean, heartbeatMs: number}} Config */

/**
 * A session's `user` is the name that was typed at sign-in, if this tab knows it.
 * @typedef {{kind: 'anonymous'} | {kind: 'password', user: string, password: string} | {kind: 'token', token: string} |
 *   {kind: 'session', claims: Record<string, unknown>, user?: string}} Credentials
 */

/**
 * An entry of `capabilities`. Its schemas come from a SQL comment and are untrusted.
 * @typedef {object} Method
 * @property {string} method
 * @property {string} schema
 * @property {string} name
 * @property {string | null} description
 * @property {'rpc' | 'file' | 'upload'} kind
 * @property {boolean} read_only
 * @property {boolean} returns_set
 * @property {unknown} parameters
 * @property {string[]} [arguments] present for a typed function that is not overloaded
 * @property {Method[]} [overloads]
 * @property {unknown} [result]
 */

export const ERROR_CODES = {
  repeatedKey: -32000,
  unauthenticated: -32003,
  outcomeUnknown: -32009,
  mismatchedKey: -32012,
};

/** An HTTP error response from the gateway. */
export class GatewayError extends Error {
  /**
   * @param {Response} response
   * @param {string} body
   */
  constructor(response, body) {
    // `error` is an object for JSON-RPC and a string for SSE. A proxy may return any body.
    const error = tryParseJson(body)?.error;
    const fields = isObject(error) ? error : { message: error };
    super(toDisplayText(fields.message) || `The server responded with HTTP ${response.status}`);
    this.response = response;
    this.status = response.status;
    /** @type {number | undefined} */
    this.code = fields.code;
    this.data = isObject(fields.data) ? fields.data : {};
    this.retryAfter = response.headers.get('Retry-After');
  }
}

/**
 * `params` is inserted as raw JSON text, so that it is sent unmodified.
 * @param {string} method
 * @param {string} params JSON
 * @param {Record<string, unknown>} members the rest of the request
 */
export function buildRequestBody(method, params, members) {
  return `${JSON.stringify({ ...members, method }).slice(0, -1)},"params":${params}}`;
}

/** @param {Credentials} credentials */
export function buildAuthorizationHeader(credentials) {
  if (credentials.kind === 'anonymous' || credentials.kind === 'session') return undefined;
  if (credentials.kind === 'token') return `Bearer ${credentials.token}`;
  const bytes = new TextEncoder().encode(`${credentials.user}:${credentials.password}`);
  return `Basic ${btoa(String.fromCharCode(...bytes))}`;
}

/**
 * The claims of a session, or the unverified claims of a JWT; undefined for any other credentials.
 * @param {Credentials} credentials
 */
export function getClaims(credentials) {
  if (credentials.kind === 'session') return credentials.claims;
  if (credentials.kind !== 'token') return undefined;
  const payload = /^[\w-]+\.([\w-]+)\.[\w-]+$/.exec(credentials.token)?.[1];
  if (!payload) return undefined;
  const binary = atob(payload.replaceAll('-', '+').replaceAll('_', '/'));
  const claims = tryParseJson(new TextDecoder().decode(Uint8Array.from(binary, (byte) => byte.charCodeAt(0))));
  return isObject(claims) ? claims : undefined;
}

/** @param {Credentials} credentials */
export function getCallerName(credentials) {
  if (credentials.kind === 'anonymous') return 'anonymous';
  if (credentials.kind === 'password') return credentials.user;
  const claims = getClaims(credentials);
  return claims ? toDisplayText(claims.email ?? claims.name ?? claims.sub ?? claims.db_role ?? 'JWT') : 'API token';
}

/**
 * Distinguishes users, including those with the same `getCallerName`. It can be stored, because it is no credential.
 * @param {Credentials} credentials
 */
export function getCallerId(credentials) {
  const claims = getClaims(credentials);
  const name = getCallerName(credentials);
  if (claims) return JSON.stringify([claims.db_role, claims.sub ?? name]);
  return JSON.stringify([name, credentials.kind === 'token' ? credentials.token.slice(-6) : name]);
}

/** An API client for one database and one set of credentials. Dispatches `unauthenticated` when they are rejected. */
export class Gateway extends EventTarget {
  /** The greatest X-Read-After so far, with which a read sees this client's writes through any gateway. */
  #readAfter = '';

  /**
   * @param {Config} config
   * @param {string} database
   * @param {Credentials} credentials
   */
  constructor(config, database, credentials) {
    super();
    this.config = config;
    this.database = database;
    this.credentials = credentials;
    // Relative to the page, so that it also works under a reverse proxy's path prefix.
    this.url = new URL(`../${config.apiPrefix}/${encodeURIComponent(database)}`, location.href).href;
  }

  /**
   * Sends a GET by default, or a POST when there is a body. Throws a `GatewayError` unless it succeeds.
   * @param {string} path
   * @param {{method?: string, body?: string | FormData, signal?: AbortSignal, headers?: Record<string, string>}} [options]
   */
  async send(path, { body, method = body === undefined ? 'GET' : 'POST', signal, headers } = {}) {
    const authorization = buildAuthorizationHeader(this.credentials);
    const response = await fetch(`${this.url}/${path}`, {
      method,
      // Without an Authorization header, the gateway would use the application's session cookie.
      credentials: this.credentials.kind === 'anonymous' ? 'omit' : 'same-origin',
      headers: {
        ...headers,
        ...(typeof body === 'string' && { 'Content-Type': 'application/json' }),
        ...(authorization && { Authorization: authorization }),
        ...(this.#readAfter && { 'X-Read-After': this.#readAfter }),
      },
      body,
      signal,
    });
    const readAfter = response.headers.get('X-Read-After') ?? '';
    if (readAfter > this.#readAfter) this.#readAfter = readAfter;
    if (response.ok) return response;
    const error = new GatewayError(response, await response.text());
    // A function can raise 401 too, with another code. A stream's error has no code.
    if (error.status === 401 && (error.code ?? ERROR_CODES.unauthenticated) === ERROR_CODES.unauthenticated)
      this.dispatchEvent(new Event('unauthenticated'));
    throw error;
  }

  /** @returns {Promise<Method[]>} */
  async fetchMethods() {
    const body = buildRequestBody('capabilities', '{}', { jsonrpc: '2.0', id: 1 });
    return parseJson(await (await this.send('jsonrpc', { body })).text()).result;
  }

  /** @returns {Promise<string>} a JWT for this client's password */
  async fetchJwt() {
    return (await (await this.send('token', { method: 'POST' })).json()).token;
  }

  /**
   * With 'POST', first exchanges this client's password for a session cookie.
   * @param {'GET' | 'POST'} [method]
   * @returns {Promise<Record<string, unknown>>}
   */
  async fetchSessionClaims(method = 'GET') {
    return parseJson(await (await this.send('session', { method })).text()).claims;
  }
}
