// What survives a reload: how the user signed in, and each method's draft. sessionStorage belongs to one tab.

/** @import { Credentials } from './gateway.js' */
/** @typedef {{hash: number, key: string, mayHaveCommitted: boolean}} UnconfirmedWrite */

/** A longer value is kept only until the next reload. */
const MAX_STORED_CHARACTERS = 200_000;
const KEY_PREFIX = 'pgspindle-explorer:';

/** The values that this page has written, for when sessionStorage is full or disabled. @type {Map<string, any>} */
const memoryCache = new Map();

/** @type {(...path: string[]) => string} */
const makeKey = (...path) => `${KEY_PREFIX}${path.map(encodeURIComponent).join('/')}`;

/**
 * @template Value
 * @param {string[]} path
 * @returns {{load(): Value | undefined, save(value: Value | undefined): void}}
 */
function openEntry(...path) {
  const key = makeKey(...path);
  return {
    load() {
      if (memoryCache.has(key)) return memoryCache.get(key);
      try {
        return JSON.parse(sessionStorage.getItem(key) ?? '');
      } catch {
        return undefined;
      }
    },
    save(value) {
      memoryCache.set(key, value);
      const text = JSON.stringify(value);
      try {
        sessionStorage.removeItem(key);
        if (text?.length <= MAX_STORED_CHARACTERS) sessionStorage.setItem(key, text);
      } catch {
        // The value stays in memoryCache.
      }
    },
  };
}

/**
 * `credentials` is absent if they must be entered again. A password is never saved.
 * @type {(database: string) => ReturnType<typeof openEntry<{callerId?: string, credentials?: Credentials}>>}
 */
export const openSavedSignIn = (database) => openEntry(database, 'sign-in');

/** @type {(database: string, method: string) => ReturnType<typeof openEntry<string>>} */
export const openSavedParams = (database, method) => openEntry(database, 'drafts', method, 'params');

/** @type {(database: string, method: string) => ReturnType<typeof openEntry<UnconfirmedWrite[]>>} */
export const openUnconfirmedWrites = (database, method) => openEntry(database, 'drafts', method, 'writes');

/** @param {string} database */
export function clearDrafts(database) {
  const isDraftKey = (/** @type {string} */ key) => key.startsWith(makeKey(database, 'drafts', ''));
  for (const key of [...memoryCache.keys()].filter(isDraftKey)) memoryCache.delete(key);
  try {
    for (const key of Object.keys(sessionStorage).filter(isDraftKey)) sessionStorage.removeItem(key);
  } catch {
    // sessionStorage is disabled, so it holds no draft.
  }
}
