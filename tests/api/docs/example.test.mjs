// Tests examples/corkboard with the commands in its README: loaded on a server by an administrator who is not a
// superuser, with a pool of one connection, and then under `dev`.
import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { readFileSync, symlinkSync } from 'node:fs';
import { test } from 'node:test';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { recordEventStream } from '../../support/events.mjs';
import { captureDownload, withPage } from '../../support/explorer.mjs';
import {
  BIN,
  PG_BIN,
  Process,
  ROOT,
  makeBasicAuth,
  makeBearerAuth,
  launchBrowser,
  openRequest,
  waitUntil,
  sendRequest,
  callRpc,
  runCommand,
  makeTempDirectory,
  findFreePort,
  getPassword,
  startCluster,
} from '../../support/index.mjs';
import { makeLiveBatch } from '../../support/live.mjs';
import { readPage } from '../../support/markdown.mjs';
import { getCookie, withCookie } from '../../support/sessions.mjs';

const PASSWORD = 'a long: pässword';
const PHOTO_PATH = `${ROOT}/docs/explorer.png`;
const PHOTO = readFileSync(PHOTO_PATH);
const home = makeTempDirectory();
symlinkSync(BIN, `${home}/pgspindle`);

const makeProcessOptions = (env) => ({
  cwd: `${ROOT}/examples/corkboard`,
  env: { HOME: home, PATH: `${home}:${PG_BIN}:${process.env.PATH}`, METRICS_ENABLED: false, ...env },
});
const findReadmeBlock = (text) =>
  readPage('examples/corkboard/README.md').blocks.find(({ code }) => code.includes(text)).code;
const runScript = (script, env) => runCommand('sh', ['-e', '-c', script], { ...makeProcessOptions(env), check: true });

async function startGatewayProcess(command, env) {
  const port = await findFreePort();
  const options = makeProcessOptions({ HTTP_HOST: '127.0.0.1', HTTP_PORT: port, ...env });
  const gateway = new Process('sh', ['-c', `exec ${command}`], options);
  await gateway.waitFor(/Listening/);
  return { gateway, origin: `http://127.0.0.1:${port}` };
}

const [cluster, browser] = await Promise.all([startCluster(), launchBrowser()]);
await cluster.sql(`CREATE ROLE admin LOGIN CREATEROLE CREATEDB PASSWORD '${getPassword('admin')}'`);
const adminEnv = cluster.env('postgres', 'admin');
// The page expects the database my_database.
const loadScript = findReadmeBlock('createdb').replaceAll(/corkboard(?!\.sql)/g, 'my_database');
await runScript(loadScript, adminEnv);
await cluster.sql(`ALTER ROLE pgarachne PASSWORD '${getPassword('pgarachne')}'`);

let server = await startGatewayProcess('pgspindle serve --config corkboard.env', {
  ...cluster.gatewaySettings,
  JWT_SECRET: crypto.randomUUID(),
  DB_MAX_OPEN_CONNS: 1,
  DB_POOL_TIMEOUT: '60s',
});

const getUrl = (path) => `${server.origin}/db/my_database/${path}`;

// A `caller` is the request options that hold its credentials.
const VISITOR = {};
const callMethod = (caller, name, params, options) =>
  callRpc(getUrl('jsonrpc'), `corkboard.${name}`, params, { ...caller, ...options });
const listTexts = async (caller) => (await callMethod(caller, 'list_notes')).result.map(({ text }) => text);
const getPhoto = (caller, id) => sendRequest(getUrl(`file/corkboard.get_photo?id=${id}`), caller);
const uploadPhoto = (caller, body = PHOTO, mediaType = 'image/png') =>
  sendRequest(getUrl('upload/corkboard.add_photo?text=Photo'), {
    headers: { ...caller.headers, 'content-type': mediaType },
    body,
  });
const createLink = async (caller, id) => getUrl(`link/${(await callMethod(caller, 'add_photo_link', { id })).result}`);
const openBoard = async (caller) =>
  recordEventStream(await openRequest(getUrl('live'), { ...caller, body: makeLiveBatch(['corkboard.list_notes']) }));

const requestSession = (username, password = PASSWORD) =>
  sendRequest(getUrl('session'), { body: { username, password } });
const signIn = async (username) => withCookie(getCookie(await requestSession(username)));

