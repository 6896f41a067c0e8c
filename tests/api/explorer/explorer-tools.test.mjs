// Tests the Explorer's events, downloads and code snippets. Every copied snippet is also executed.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { test } from 'node:test';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { withBaseUrl, withExplorer } from '../../support/explorer.mjs';
import {
  BIN,
  ROOT,
  findFreePort,
  launchBrowser,
  runCommand,
  startApp,
  startRelay,
  makeTempDirectory,
} from '../../support/index.mjs';

const HTML = '<img src=x onerror=alert(1)>';
/** Maps to loopback, but the browser does not treat it as a secure context. */
const PLAIN_HOST = 'gateway.test';
const SPECIAL_CHARACTER_TEXT = 'it\'s "$HOME" `id` \\ ${x}\nř';
const SPECIAL_CHARACTER_PARAMS = `{"text": ${JSON.stringify(SPECIAL_CHARACTER_TEXT)}, "big": 9007199254740993, "__proto__": 1}`;

const [app, browser] = await Promise.all([
  startApp({
    sql: `
      CREATE TABLE api.calls (params jsonb);
      GRANT INSERT ON api.calls TO alice;
      CREATE FUNCTION api."it's recorded"(jsonb) RETURNS void LANGUAGE sql AS 'INSERT INTO api.calls VALUES ($1)';
      CREATE FUNCTION api.attach(files pgarachne.upload[], note text, ids int[], extra jsonb) RETURNS void LANGUAGE sql AS $$
        INSERT INTO api.calls SELECT jsonb_build_object('note', note, 'ids', ids, 'extra', extra,
          'files', jsonb_object_agg(filename, convert_from(content, 'UTF8'))) FROM unnest(files) $$;
      CREATE FUNCTION api.whoami(jsonb) RETURNS text LANGUAGE sql STABLE RETURN current_user;
      CREATE FUNCTION api.report(jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql STABLE
        AS $$ SELECT $1 ->> 'name', 'the report'::bytea WHERE $1 ? 'name' $$;
      COMMENT ON FUNCTION api.report IS E'--- PARAMS ---\\n{"name": {"type": "string"}}';
      SELECT pgarachne.grant_channel('news*', 'alice')`,
  }),
  launchBrowser({ args: ['--disable-gpu', `--host-resolver-rules=MAP ${PLAIN_HOST} 127.0.0.1`] }),
]);

const withSignedInExplorer = (callback, target = app) =>
  withExplorer(browser, target, async (ui, page) => (await ui.signIn(), callback(ui, page)));
const notify = (channel, payload) => app.sql('SELECT pg_notify($1, $2)', [channel, payload]);
const runShell = (command, { env, cwd } = {}) =>
  runCommand('sh', ['-c', command], { check: true, cwd, env: { PATH: `${dirname(BIN)}:${process.env.PATH}`, ...env } });
const runScript = (input, options) => runCommand(process.execPath, ['--input-type=module'], { input, ...options });

async function subscribeToChannels(ui, channels) {
  await ui.clickButton('Events', 'link');
  await ui.getField('Channels, separated by commas').fill(channels);
  await ui.clickButton('Listen');
}

async function copyCode(ui, card, tab) {
  if (tab) await ui.clickButton(tab, 'tab');
  return ui.copy('code', ui.getCard(card));
}

const includeCredentials = (ui, card) => ui.getCard(card).getByLabel('Include my credentials').check();

async function assertRecorded(params) {
  assert.deepEqual(await app.sql('DELETE FROM api.calls RETURNING params = $1 AS same', [params]), [{ same: true }]);
}

test('events are shown live, as text and with full numeric precision, and are received while another page is open', () =>
  withSignedInExplorer(async (ui, page) => {
    await subscribeToChannels(ui, 'news, news_2');
    await ui.waitForText(ui.getCard('Stream'), 'Live');
    await notify('news', '{"id": 9007199254740993}');
    await notify('news_2', HTML);
    await ui.waitForText(ui.getCard('Received'), /2 events.*news_2\s+<img src=x.*news\s+\{"id":9007199254740993\}/s);
    assert.equal(await page.locator('img[src=x]').count(), 0);

    await ui.clickButton('Methods', 'link');
    await ui.getField('Search methods').waitFor();
    await notify('news', 'unseen');
    await ui.clickButton('Events 1', 'link');
    await ui.waitForText(ui.getCard('Received'), 'unseen');
    await app.sql("SELECT pg_notify('news', 'burst ' || n) FROM generate_series(1, 2000) n");
    await ui.waitForText(ui.getCard('Received'), /The last 500 of 2,003 events\s+Clear\s+\S+\s+news\s+burst 2000/);
    assert.equal(await ui.getCard('Received').locator('li').count(), 500);
    await ui.clickButton('Clear');
    await ui.waitForText(ui.getCard('Received'), '0 events');
  }));

