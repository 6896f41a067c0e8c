// Runs the guides for sessions and passkeys in Chromium, over HTTPS, beside a sibling subdomain and another site.
import assert from 'node:assert/strict';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { parseEnv } from 'node:util';
import {
  BIN,
  JWT_SECRET,
  findFreePort,
  launchBrowser,
  makeSelfSignedCertificate,
  makeTempDirectory,
  runCommand,
  startApp,
  waitUntil,
} from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';
import { LOOPBACK } from '../../support/net.mjs';
import { addVirtualAuthenticator } from '../../support/passkeys.mjs';
import { signIn } from '../../support/sessions.mjs';

const [EMAIL, PASSWORD] = ['ada@example.com', 'correct horse'];
const readBlocks = (name) => {
  const { blocks } = readPage(`docs/how-to/${name}.md`);
  return (language) => blocks.filter((block) => block.language === language).map(({ code }) => code);
};
const [getSessionBlocks, getPasskeyBlocks, getClientBlocks] = ['sessions', 'passkeys', 'typed-client'].map(readBlocks);

const plainApp = await startApp({
  database: 'shop',
  useCallerGroup: false,
  sql: getSessionBlocks('sql')[0],
  settings: parseEnv(getSessionBlocks('ini')[0]),
});
const [staticDirectory, binDirectory] = [makeTempDirectory(), makeTempDirectory()];
symlinkSync(BIN, join(binDirectory, 'pgspindle'));
// The guide's commands that generate api.ts with a token, and convert it to api.js.
const clientScript = getClientBlocks('sh')
  .slice(1)
  .join('')
  .replace('http://localhost:8080', plainApp.url)
  .replaceAll('my_database', 'shop');
await runCommand('bash', ['-ec', clientScript], {
  cwd: staticDirectory,
  env: { PATH: `${binDirectory}:${process.env.PATH}`, JWT_SECRET },
  check: true,
});
writeFileSync(join(staticDirectory, 'index.html'), getSessionBlocks('html')[0]);
writeFileSync(join(staticDirectory, 'blank.html'), '<!doctype html><title>Blank</title><body>');
writeFileSync(join(staticDirectory, 'passkeys.js'), getPasskeyBlocks('js')[0]);

const port = await findFreePort();
const [APP_ORIGIN, SIBLING_ORIGIN, FOREIGN_ORIGIN] = ['app.example.com', 'blog.example.com', 'other.test'].map(
  (host) => `https://${host}:${port}`,
);
const { cert, key } = await makeSelfSignedCertificate();
await plainApp.withSettings({
  ...parseEnv(getPasskeyBlocks('ini')[0].replace('https://app.example.com', APP_ORIGIN)),
  HTTP_PORT: port,
  TLS_CERT_FILE: cert,
  TLS_KEY_FILE: key,
  STATIC_FILES_PATH: staticDirectory,
  ALLOWED_ORIGINS: '*',
});
// WebAuthn is disabled on a page with a certificate error, unless the browser has this flag.
const browser = await launchBrowser({
  args: [
    '--disable-gpu',
    '--disable-quic',
    '--no-proxy-server',
    '--ignore-certificate-errors',
    `--host-resolver-rules=MAP * ${LOOPBACK}`,
  ],
});

