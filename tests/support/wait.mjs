import { AssertionError } from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Allows for a sanitized binary on a loaded machine. Only a failing test waits this long. */
export const DEFAULT_TIMEOUT_MS = 60_000;

/** For a wait during which a sanitized binary processes tens of megabytes. */
export const BULK_TIMEOUT_MS = 180_000;

/**
 * Polls `check` until it returns a truthy value, and returns that value. An AssertionError counts as a falsy result.
 * Any other exception propagates immediately, unless it has all the properties of `retryOn`, like `{code: 'ENOENT'}`.
 */
export async function waitUntil(check, { timeout = DEFAULT_TIMEOUT_MS / 2, interval = 25, retryOn } = {}) {
  const isRetryable = (error) =>
    error instanceof AssertionError ||
    (retryOn && Object.entries(retryOn).every(([key, value]) => error[key] === value));
  const deadline = Date.now() + timeout;
  for (;;) {
    let cause;
    try {
      const value = await check();
      if (value) return value;
    } catch (error) {
      if (!isRetryable(error)) throw error;
      cause = error;
    }
    if (Date.now() > deadline) throw new Error(`Timed out after ${timeout} ms: ${cause ?? check}`, { cause });
    await sleep(interval);
  }
}
