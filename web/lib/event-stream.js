import { GatewayError } from './gateway.js';

/** @import { Gateway } from './gateway.js' */
/** @typedef {'Live' | 'Reconnecting'} StreamState */

const MIN_RECONNECT_DELAY_MS = 1000;
const MAX_RECONNECT_DELAY_MS = 8000;
const MAX_RETRY_AFTER_MS = 60_000;

/**
 * Yields the fields of each SSE frame; a comment has the name ''. The gateway ends lines with LF and sends one `data`
 * line per frame.
 * @param {Response} response
 * @param {() => void} onChunk
 */
async function* readFrames(response, onChunk) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let buffer = '';
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    onChunk();
    buffer += chunk.value;
    // Otherwise a large frame would be scanned again for each chunk.
    if (!chunk.value.includes('\n')) continue;
    const frames = buffer.split('\n\n');
    buffer = frames.pop() ?? '';
    for (const frame of frames) {
      const fields = frame.split('\n').map((line) => /^([^:]*):? ?(.*)$/s.exec(line) ?? []);
      yield new Map(fields.map(([, name, value]) => [name, value]));
    }
  }
}

/**
 * Its `signal` aborts once `restart` has not been called for `timeoutMs`, or when `abort` is called.
 * @param {number} timeoutMs
 */
function startIdleTimer(timeoutMs) {
  const controller = new AbortController();
  let timer = 0;
  const abort = () => {
    clearTimeout(timer);
    controller.abort();
  };
  const restart = () => {
    clearTimeout(timer);
    timer = setTimeout(abort, timeoutMs);
  };
  restart();
  return { signal: controller.signal, restart, abort };
}

/**
 * Reads a stream until `signal` aborts, and reconnects with backoff. Uses `fetch`, because `EventSource` cannot send
 * credentials or a body. Throws a `GatewayError` for a status that a retry would not change.
 * @param {Gateway} gateway
 * @param {{path: string, body?: string, signal: AbortSignal}} request
 * @param {{onStateChange(state: StreamState, reason?: string): void, onEvent(json: string): void, onGap?(): void}} handlers
 */
export async function subscribeToEvents(gateway, { path, body, signal }, handlers) {
  const idleTimeoutMs = Math.min(2 * gateway.config.heartbeatMs, 2 ** 31 - 1);
  /** @type {string | undefined} */
  let lastId;
  let backoffMs = MIN_RECONNECT_DELAY_MS;
  while (!signal.aborted) {
    const idleTimer = startIdleTimer(idleTimeoutMs);
    let reason = 'The connection was lost.';
    let retryAfterMs = 0;
    try {
      const response = await gateway.send(path, {
        body,
        signal: AbortSignal.any([signal, idleTimer.signal]),
        headers: lastId ? { 'Last-Event-ID': lastId } : {},
      });
      backoffMs = MIN_RECONNECT_DELAY_MS;
      handlers.onStateChange('Live');
      for await (const fields of readFrames(response, idleTimer.restart)) {
        if (signal.aborted) return;
        lastId = fields.get('id') ?? lastId;
        const data = fields.get('data');
        const closeReason = /^closed, (.+)/.exec(fields.get('') ?? '')?.[1];
        if (closeReason) reason = `The gateway closed the stream: ${closeReason}.`;
        if (fields.get('event') === 'gap') handlers.onGap?.();
        else if (data) handlers.onEvent(data);
      }
    } catch (error) {
      if (error instanceof GatewayError) {
        if (error.status < 500 && error.status !== 429 && error.status !== 408) throw error;
        reason = `HTTP ${error.status}: ${error.message}`;
        retryAfterMs = Math.min(Number(error.retryAfter) * 1000 || 0, MAX_RETRY_AFTER_MS);
      } else if (idleTimer.signal.aborted) {
        reason = `No data and no ping arrived for ${idleTimeoutMs / 1000} s.`;
      }
    } finally {
      // Also closes the connection, which is still open if a handler has thrown.
      idleTimer.abort();
    }
    if (signal.aborted) return;
    handlers.onStateChange('Reconnecting', reason);
    await new Promise((resolve) => setTimeout(resolve, Math.max(backoffMs, retryAfterMs)));
    backoffMs = Math.min(2 * backoffMs, MAX_RECONNECT_DELAY_MS);
  }
}