async function getToken(username) {
  const response = await sendRequest(getUrl('token'), { method: 'POST', auth: makeBasicAuth(username, PASSWORD) });
  return makeBearerAuth(response.json.token);
}

/** Returns the session of the team's owner, `ada`. */
async function createTeam(team) {
  assert.equal((await callMethod(VISITOR, 'sign_up', { team, name: 'ada', password: PASSWORD })).result, null);
  return signIn(`ada@${team}`);
}

/** Adds `noteCount` notes that name the team, and returns every response text. */
async function runWorkload(team, caller, noteCount) {
  const responses = [];
  const agent = new Client({ name: team, version: '1' });
  const requestInit = { headers: { authorization: await getToken(`ada@${team}`) } };
  await agent.connect(new StreamableHTTPClientTransport(new URL(getUrl('mcp')), { requestInit }));
  const board = await openBoard(caller);
  for (let round = 0; round < noteCount / 2; round += 1) {
    // Both teams use the same keys.
    const addNote = () =>
      callMethod(caller, 'add_note', { text: `${team} by rpc ${round}` }, { idempotencyKey: `key ${round}` });
    const { result } = await addNote();
    assert.deepEqual((await addNote()).error.data.result, result);
    await agent.callTool({ name: 'corkboard_add_note', arguments: { text: `${team} by agent ${round}` } });

    const views = [
      (await callMethod(caller, 'list_notes')).text,
      (await agent.callTool({ name: 'corkboard_list_notes' })).content[0].text,
      (await sendRequest(getUrl('file/corkboard.list_notes?format=csv'), caller)).text,
    ];
    for (const view of views) assert.equal(view.match(/ by (rpc|agent) /g).length, 2 * (round + 1));
    responses.push(...views);
  }
  await board.waitUntil(() => board.events.at(-1)?.result.length === noteCount);
  board.close();
  await agent.close();
  return [...responses, JSON.stringify(board.events)];
}

const [acme, globex] = await Promise.all([createTeam('acme'), createTeam('globex')]);

test('two concurrent teams on one connection are isolated in calls, tools, CSV and live queries', async () => {
  const responses = await Promise.all([runWorkload('acme', acme, 6), runWorkload('globex', globex, 6)]);
  for (const text of responses[0]) assert.doesNotMatch(text, /globex/);
  for (const text of responses[1]) assert.doesNotMatch(text, /acme/);

  const [{ id }] = (await callMethod(globex, 'list_notes')).result;
  assert.equal((await callMethod(acme, 'remove_note', { id })).result, null);
  assert.equal((await callMethod(globex, 'remove_note', { id })).result, id);
});

test('a visitor cannot read, sign-up validates its arguments, and sign-in requires the correct password', async () => {
  assert.equal((await callMethod(VISITOR, 'list_notes')).error.code, -32001);
  const signUp = (team, password) => callMethod(VISITOR, 'sign_up', { team, name: 'x', password });
  assert.match((await signUp('Acme', PASSWORD)).error.message, /is taken/);
  assert.equal((await signUp('a@b', PASSWORD)).error.data.argument, 'team');
  for (const password of ['short', 'ř'.repeat(37), null]) {
    assert.equal((await signUp('new', password)).error.data.argument, 'password');
  }
  assert.equal((await requestSession('ada@acme', 'not the password')).status, 401);
  assert.equal((await requestSession('nobody@acme')).status, 401);
  assert.equal((await requestSession('Ada@Acme')).status, 200);
});

test('a photo is served to its team, and by a link to anybody until its note is removed', async () => {
  const id = (await uploadPhoto(acme)).result;
  const photo = await getPhoto(acme, id);
  assert.equal(photo.headers['content-type'], 'image/png');
  assert.ok(photo.bytes.equals(PHOTO));
  assert.equal((await getPhoto(globex, id)).status, 404);
  assert.equal((await sendRequest(await createLink(globex, id))).status, 404);

  const link = await createLink(acme, id);
  assert.ok((await sendRequest(link)).bytes.equals(PHOTO));
  await callMethod(acme, 'remove_note', { id });
  assert.equal((await sendRequest(link)).status, 404);
});

test('an upload that is not a JPEG or PNG is rejected', async () => {
  assert.match((await uploadPhoto(acme, '<svg/>', 'image/svg+xml')).error.message, /media_type/);
});

