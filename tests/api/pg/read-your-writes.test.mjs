// What a read sees while its replica is behind the primary.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { test } from 'node:test';
import {
  BIN,
  makeBasicAuth,
  makeBearerAuth,
  runPgspindle,
  sleep,
  startRelay,
  waitUntil,
} from '../../support/index.mjs';
import { callTool, makeMcpRequest, openMcpStream } from '../../support/mcp.mjs';
import { PASSKEY_SETTINGS, logInWithPasskey, registerPasskey } from '../../support/passkeys.mjs';
import {
  getReadAfterOptions,
  startReplicatedDatabase,
  startWithReplicas,
  waitForReadOn,
  withPausedReplay,
} from '../../support/replicas.mjs';
import { signIn, withCookie } from '../../support/sessions.mjs';
import { createClientProject } from '../../support/typescript.mjs';

const ORIGIN = 'https://app.example.com';

const {
  database,
  primary,
  standbys: [standby],
} = await startReplicatedDatabase({
  standbyCount: 1,
  sql: `
    CREATE FUNCTION api.increment_async(p jsonb) RETURNS json LANGUAGE sql
      AS 'SET LOCAL synchronous_commit = off; SELECT api.increment(p)';
    CREATE FUNCTION api.increment_with_progress(p jsonb) RETURNS json LANGUAGE sql
      AS 'SELECT pgarachne.mcp_progress(1); SELECT api.increment(p)';
    CREATE FUNCTION api.increment_file(p jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql
      AS $$ SELECT 'counter.json', api.increment(p)::text::bytea $$;
    CREATE SCHEMA login;
    GRANT USAGE ON SCHEMA login TO PUBLIC;
    CREATE FUNCTION login.count_sign_in(p jsonb) RETURNS jsonb LANGUAGE sql SECURITY DEFINER AS $$
      SELECT api.increment(jsonb_build_object('name', p ->> 'username'));
      SELECT '{"db_role": "alice"}'::jsonb $$;
    CREATE ROLE staff ROLE alice;
    CREATE TABLE salaries AS SELECT 1 AS amount;
    GRANT SELECT ON salaries TO staff;
    CREATE TABLE reports AS SELECT 1 AS id;
    GRANT SELECT ON reports TO alice;
    CREATE FUNCTION api.salaries(jsonb) RETURNS int LANGUAGE sql STABLE AS 'SELECT inet_server_port() FROM public.salaries';
    CREATE FUNCTION api.reports(jsonb) RETURNS int LANGUAGE sql STABLE AS 'SELECT inet_server_port() FROM public.reports'`,
});
const [writer, reader] = await Promise.all(
  [1, 2].map(() =>
    startWithReplicas(database, [standby], {
      ALLOWED_ORIGINS: ORIGIN,
      DB_LOGIN_FUNCTION: 'login.count_sign_in',
      ...PASSKEY_SETTINGS,
    }),
  ),
);
const readValue = async (app, name, options) => (await app.rpc('api.get_counter', { name }, options)).result.value;

/** Repeats `action` under paused replay until a read without the header shows that the replica was still in use. */
async function checkWhileStale(action) {
  let value = 0;
  const name = crypto.randomUUID();
  await waitUntil(async () => {
    try {
      return await withPausedReplay(standby, [writer, reader], async () => {
        await action(name, ++value);
        return (await readValue(reader, name, { auth: reader.jwt('bob') })) !== value;
      });
    } catch (cause) {
      // `waitUntil` would retry after an AssertionError.
      throw new Error(cause.message, { cause });
    }
  });
}

for (const method of ['api.increment', 'api.increment_async']) {
  test(`after ${method}, its gateway needs no header, and another gateway needs only X-Read-After`, () =>
    checkWhileStale(async (name, expected) => {
      const reply = await writer.rpc(method, { name });
      assert.equal(await readValue(writer, name), expected);
      assert.equal(await readValue(reader, name, getReadAfterOptions(reply)), expected);
      await sleep(250);
      assert.equal(await readValue(writer, name), expected);
    }));
}

test('a read in a batch sees the write before it', () =>
  checkWhileStale(async (name, expected) => {
    const body = ['api.increment', 'api.get_counter'].map((method, id) => ({
      jsonrpc: '2.0',
      id,
      method,
      params: { name },
    }));
    const reply = await writer.request('jsonrpc', { auth: writer.jwt(), body });
    assert.equal(reply.json[1].result.value, expected);
    assert.equal(await readValue(reader, name, getReadAfterOptions(reply)), expected);
  }));

