// Encodes and sends one call, and decides whether a failed write can have committed.

import { ERROR_CODES, GatewayError, buildRequestBody } from './gateway.js';
import { getOwnProperty, isObject, parseJson, toDisplayText } from './json.js';
import { openUnconfirmedWrites } from './tab-storage.js';

/** @import { Gateway, Method } from './gateway.js' */
/** @import { UnconfirmedWrite } from './tab-storage.js' */

/** For each method. Beyond it, the oldest write loses its idempotency key. */
const MAX_UNCONFIRMED_WRITES = 100;

/**
 * @typedef {object} CallRequest
 * @property {Method} method
 * @property {string} params JSON
 * @property {[argument: string, file: File][]} files
 * @property {{filename?: string, force_zip?: boolean}} [options]
 * @property {string} [idempotencyKey]
 */

/** @param {Method} method */
export function getCallPath({ kind, method }) {
  return { rpc: 'jsonrpc', file: 'file', upload: `upload/${encodeURIComponent(method)}` }[kind];
}

/** @param {CallRequest} request */
export function buildJsonBody({ method, params, options, idempotencyKey }) {
  const envelope = method.kind === 'file' ? {} : { jsonrpc: '2.0', id: 1 };
  return buildRequestBody(method.method, params, { ...envelope, options, idempotencyKey });
}

/**
 * Returns the text fields of an upload's form. Throws for params that a form cannot express.
 * @param {CallRequest} request
 * @returns {[name: string, text: string][]}
 */
export function buildTextFields({ method, params }) {
  const members = parseJson(params);
  if (!isObject(members)) throw new Error('The params of an upload must be a JSON object.');
  return Object.entries(members).flatMap(([name, value]) => {
    const schema = getOwnProperty(getOwnProperty(method.parameters, 'properties'), name);
    const isJson = /^jsonb?$/.test(toDisplayText((schema?.items ?? schema)?.['x-pg-type']));
    const elements = Array.isArray(value) && (schema?.items || !isJson) ? value : [value];
    if (elements.includes(null)) throw new Error(`${name} is null, which an upload's form cannot express.`);
    const texts =
      elements.length > 0
        ? elements.map((element) => (isJson ? JSON.stringify(element) : toDisplayText(element)))
        : [''];
    return texts.map((text) => /** @type {[string, string]} */ ([name, text]));
  });
}

/** @param {CallRequest} request */
function buildFormBody(request) {
  const form = new FormData();
  // FormData converts each line break of a string to CRLF, but leaves a Blob unchanged.
  for (const [name, text] of buildTextFields(request)) form.append(name, /[\r\n]/.test(text) ? new Blob([text]) : text);
  for (const [name, file] of request.files) form.append(name, file);
  return form;
}

/** `crypto.randomUUID` is unavailable over plain HTTP. */
function generateIdempotencyKey() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, '0')).join('');
}

/**
 * Whether `error` leaves open what happened. A 5xx without a code comes from a proxy, not from the gateway.
 * @param {unknown} error
 */
function isOutcomeUnknown(error) {
  if (!(error instanceof GatewayError)) return true;
  return error.code === ERROR_CODES.outcomeUnknown || (error.code === undefined && error.status >= 500);
}

/**
 * @typedef {object} CallOutcome
 * @property {Response} [response]
 * @property {Blob} [body] present if the call succeeded
 * @property {unknown} [error]
 * @property {'confirmed' | 'unknown'} [commit] for a write that has no reply of its own, but may have taken effect
 */

/**
 * @param {Gateway} gateway
 * @param {CallRequest} request
 * @param {AbortSignal} signal
 * @returns {Promise<CallOutcome>}
 */
async function fetchOutcome(gateway, request, signal) {
  const { method, idempotencyKey } = request;
  const isUpload = method.kind === 'upload';
  try {
    const response = await gateway.send(getCallPath(method), {
      body: isUpload ? buildFormBody(request) : buildJsonBody(request),
      headers: { 'X-Server-Timing': 'true', ...(isUpload && idempotencyKey && { 'Idempotency-Key': idempotencyKey }) },
      signal,
    });
    return { response, body: await response.blob() };
  } catch (error) {
    return { error, response: error instanceof GatewayError ? error.response : undefined };
  }
}

/**
 * An FNV-1a hash that ignores whitespace and the order of members. After a collision, the gateway rejects the key.
 * @param {CallRequest} request
 */
function hashRequest({ params, files, idempotencyKey }) {
  const fileAttributes = files.map(([argument, file]) => [argument, file.name, file.size, file.lastModified]);
  const text = JSON.stringify([parseJson(params), fileAttributes, idempotencyKey], (_key, value) =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value,
  );
  return new TextEncoder().encode(text).reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5);
}

/**
 * Sends a call. A write gets an idempotency key, because a browser resends a POST by itself when a reused connection
 * closes. An identical write reuses that key until a commit is confirmed, so the user can retry it safely.
 * @param {Gateway} gateway
 * @param {CallRequest} request
 * @param {AbortSignal} signal
 * @returns {Promise<CallOutcome>}
 */
export async function sendCall(gateway, request, signal) {
  if (request.method.read_only) return fetchOutcome(gateway, request, signal);

  const hash = hashRequest(request);
  const entry = openUnconfirmedWrites(gateway.database, request.method.method);
  /** @param {UnconfirmedWrite[]} replacement for the write with this hash */
  const saveWrites = (replacement) => {
    const otherWrites = (entry.load() ?? []).filter((other) => other.hash !== hash);
    entry.save([...otherWrites, ...replacement].slice(-MAX_UNCONFIRMED_WRITES));
  };
  const previous = entry.load()?.find((other) => other.hash === hash);
  const key = previous?.key ?? request.idempotencyKey ?? generateIdempotencyKey();
  // Saved first, in case the page is reloaded before the reply.
  saveWrites([{ hash, key, mayHaveCommitted: true }]);

  const outcome = await fetchOutcome(gateway, { ...request, idempotencyKey: key }, signal);
  const code = outcome.error instanceof GatewayError ? outcome.error.code : undefined;
  if (outcome.body || code === ERROR_CODES.repeatedKey || code === ERROR_CODES.mismatchedKey) {
    saveWrites([]);
    // If the user chose the key, an earlier call may have used it, and the error says so.
    return code === ERROR_CODES.repeatedKey && !request.idempotencyKey ? { ...outcome, commit: 'confirmed' } : outcome;
  }
  // A rejected write keeps its key too, because the rejected request may be the browser's resend of a committed one.
  const mayHaveCommitted = previous?.mayHaveCommitted || isOutcomeUnknown(outcome.error);
  saveWrites([{ hash, key, mayHaveCommitted }]);
  return mayHaveCommitted ? { ...outcome, commit: 'unknown' } : outcome;
}