async function openPage(context, url = APP_ORIGIN) {
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

const waitForStatus = (page, text) => page.locator('output').getByText(text).waitFor();
const countSessions = () => plainApp.value('SELECT count(*)::int FROM pgarachne.sessions');

async function submitPassword(page) {
  await waitForStatus(page, 'Signed out');
  await page.getByLabel('Email').fill(EMAIL);
  await page.getByLabel('Password').fill(PASSWORD);
  await page.getByRole('button', { name: 'Sign in' }).click();
  await waitForStatus(page, `Signed in as ${EMAIL}`);
}

test('a session survives a reload, is shared by two tabs, is hidden from scripts, and ends everywhere', async () => {
  const context = await browser.newContext();
  const [firstTab, secondTab] = [await openPage(context), await openPage(context)];
  await submitPassword(firstTab);
  await submitPassword(secondTab);
  await firstTab.reload();
  await waitForStatus(firstTab, `Signed in as ${EMAIL}`);
  assert.deepEqual([await firstTab.evaluate('document.cookie'), await countSessions()], ['', 1]);

  const otherDeviceCookie = await signIn(plainApp, EMAIL, { password: PASSWORD });
  await firstTab.getByRole('button', { name: 'Sign out everywhere' }).click();
  await waitForStatus(firstTab, 'Signed out');
  await secondTab.reload();
  await waitForStatus(secondTab, 'Signed out');
  await waitUntil(
    async () => (await plainApp.request('session', { headers: { cookie: otherDeviceCookie } })).status === 401,
  );
  assert.deepEqual(await context.cookies(), []);
  await context.close();
});

test('a sibling subdomain and another site can neither plant a session, sign in, nor write', async () => {
  const context = await browser.newContext();
  const foreignPage = await openPage(context, `${SIBLING_ORIGIN}/blank.html`);
  const plantedCookie = await signIn(plainApp, EMAIL, { password: PASSWORD });
  for (const prefix of ['', '__Host-'])
    await foreignPage.evaluate(`document.cookie = '${prefix}${plantedCookie}; Domain=example.com; Path=/; Secure'`);
  const page = await openPage(context);
  await submitPassword(page);

  for (const origin of [SIBLING_ORIGIN, FOREIGN_ORIGIN]) {
    await foreignPage.goto(`${origin}/blank.html`);
    for (const [route, body] of [
      ['session', JSON.stringify({ username: EMAIL, password: PASSWORD })],
      ['jsonrpc', '{"method": "api.sign_out_everywhere"}'],
    ]) {
      const request = [
        `${APP_ORIGIN}/db/shop/${route}`,
        { method: 'POST', mode: 'no-cors', credentials: 'include', body },
      ];
      // Chromium hides a JSON response from a no-cors request, by failing the request or by emptying the response.
      await foreignPage.evaluate(
        ([url, init]) =>
          fetch(url, init).then(
            () => {},
            () => {},
          ),
        request,
      );
    }
  }
  assert.equal(await countSessions(), 2);
  await page.getByRole('button', { name: 'Sign out', exact: true }).click();
  await waitUntil(async () => (await countSessions()) === 1);
  await context.close();
});

test('the generated client registers passkeys with each kind of proof, and signs in with them', async () => {
  const [loginFunctionSql, invitationSql] = getPasskeyBlocks('sql');
  await plainApp.sql(loginFunctionSql);
  const context = await browser.newContext();
  const page = await openPage(context, `${APP_ORIGIN}/blank.html`);
  const evaluate = (expression) => page.evaluate(`import('/passkeys.js').then((guide) => guide.${expression})`);
  const listDeviceNames = async () => (await evaluate('client.listPasskeys()')).map(({ device_name }) => device_name);

  let authenticator = await addVirtualAuthenticator(page);
  await evaluate(`addFirstPasskey('${EMAIL}', '${PASSWORD}')`);
  assert.equal(await evaluate('client.getSession()'), null);
  assert.equal(await evaluate('signIn()'), EMAIL);
  await page.reload();
  assert.deepEqual((await evaluate('client.getSession()')).claims.amr, ['hwk']);

  // The user changes authenticators between the two prompts.
  await page.route(
    '**/passkey/register/options',
    async (route) => {
      await authenticator.remove();
      authenticator = await addVirtualAuthenticator(page, 'usb');
      await route.continue();
    },
    { times: 1 },
  );
  const { credential_id: id } = await evaluate('addAnotherPasskey()');
  assert.deepEqual(await listDeviceNames(), ['Laptop', 'Security key']);
  await evaluate(`client.deletePasskey('${id}')`);
  await evaluate('client.signOut()');
  await assert.rejects(evaluate('signIn()'), /Passkey authentication failed/);

  await page.evaluate((hash) => (location.hash = hash), new URL(await plainApp.value(invitationSql)).hash);
  await evaluate('acceptInvitation()');
  assert.equal(await evaluate('signIn()'), EMAIL);
  assert.deepEqual(await listDeviceNames(), ['']);
  await context.close();
});

test('outside a browser, each generated client keeps its own session', async () => {
  const { Client } = await import(join(staticDirectory, 'api.ts'));
  const [client, otherClient] = [new Client({ url: plainApp.base }), new Client({ url: plainApp.base })];
  await assert.rejects(client.signIn({ username: EMAIL, password: 'wrong' }), { status: 401 });
  const { claims } = await client.signIn({ username: EMAIL, password: PASSWORD });
  assert.deepEqual([(await client.getSession()).claims, await otherClient.getSession()], [claims, null]);
  await client.signOut();
  await assert.rejects(client.call('api.sign_out_everywhere'), { status: 401, message: /Credentials are required/ });
});

test("a visitor signs up, and a member may call the visitor's methods only through the role grant", async () => {
  await plainApp.sql(getSessionBlocks('sql')[1]);
  const app = await plainApp.withSettings(parseEnv(getSessionBlocks('ini')[1]));
  const signUp = async (email, password, auth = null) =>
    (await app.rpc('api.sign_up', { email, password }, { auth })).status;
  assert.deepEqual([await signUp('bob@example.com', 'short'), await signUp('bob@example.com', PASSWORD)], [400, 200]);
  assert.equal(
    (await app.request('session', { body: { username: 'bob@example.com', password: PASSWORD } })).status,
    200,
  );
  assert.equal((await app.rpc('api.sign_out_everywhere', {}, { auth: null })).status, 403);

  assert.equal(await signUp('eve@example.com', PASSWORD, app.jwt('app_member')), 200);
  await app.sql('REVOKE app_anonymous FROM app_member');
  assert.equal(await signUp('joe@example.com', PASSWORD, app.jwt('app_member')), 403);
});
