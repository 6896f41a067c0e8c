import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withExplorer } from '../../support/explorer.mjs';
import { launchBrowser, startApp, waitUntil } from '../../support/index.mjs';
import { withCookie } from '../../support/sessions.mjs';

const [app, browser] = await Promise.all([
  startApp({
    sql: `
      CREATE FUNCTION api.greet(name text DEFAULT '') RETURNS text LANGUAGE sql STABLE
        RETURN current_user || ' greets ' || name`,
  }),
  launchBrowser(),
]);

const makeExplorerTest = (callback, options) => () => withExplorer(browser, app, callback, options);
const getStoredText = (page) => page.evaluate(() => JSON.stringify([{ ...sessionStorage }, { ...localStorage }]));

async function enterName(ui) {
  await ui.open('api.greet');
  await ui.getField('name').fill('Ada');
}

async function assertResult(ui, expected) {
  await ui.send();
  await ui.waitForText(ui.getCard('Response'), expected);
}

test(
  'the session and the params survive a reload, getting a JWT, and a reload of a changed list',
  makeExplorerTest(async (ui, page) => {
    await ui.submitPassword();
    await enterName(ui);
    await page.reload();
    await assertResult(ui, 'alice greets Ada');
    assert.doesNotMatch(await getStoredText(page), /alice_password/);

    await ui.clickButton('Session', 'link');
    await ui.waitForText(ui.getCard('Claims'), 'db_role: "alice"');
    await ui.getField('Password').fill('alice_password');
    await ui.clickButton('Get a JWT');
    await ui.waitForText(ui.getCard('JWT'), /Expires in (8 h 0|7 h 5\d) min/);
    assert.equal(
      (await app.rpc('api.greet', {}, { auth: `Bearer ${await ui.copy('token')}` })).result,
      'alice greets ',
    );

    await ui.clickButton('Methods', 'link');
    await app.sql("COMMENT ON FUNCTION api.greet IS 'A new comment'");
    await ui.reloadMethodsUntil(() => page.locator('article').getByText('A new comment').count());
    await assertResult(ui, 'alice greets Ada');
  }),
);

test(
  'signing out revokes the session and discards the params',
  makeExplorerTest(async (ui, page) => {
    await ui.submitPassword();
    await enterName(ui);
    const [{ name, value }] = await page.context().cookies();
    await ui.clickButton('Sign out');
    await ui.getField('User').waitFor();
    assert.equal((await app.request('session', withCookie(`${name}=${value}`))).status, 401);
    assert.doesNotMatch(await getStoredText(page), /Ada/);
  }),
);

test(
  'after the token expires, the same user can sign in again and keeps the params, and another user does not',
  makeExplorerTest(async (ui, page) => {
    const expireToken = async () => {
      const authorization = app.jwt('alice', { sub: 'alice', exp: 1 });
      await page.route(/jsonrpc$/, (route) =>
        route.continue({ headers: { ...route.request().headers(), authorization } }),
      );
      await ui.send();
      await page.unrouteAll();
      await ui.clickButton('Sign in again');
    };
    await ui.signIn(app.jwt('alice', { sub: 'alice' }));
    await enterName(ui);
    await expireToken();
    await ui.signIn(app.jwt('alice', { sub: 'alice' }));
    await assertResult(ui, 'alice greets Ada');
    await expireToken();
    await ui.submitPassword('bob');
    await assertResult(ui, 'bob greets "');
  }),
);

test(
  "a token is stored only on request, and a reload never replaces it with another user's cookie",
  makeExplorerTest(async (ui, page) => {
    await page.request.post(app.getUrl('session'), { data: { username: 'bob', password: 'bob_password' } });
    const token = app.jwt().slice('Bearer '.length);
    await ui.signIn(token);
    await enterName(ui);
    assert.ok(!(await getStoredText(page)).includes(token));
    await page.reload();
    await ui.clickButton('Token', 'tab');
    await ui.getField('Keep it in this tab across reloads').check();
    await ui.signIn(token);
    await page.reload();
    await assertResult(ui, 'alice greets Ada');
    await ui.clickButton('Sign out');
    assert.ok(!(await getStoredText(page)).includes(token));
  }),
);

test(
  'a stored token is removed once it is rejected, and another API token does not get its params',
  makeExplorerTest(async (ui, page) => {
    const token = await app.apiToken('alice');
    const secret = token.split(' ').at(-1);
    await ui.clickButton('Token', 'tab');
    await ui.getField('Keep it in this tab across reloads').check();
    await ui.signIn(token);
    await enterName(ui);
    assert.ok((await getStoredText(page)).includes(secret));
    await app.sql('SELECT pgarachne.revoke_api_token(id) FROM pgarachne.list_api_tokens()');
    await waitUntil(async () => (await app.rpc('api.greet', {}, { auth: `Bearer ${secret}` })).status === 401);
    await page.reload();
    await ui.getField('User').waitFor();
    assert.ok(!(await getStoredText(page)).includes(secret));
    await ui.signIn(await app.apiToken('bob'));
    await assertResult(ui, 'bob greets "');
  }),
);

test(
  'a session, the params and the theme work in a browser whose storage is disabled',
  makeExplorerTest(async (ui, page) => {
    await page.addInitScript(() => {
      const get = () => {
        throw new DOMException('Access is denied', 'SecurityError');
      };
      Object.defineProperties(globalThis, { localStorage: { get }, sessionStorage: { get } });
    });
    await page.reload();
    await ui.submitPassword();
    await enterName(ui);
    await assertResult(ui, 'alice greets Ada');
    await ui.clickButton('Switch between light and dark');
    assert.equal(await page.locator('html').getAttribute('data-theme'), 'dark');
  }, {}),
);

test(
  'when another tab signs in as another user, the Explorer shows that user once it has the focus',
  makeExplorerTest(async (ui, page) => {
    await ui.submitPassword();
    await enterName(ui);
    await page.request.post(app.getUrl('session'), { data: { username: 'bob', password: 'bob_password' } });
    await Promise.all([page.waitForEvent('load'), page.evaluate(() => dispatchEvent(new Event('focus')))]);
    await ui.waitForText(page.getByRole('banner'), 'bob');
    await assertResult(ui, 'bob greets "');
  }),
);

test(
  'on a small phone, the sign-in error is in view, and Methods leads from a method to the list',
  makeExplorerTest(
    async (ui, page) => {
      await ui.submitPassword('alice', { password: 'wrong' });
      const { y, height } = await page.getByRole('alert').boundingBox();
      assert.ok(y >= 0 && y + height <= 600, `The error spans y=${y} to ${y + height}`);
      await ui.submitPassword();
      await ui.open('api.greet');
      await ui.clickButton('Methods', 'link');
      await page.locator('[data-method="api.greet"]').waitFor();
    },
    { viewport: { width: 375, height: 600 }, hasTouch: true, isMobile: true },
  ),
);
