export interface ClientOptions {
  /** Like https://host/db/my_database. */
  url: string;
  /** A JWT or an API token. A function is called before each request, so that it can renew the token. */
  token?: string | (() => string | Promise<string>) | undefined;
  /** A database login, in place of a token. */
  user?: string | undefined;
  password?: string | undefined;
  fetch?: typeof fetch | undefined;
}

interface OutgoingRequest extends RequestInit {
  /** Relative to the database's URL, with the query string. */
  route: string;
  /** With lower-case names. */
  headers: Record<string, string>;
}

/** Runs around each request of every client. It may modify `request` before it calls `next`. */
type Middleware = (request: OutgoingRequest, next: () => Promise<Response>, transport: Transport) => Promise<Response>;

const MIDDLEWARE: Middleware[] = [];

function makeBasicAuthorization(user: string, password: string): string {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}

/** Sends one client's requests, with its credentials. */
class Transport {
  readonly options: ClientOptions;

  constructor(options: ClientOptions) {
    this.options = options;
  }

  getUrl(route: string): string {
    return `${this.options.url.replace(/\/+$/, '')}/${route}`;
  }

  post(route: string, body: unknown, signal: AbortSignal | undefined): Promise<Response> {
    const init = { method: 'POST', body: stringifyJson(body), signal: signal ?? null };
    return this.send(route, init, { 'content-type': 'application/json' });
  }

  async send(route: string, init: RequestInit, extraHeaders: object = {}): Promise<Response> {
    const { token, user, password = '', fetch: fetchResponse = fetch } = this.options;
    const request: OutgoingRequest = { ...init, route, headers: { ...extraHeaders } };
    if (token !== undefined) {
      request.headers['authorization'] ??= `Bearer ${typeof token === 'string' ? token : await token()}`;
    } else if (user !== undefined) {
      request.headers['authorization'] ??= makeBasicAuthorization(user, password);
    }
    const runMiddleware = (index: number): Promise<Response> => {
      const middleware = MIDDLEWARE[index];
      if (middleware) return middleware(request, () => runMiddleware(index + 1), this);
      const { route: finalRoute, ...finalInit } = request;
      return fetchResponse(this.getUrl(finalRoute), finalInit);
    };
    return runMiddleware(0);
  }
}

function sleep(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : milliseconds);
    signal.addEventListener('abort', done);
  });
}