const makeWrite = (name) => ({ jsonrpc: '2.0', method: 'api.increment', params: { name } });
const WRITES = {
  'a notification': (name) => writer.request('jsonrpc', { auth: writer.jwt(), body: makeWrite(name) }),
  'an atomic batch': (name) =>
    writer.request('jsonrpc?atomic=true', { auth: writer.jwt(), body: [{ ...makeWrite(name), id: 1 }] }),
  'a file function': (name) =>
    writer.request('file', { auth: writer.jwt(), body: { method: 'api.increment_file', params: { name } } }),
  'an MCP tool': (name) => callTool(writer, 'api_increment', { name }),
  'an MCP tool that streams its progress': async (name) => {
    const params = { name: 'api_increment_with_progress', arguments: { name } };
    const stream = await openMcpStream(writer, 'tools/call', params, { meta: { progressToken: 1 } });
    assert.equal((await stream.waitForEnd()).length, 2);
    return stream;
  },
  'a duplicate of a keyed call': async (name) => {
    const options = { idempotencyKey: crypto.randomUUID() };
    await writer.rpc('api.increment', { name }, options);
    const reply = await writer.rpc('api.increment', { name }, options);
    assert.equal(reply.status, 409);
    return reply;
  },
};
for (const [description, write] of Object.entries(WRITES)) {
  test(`the reply to ${description} has X-Read-After`, () =>
    checkWhileStale(async (name, expected) => {
      assert.equal(await readValue(reader, name, getReadAfterOptions(await write(name))), expected);
    }));
}

const requestToken = async (name) =>
  makeBearerAuth((await writer.request('token', { method: 'POST', auth: makeBasicAuth(name) })).json.token);
/** Each returns the options of a request with the new credential. */
const SIGN_INS = {
  'a JWT': async (name) => ({ auth: await requestToken(name) }),
  'a session': async (name) => withCookie(await signIn(writer, name)),
  'a passkey': async (name) => {
    const passkey = await registerPasskey(writer, makeBasicAuth(name));
    return { auth: makeBearerAuth((await logInWithPasskey(writer, passkey)).json.token) };
  },
};
for (const [description, signInAs] of Object.entries(SIGN_INS)) {
  test(`after a sign-in with ${description}, every gateway reads what the login function wrote`, () =>
    checkWhileStale(async (name) => {
      const options = await signInAs(name);
      const expected = await database.value('SELECT value FROM counters WHERE name = $1', [name]);
      for (const app of [reader, writer]) assert.equal(await readValue(app, name, options), expected);
    }));
}

test('the reads of a user return to the replica some seconds after the sign-in', async () => {
  await waitForReadOn(reader, standby, {}, { auth: await requestToken('returning') });
});

test('pgspindle mcp reads its own writes through another gateway', async (t) => {
  const relay = await startRelay(writer.gateway.port);
  const url = writer.base.replace(`:${writer.gateway.port}`, `:${relay.port}`);
  const bridge = spawn(BIN, ['mcp', '--url', url], { env: { PGSPINDLE_TOKEN: writer.jwt().split(' ')[1] } });
  t.after(() => bridge.kill());
  const lines = createInterface(bridge.stdout)[Symbol.asyncIterator]();
  async function callThrough(app, tool, name) {
    relay.targetPort = app.gateway.port;
    bridge.stdin.write(
      `${JSON.stringify(makeMcpRequest(app, 'tools/call', { name: tool, arguments: { name } }).body)}\n`,
    );
    return JSON.parse(JSON.parse((await lines.next()).value).result.content[0].text);
  }
  await callThrough(reader, 'api_get_counter', 'warm-up');
  await checkWhileStale(async (name, expected) => {
    await callThrough(writer, 'api_increment', name);
    assert.equal((await callThrough(reader, 'api_get_counter', name)).value, expected);
  });
});

test('a write with an unknown outcome keeps the reads of its caller on the primary', async () => {
  const relay = await startRelay(primary.port);
  const app = await startWithReplicas(database, [standby], { DB_PORT: relay.port });
  await app.rpc('api.increment', { name: 'warm-up' });
  relay.onServerData = (chunk, connection) => /"value" : \d.*COMMIT/s.test(chunk.toString()) && connection.disconnect();
  const reply = await app.rpc('api.increment', { name: 'unknown' });
  relay.onServerData = undefined;
  assert.equal(reply.error.code, -32009);
  for (const gateway of [app, reader]) await waitForReadOn(gateway, standby, {}, { auth: app.jwt('bob') });
  const expected = { value: 1, port: primary.port };
  assert.deepEqual((await app.rpc('api.get_counter', { name: 'unknown' })).result, expected);
  assert.deepEqual(
    (await reader.rpc('api.get_counter', { name: 'unknown' }, getReadAfterOptions(reply))).result,
    expected,
  );
});