test('an ungranted channel shows an error, and Stop and Sign out each close the stream', () =>
  withSignedInExplorer(async (ui, page) => {
    await subscribeToChannels(ui, 'secrets');
    await ui.waitForText(page.getByRole('alert'), 'grant_channel');
    for (const button of ['Stop', 'Sign out']) {
      await subscribeToChannels(ui, 'news');
      await ui.waitForText(ui.getCard('Stream'), 'Live');
      await Promise.all([
        page.waitForEvent('requestfailed', (request) => request.url().includes('/sse?')),
        ui.clickButton(button),
      ]);
    }
  }));

test('an interrupted stream resumes with the missed events, or shows a gap', async () => {
  const first = await app.withSettings({ HTTP_PORT: await findFreePort() });
  const relay = await startRelay(first.port);
  const behindRelay = withBaseUrl(first, `http://127.0.0.1:${relay.port}`);
  await withSignedInExplorer(async (ui) => {
    await subscribeToChannels(ui, 'news');
    await ui.waitForText(ui.getCard('Stream'), 'Live');
    // A second subscriber keeps the channel's replay buffer alive until the browser reconnects.
    const other = await first.open('sse?channels=news', { auth: app.jwt() });
    relay.mode = 'refuse';
    relay.disconnect();
    await ui.waitForText(ui.getCard('Stream'), 'Reconnecting');
    await notify('news', 'sent meanwhile');
    relay.mode = 'pass';
    await ui.waitForText(ui.getCard('Received'), 'sent meanwhile');

    other.close();
    await first.stop();
    await app.withSettings({ HTTP_PORT: first.port });
    await ui.waitForText(ui.getCard('Received'), 'Some events were missed');
  }, behindRelay);
});

test('a file is downloaded with its filename or as an archive, and a failure shows its cause', () =>
  withSignedInExplorer(async (ui, page) => {
    await ui.open('api.report');
    await ui.clickButton('Download');
    await ui.waitForText(ui.getCard('Response'), 'HTTP 404');
    await ui.getField('name').fill("Bob's účet (1).html");
    const { name, text } = await ui.download('Download');
    assert.deepEqual({ name, text }, { name: "Bob's účet (1).html", text: 'the report' });

    await page.getByText('Options').click();
    await ui.getField('File name').fill('all.zip');
    await ui.getField('Always a ZIP archive').check();
    const archive = await ui.download('Download');
    assert.deepEqual([archive.name, archive.text.slice(0, 2)], ['all.zip', 'PK']);

    const cwd = makeTempDirectory();
    await includeCredentials(ui, 'Code');
    await runShell(await copyCode(ui, 'Code'), { cwd });
    assert.match(readFileSync(`${cwd}/all.zip`, 'latin1'), /^PK/);
  }));

test('the curl and fetch snippets make the same call, and omit credentials by default', () =>
  withExplorer(browser, app, async (ui) => {
    const token = app.jwt().slice('Bearer '.length);
    await ui.signIn(token);
    await ui.open(`api."it's recorded"`);
    for (const params of [SPECIAL_CHARACTER_PARAMS, JSON.stringify({ text: SPECIAL_CHARACTER_TEXT })]) {
      await ui.typeParams(params);
      const [curl, script] = [await copyCode(ui, 'Code', 'curl'), await copyCode(ui, 'Code', 'fetch')];
      assert.ok(!(curl + script).includes(token));
      await runShell(curl, { env: { PGSPINDLE_TOKEN: token } });
      await assertRecorded(params);
      await runScript(script.replace('token = ""', `token = "${token}"`), { check: true });
      await assertRecorded(params);
    }
  }));

test('a snippet without credentials stops and says what to set, and that of a session asks for the password', () =>
  withSignedInExplorer(async (ui) => {
    const getShellError = async (command) =>
      (await runCommand('sh', ['-c', command], { cwd: makeTempDirectory(), env: { PGSPINDLE_TOKEN: '' } })).stderr;
    await ui.open('api.whoami');
    assert.match(await getShellError(await copyCode(ui, 'Code', 'curl')), /PGSPINDLE_TOKEN: set it to a JWT/);
    assert.match((await runScript(await copyCode(ui, 'Code', 'fetch'))).stderr, /Error: Set token to a JWT/);
    assert.match(await copyCode(ui, 'Code', 'Typed client'), /Generate client\.ts first.*Set token to a JWT/s);
    await ui.clickButton('Connect', 'link');
    assert.match(await getShellError(await copyCode(ui, 'Typed client')), /PGSPINDLE_TOKEN: set it to a JWT/);

    await ui.clickButton('Methods', 'link');
    await ui.clickButton('Sign out');
    await ui.submitPassword();
    assert.match(await copyCode(ui, 'Code', 'curl'), /-u alice \\$/m);
  }));