test("the webhook pins a push once, and only with the team's signature", async () => {
  const getSecret = async (caller) => (await callMethod(caller, 'get_webhook_secret')).result;
  const deliverEvent = async (secret, event, team = 'acme') => {
    const body = JSON.stringify(event);
    const signature = secret && `sha256=${createHmac('sha256', secret).update(body).digest('hex')}`;
    const url = getUrl(`webhook/corkboard.receive_push?team=${team}`);
    return (await sendRequest(url, { body, headers: { 'x-hub-signature-256': signature } })).status;
  };
  const secret = await getSecret(acme);
  const push = { head_commit: { message: 'Fix the build' } };
  const textsBefore = await listTexts(acme);

  assert.equal(await deliverEvent(undefined, push), 403);
  assert.equal(await deliverEvent(await getSecret(globex), push), 403);
  assert.equal(await deliverEvent(secret, push, 'unknown'), 403);
  assert.equal(await deliverEvent(secret, { zen: 'A ping' }), 204);
  assert.deepEqual(await listTexts(acme), textsBefore);

  assert.equal(await deliverEvent(secret, push), 204);
  assert.equal(await deliverEvent(secret, push), 204);
  assert.deepEqual(await listTexts(acme), ['Fix the build', ...textsBefore]);
});

test("only the owner manages members, and a removed member's session, token, link and live query are rejected", async () => {
  await callMethod(acme, 'add_member', { name: 'guest', password: PASSWORD });
  const guest = await signIn('guest@acme');
  assert.equal((await callMethod(guest, 'add_member', { name: 'friend', password: PASSWORD })).status, 403);
  assert.equal((await callMethod(guest, 'get_webhook_secret')).result, null);
  for (const caller of [guest, globex]) {
    assert.equal((await callMethod(caller, 'remove_member', { name: 'guest' })).result, null);
  }

  const auth = await getToken('guest@acme');
  const link = await createLink(guest, (await uploadPhoto(guest)).result);
  const board = await openBoard(guest);
  await board.waitUntil(() => board.events[0]?.result);

  assert.equal((await callMethod(acme, 'remove_member', { name: 'guest' })).result, 'guest');
  for (const caller of [guest, { auth }]) {
    assert.match((await callMethod(caller, 'list_notes')).error.message, /no longer a member/);
  }
  assert.equal((await sendRequest(getUrl('session'), guest)).status, 401);
  assert.equal((await sendRequest(link)).status, 401);
  await waitUntil(() => board.isClosed || board.events.at(-1).error);
  board.close();
});

test("a team's members share one quota, which affects neither reads nor other teams", async () => {
  const owner = await createTeam('hooli');
  await callMethod(owner, 'add_member', { name: 'bob', password: PASSWORD });
  const bob = await signIn('bob@hooli');
  // Calls with invalid params count too. The loop also passes if the daily window resets meanwhile.
  const body = makeLiveBatch(Array(50).fill('corkboard.add_note'));
  const isQuotaExceeded = ({ error }) => error.code === -32013;
  await waitUntil(async () => (await sendRequest(getUrl('jsonrpc'), { ...owner, body })).json.some(isQuotaExceeded));

  const response = await callMethod(bob, 'add_note', { text: 'Over quota' });
  assert.equal(response.status, 429);
  assert.match(response.headers['ratelimit-policy'], /q=200;w=86400/);
  assert.deepEqual(await listTexts(bob), []);
  assert.equal((await callMethod(globex, 'add_note', { text: 'Within quota' })).status, 200);
});

