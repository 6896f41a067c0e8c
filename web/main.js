import { h } from './lib/dom.js';
import { Gateway, GatewayError, getCallerId } from './lib/gateway.js';
import { clearDrafts, openSavedSignIn } from './lib/tab-storage.js';
import { restoreTheme } from './components/theme.js';
import { createSignInView } from './views/sign-in.js';
import { renderWorkspace } from './views/workspace.js';

/** @import { Config, Method } from './lib/gateway.js' */

const getDatabaseFromUrl = () => new URLSearchParams(location.search).get('database') ?? '';

/**
 * @param {Gateway} gateway
 * @param {Method[]} methods
 * @param {boolean} isPersistent whether the credentials survive a reload
 */
function showWorkspace(gateway, methods, isPersistent) {
  const { config, credentials, database } = gateway;
  const url = new URL(location.href);
  url.searchParams.set('database', database);
  history.replaceState(null, '', url);

  const savedSignIn = openSavedSignIn(database);
  const callerId = getCallerId(credentials);
  if (savedSignIn.load()?.callerId !== callerId) clearDrafts(database);
  const savedCredentials = credentials.kind === 'session' ? { ...credentials, claims: {} } : credentials;
  savedSignIn.save({ callerId, credentials: isPersistent ? savedCredentials : undefined });

  /** @param {{keepDrafts: boolean}} options */
  const onClose = ({ keepDrafts }) => {
    if (!keepDrafts) clearDrafts(database);
    savedSignIn.save(keepDrafts ? { callerId } : {});
    showSignIn(config);
  };
  document.body.replaceChildren(renderWorkspace(gateway, methods, onClose));
}

/** @param {Config} config */
function showSignIn(config) {
  const view = createSignInView(config, getDatabaseFromUrl(), showWorkspace);
  document.title = 'pgspindle Explorer';
  document.body.replaceChildren(view.element);
  view.focus();
}

/**
 * Continues as before the reload, and returns whether that succeeded. A new tab tries the session cookie. A tab that
 * used other credentials does not, because the cookie may belong to another user.
 * @param {Config} config
 */
async function resumeSignIn(config) {
  const database = getDatabaseFromUrl();
  const saved = openSavedSignIn(database).load();
  if (!database || (saved ? !saved.credentials : !config.tokens)) return false;
  try {
    const credentials = saved?.credentials ?? { kind: 'session', claims: {} };
    const gateway = new Gateway(config, database, credentials);
    if (credentials.kind === 'session')
      gateway.credentials = { ...credentials, claims: await gateway.fetchSessionClaims() };
    showWorkspace(gateway, await gateway.fetchMethods(), true);
    return true;
  } catch (error) {
    if (saved?.credentials?.kind === 'token' && error instanceof GatewayError && error.status === 401)
      openSavedSignIn(database).save({ callerId: saved.callerId });
    // The sign-in page reports the cause if it persists.
    return false;
  }
}

try {
  if (!('rawJSON' in JSON)) {
    throw new Error('this browser lacks JSON.rawJSON, and would round big numbers. Use a newer one.');
  }
  restoreTheme();
  const config = await (await fetch('config.json')).json();
  if (!(await resumeSignIn(config))) showSignIn(config);
} catch (error) {
  const cause = error instanceof Error ? error.message : String(error);
  document.body.replaceChildren(h('p', { class: 'empty', role: 'alert' }, `The Explorer cannot start: ${cause}`));
}