test('files and fields are uploaded unchanged, by the form and by each snippet', () =>
  withSignedInExplorer(async (ui) => {
    const cwd = makeTempDirectory();
    const files = { 'a,1.txt': 'first', "it's.txt": 'second\n' };
    for (const [name, content] of Object.entries(files)) writeFileSync(`${cwd}/${name}`, content);
    const expected = JSON.stringify({ files, note: SPECIAL_CHARACTER_TEXT, ids: [1, 2], extra: 'text' });
    await ui.open('api.attach');
    await ui.getField('files').setInputFiles(Object.keys(files).map((name) => `${cwd}/${name}`));
    await ui.getField('note').fill(SPECIAL_CHARACTER_TEXT);
    await ui.fillArray('ids', ['1', '2']);
    await ui.getField('extra').fill('"text"');
    for (const tab of ['JSON', 'Form']) await ui.clickButton(tab, 'tab');
    assert.equal(await ui.getField('files').evaluate((input) => input.files.length), 2);
    await ui.send();
    await assertRecorded(expected);

    await includeCredentials(ui, 'Code');
    await runShell(await copyCode(ui, 'Code', 'curl'), { cwd });
    await assertRecorded(expected);
    await runScript(await copyCode(ui, 'Code', 'fetch'), { cwd, check: true });
    await assertRecorded(expected);
    await ui.getField('note').fill('one line');
    writeFileSync(`${cwd}/call.ts`, await copyCode(ui, 'Code', 'Typed client'));
    const env = { PGSPINDLE_TOKEN: app.jwt() };
    await runShell(`pgspindle client --url ${app.base} > client.ts && node call.ts`, { cwd, env });
    await assertRecorded(JSON.stringify({ ...JSON.parse(expected), note: 'one line' }));
  }));

test('the copied command generates a typed client, and the copied call compiles and runs with it', () =>
  withExplorer(browser, app, async (ui) => {
    const cwd = makeTempDirectory();
    await ui.submitPassword('alice', { useSession: false });
    await ui.open(`api."it's recorded"`);
    await ui.typeParams(SPECIAL_CHARACTER_PARAMS);
    for (const tab of ['curl', 'fetch', 'Typed client'])
      assert.doesNotMatch(await copyCode(ui, 'Code', tab), /alice_password/);
    await includeCredentials(ui, 'Code');
    writeFileSync(`${cwd}/call.ts`, await copyCode(ui, 'Code'));
    writeFileSync(`${cwd}/package.json`, '{"type": "module"}');
    await ui.clickButton('Connect', 'link');
    await includeCredentials(ui, 'Typed client');
    await runShell(await copyCode(ui, 'Typed client'), { cwd });
    const options = '--strict --skipLibCheck --target es2022 --module nodenext --noEmit --allowImportingTsExtensions';
    await runShell(`"$TSC" ${options} call.ts && node call.ts`, {
      cwd,
      env: { TSC: `${ROOT}/node_modules/typescript-7/bin/tsc` },
    });
    await assertRecorded(SPECIAL_CHARACTER_PARAMS);
  }));

test("the MCP configuration for each host can call the user's tools", () =>
  withSignedInExplorer(async (ui) => {
    const makeHttpTransport = ({ url, headers }) =>
      new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
    const transports = {
      'Claude Code': async (command) => {
        const argv = (await runShell(`claude() { printf '%s\\n' "$@"; }\n${command}`)).stdout.trim().split('\n');
        assert.deepEqual(argv.toSpliced(5, 1).slice(0, -1), ['mcp', 'add', '--transport', 'http', 'test', '--header']);
        return makeHttpTransport({ url: argv[5], headers: Object.fromEntries([argv[7].split(': ')]) });
      },
      'Claude Desktop': (json) => new StdioClientTransport({ ...JSON.parse(json).mcpServers.test, command: BIN }),
      Cursor: (json) => makeHttpTransport(JSON.parse(json).mcpServers.test),
      'VS Code': (json) => makeHttpTransport(JSON.parse(json).servers.test),
    };
    await ui.clickButton('Connect', 'link');
    for (const host of Object.keys(transports)) assert.match(await copyCode(ui, 'MCP', host), /YOUR_TOKEN/);
    await includeCredentials(ui, 'MCP');
    for (const [host, makeTransport] of Object.entries(transports)) {
      const client = new Client({ name: host, version: '1' });
      await client.connect(await makeTransport(await copyCode(ui, 'MCP', host)));
      const { content } = await client.callTool({ name: 'api_whoami' }).finally(() => client.close());
      assert.match(content[0].text, /alice/, host);
    }
  }));

test("the OpenAPI and OpenRPC documents are downloaded with the caller's credentials", () =>
  withSignedInExplorer(async (ui) => {
    await ui.clickButton('Connect', 'link');
    for (const name of ['openapi.json', 'openapi.yaml', 'openrpc.json']) {
      const file = await ui.download(`Download ${name}`);
      assert.equal(file.name, name);
      assert.equal(file.text, (await app.request(name, { auth: app.jwt() })).text);
      assert.match(file.text, /api\.whoami/);
    }
  }));

test('copying works over plain HTTP, where the clipboard API is unavailable', () =>
  withSignedInExplorer(
    async (ui, page) => {
      assert.equal(await page.evaluate(() => navigator.clipboard), undefined);
      await ui.clickButton('Copy URL');
      await ui.getField('Search methods').press('Control+v');
      assert.equal(await ui.getField('Search methods').inputValue(), `${ui.app.url}/db/test/jsonrpc`);
    },
    withBaseUrl(app, `http://${PLAIN_HOST}:${app.port}`),
  ));