test("a user signs up in the page, pins and shares a photo, sees another member's note live, and signs out", () =>
  withPage(browser, `${server.origin}/`, async (page) => {
    const clickButton = (name) => page.getByRole('button', { name, exact: true }).click();
    const notes = page.getByRole('list', { name: 'Notes' });
    const submitLoginForm = async (password, button) => {
      await page.getByLabel('Team', { exact: true }).fill('umbrella');
      await page.getByLabel('Your name').fill('ada');
      await page.getByLabel('Password', { exact: true }).fill(password);
      await clickButton(button);
    };
    const pinNote = async (text) => {
      await page.getByLabel('Note', { exact: true }).fill(text);
      await clickButton('Pin it');
      await notes.getByText(text).waitFor();
      await waitUntil(async () => (await page.getByLabel('Note', { exact: true }).inputValue()) === '');
    };
    await submitLoginForm(PASSWORD, 'Start a new team');
    await pinNote('<b>Buy milk</b>');

    await page.getByLabel('Photo').setInputFiles(PHOTO_PATH);
    await pinNote('The Explorer');
    await waitUntil(() => notes.getByAltText('The Explorer').evaluate((image) => image.naturalWidth > 0));
    await clickButton('Share The Explorer');
    const link = await notes.getByRole('link', { name: 'Public link' }).evaluate((anchor) => anchor.href);
    assert.ok((await sendRequest(link)).bytes.equals(PHOTO));

    await page.getByLabel('New member').fill('bob');
    await page.getByLabel('Their password').fill(PASSWORD);
    await clickButton('Add member');
    await page.getByRole('button', { name: 'Remove bob' }).waitFor();
    await callMethod(await signIn('bob@umbrella'), 'add_note', { text: 'From Bob' });
    await notes.getByText('From Bob').waitFor();
    assert.equal(await notes.getByRole('link', { name: 'Public link' }).count(), 1);
    const csv = await captureDownload(page, () => page.getByRole('link', { name: 'Download as CSV' }).click());
    assert.match(csv.text, /bob,From Bob.*ada,<b>Buy milk/s);
    await clickButton('Remove From Bob');
    await notes.getByText('From Bob').waitFor({ state: 'detached' });

    await clickButton('Sign out');
    await submitLoginForm('not the password', 'Sign in');
    await page
      .getByRole('alert')
      .getByText(/password|credentials/i)
      .waitFor();
    await submitLoginForm(PASSWORD, 'Sign in');
    await page.getByText('ada (you)').waitFor();
    await page.reload();
    await notes.getByText('Buy milk').waitFor();
  }));

test('the page reports a lost connection until it has reconnected, and a double click pins one note', () =>
  withPage(browser, `${server.origin}/`, async (page) => {
    const owner = await createTeam('wayne');
    await page.request.post(getUrl('session'), { data: { username: 'ada@wayne', password: PASSWORD } });
    await page.route('**/live', (route) => route.abort());
    await page.reload();
    await page.getByText('Reconnecting').waitFor();
    await page.unroute('**/live');
    await page.getByText('Reconnecting').waitFor({ state: 'hidden' });

    await page.getByLabel('Note', { exact: true }).fill('Once');
    await page.getByRole('button', { name: 'Pin it' }).evaluate((button) => [button.click(), button.click()]);
    await page.getByRole('button', { name: 'Remove Once' }).waitFor();
    assert.deepEqual(await listTexts(owner), ['Once']);
  }));

test('database passwords are rejected', async () => {
  const { status, error } = await callMethod({ auth: makeBasicAuth('demo_user', 'user_password') }, 'list_notes');
  assert.equal(status, 401);
  assert.match(error.message, /BASIC_AUTH/);
});

test('doctor reports no findings after the application has been used', async () => {
  const env = { ...adminEnv, JWT_SECRET: crypto.randomUUID() };
  assert.match((await runScript('pgspindle doctor my_database --config corkboard.env', env)).stdout, /No findings/);
});

test('notes, links and sessions persist when the SQL is loaded again', async () => {
  const link = await createLink(acme, (await uploadPhoto(acme)).result);
  const textsBefore = await listTexts(acme);
  await runScript(/^psql .*/m.exec(loadScript)[0], adminEnv);
  assert.deepEqual(await listTexts(acme), textsBefore);
  assert.ok((await sendRequest(link)).bytes.equals(PHOTO));
});

test("the README's dev command serves the application, and its doctor command has no findings", async () => {
  await server.gateway.stop();
  server = await startGatewayProcess(findReadmeBlock('pgspindle dev'));
  const owner = await createTeam('stark');
  await callMethod(owner, 'add_note', { text: 'Under dev' });
  assert.deepEqual(await listTexts(owner), ['Under dev']);
  assert.equal((await uploadPhoto(owner)).status, 200);

  const { stdout } = await runScript(findReadmeBlock('pgspindle doctor'));
  assert.match(stdout, /corkboard\.add_note.*No findings/s);
  assert.doesNotMatch(stdout, /demo/);
});