test('a replica that has caught up serves the read, but never one with a malformed or unreachable header', async () => {
  const reply = await writer.rpc('api.increment', { name: 'caught up' });
  assert.equal((await waitForReadOn(reader, standby, { name: 'caught up' }, getReadAfterOptions(reply))).value, 1);
  assert.equal((await waitForReadOn(writer, standby, { name: 'caught up' })).value, 1);
  const valid = reply.headers['x-read-after'];
  for (const value of [
    'primary',
    'junk',
    valid.slice(1),
    'f'.repeat(valid.length),
    valid.slice(0, -16) + 'f'.repeat(16),
  ]) {
    const { result, headers } = await reader.rpc('api.get_counter', {}, { headers: { 'x-read-after': value } });
    assert.deepEqual([result.port, headers['x-read-after']], [primary.port, undefined]);
  }
});

test('a replica is usable when the WAL ends at a segment boundary', async () => {
  await primary.sql('SELECT pg_switch_wal()');
  const readAfter = await database.value('SELECT pgarachne.get_read_after()');
  await waitForReadOn(reader, standby, {}, { headers: { 'x-read-after': readAfter } });
});

test('a replica stays in use while an open transaction has left a WAL record partly flushed', async (t) => {
  // A later query that prunes a page would flush the rest when it commits.
  await database.sql('VACUUM');
  await waitForReadOn(reader, standby);
  // The background writer would flush the rest within 15 s.
  const pid = await database.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'background writer'");
  process.kill(pid, 'SIGSTOP');
  t.after(() => process.kill(pid, 'SIGCONT'));
  const client = await database.connect();
  t.after(() => client.end());
  await client.query('BEGIN');
  const { rows } = await client.query("SELECT pg_logical_emit_message(true, 'test', repeat('x', 100000)) AS lsn");
  // The reload wakes the WAL writer.
  await database.sql('SELECT pg_reload_conf()');
  await waitUntil(() => database.value('SELECT $1::pg_lsn - pg_current_wal_flush_lsn() < 8192', [rows[0].lsn]));
  await sleep(1000);
  await waitForReadOn(reader, standby);
});

test('CORS exposes and allows X-Read-After', async () => {
  const { headers } = await writer.rpc('api.increment', { name: 'cors' }, { headers: { origin: ORIGIN } });
  assert.match(headers['access-control-expose-headers'], /X-Read-After/);
  const preflight = await writer.request('jsonrpc', {
    method: 'OPTIONS',
    headers: {
      origin: ORIGIN,
      'access-control-request-method': 'POST',
      'access-control-request-headers': 'x-read-after',
    },
  });
  assert.equal(preflight.headers['access-control-allow-headers'], 'x-read-after');
});

test('the generated client reads its own writes through another gateway', async () => {
  const env = { PGUSER: 'alice', PGPASSWORD: 'alice_password' };
  const { stdout } = await runPgspindle(['client', '--url', writer.base], { env, check: true });
  const { Client } = await createClientProject(stdout, {}).importModule('api.ts');
  const client = new Client({
    url: writer.base,
    token: writer.jwt().split(' ')[1],
    fetch: (url, init) => fetch(init.body.includes('increment') ? url : reader.getUrl('jsonrpc'), init),
  });
  await checkWhileStale(async (name, expected) => {
    await client.call('api.increment', { name });
    assert.equal((await client.call('api.get_counter', { name })).value, expected);
  });
});

test('a grant, a membership or a token ends within a second, though the replica has not replayed that', async () => {
  const token = await reader.apiToken('bob');
  const calls = [
    ['api.reports', reader.jwt()],
    ['api.salaries', reader.jwt()],
    ['api.salaries', makeBasicAuth('alice')],
  ];
  for (const [method, auth] of calls)
    await waitUntil(async () => (await reader.rpc(method, {}, { auth })).result === standby.port);
  await waitForReadOn(reader, standby, {}, { auth: token });
  await withPausedReplay(standby, [reader], async () => {
    await database.sql(
      'REVOKE SELECT ON reports FROM alice; REVOKE staff FROM alice; DELETE FROM pgarachne.api_tokens',
    );
    await sleep(1000);
    for (const [method, auth] of calls) assert.equal((await reader.rpc(method, {}, { auth })).status, 403);
    assert.equal((await reader.rpc('api.get_counter', {}, { auth: token })).status, 401);
  });
});

test('a new role and a new function work before the replica has replayed them', () =>
  withPausedReplay(standby, [reader], async () => {
    await database.createRole('carol');
    await database.sql(
      'CREATE FUNCTION api.new_function(jsonb) RETURNS int LANGUAGE sql STABLE RETURN inet_server_port()',
    );
    for (const auth of [reader.jwt('carol'), makeBasicAuth('carol'), reader.jwt()]) {
      assert.equal((await reader.rpc('api.new_function', {}, { auth })).result, primary.port);
    }
  }));
