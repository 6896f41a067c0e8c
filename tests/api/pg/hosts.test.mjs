// Managed hosts. PgBouncer is the real program; relays imitate what Neon's proxy, Supavisor and RDS Proxy send.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { makeBasicAuth, sleep, startDatabase, startRelay, waitUntil } from '../../support/index.mjs';
import { WAIT_FOR_LOCK_SQL, holdAdvisoryLock } from '../../support/mcp.mjs';
import { startPooler } from '../../support/scale-out.mjs';

const database = await startDatabase({
  sql: `CREATE TABLE items (id int);
    GRANT ALL ON items TO PUBLIC;
    CREATE FUNCTION api.count_statements() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM pg_prepared_statements);
    CREATE FUNCTION api.wait_briefly() RETURNS boolean LANGUAGE sql RETURN pg_sleep(0.02) IS NOT NULL;
    CREATE FUNCTION api.wait_then_add() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
      ${WAIT_FOR_LOCK_SQL} INSERT INTO items VALUES (1); END $$;
    CREATE FUNCTION api.ignore_cancel() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
      FOR attempt IN 1..600 LOOP BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$;
    CREATE FUNCTION api.get_zone() RETURNS text LANGUAGE sql STABLE
      RETURN current_setting('TimeZone') || ' ' || current_setting('DateStyle');
    CREATE FUNCTION api.change_zone() RETURNS text LANGUAGE sql RETURN set_config('TimeZone', 'Asia/Tokyo', false);`,
});
const { cluster } = database;

const BACKEND_KEY_DATA = Buffer.from('K\0\0\0\x0c', 'latin1');
const CANCEL_REQUEST_CODE = 80877102;
const isCancelRequest = (chunk) => chunk.length === 16 && chunk.readInt32BE(4) === CANCEL_REQUEST_CODE;

/** A proxy that keeps each session but reports a process id of its own, as Neon's and Supavisor do. */
async function startSessionProxy() {
  const relay = await startRelay(cluster.port);
  const toggleProcessId = (chunk, offset) => chunk.writeInt32BE(chunk.readInt32BE(offset) ^ 0x40000000, offset);
  relay.onServerData = (chunk) => {
    const offset = chunk.indexOf(BACKEND_KEY_DATA);
    if (offset >= 0) toggleProcessId(chunk, offset + BACKEND_KEY_DATA.length);
  };
  relay.onClientData = (chunk) => isCancelRequest(chunk) && toggleProcessId(chunk, 8);
  return relay.port;
}

/** A proxy that answers the password with the XX000 error that `getMessage(connection)` returns, if any. */
async function startRefusingProxy(getMessage) {
  const relay = await startRelay(cluster.port);
  relay.onClientData = (chunk, connection) => {
    const message = chunk[0] === 'p'.charCodeAt(0) && chunk.includes(',p=') && getMessage(connection);
    if (!message) return;
    const response = Buffer.from(`E\0\0\0\0SFATAL\0CXX000\0M${message}\0\0`);
    response.writeInt32BE(response.length - 1, 1);
    connection.end(response);
  };
  return relay.port;
}

async function usesPreparedStatements(settings) {
  const app = await database.withSettings(settings);
  const { result } = await app.rpc('api.count_statements');
  assert.equal(typeof result, 'number');
  await app.stop();
  return result > 0;
}

async function assertBurstSucceeds(DB_PORT) {
  const app = await database.withSettings({ DB_PORT, DB_POOL_TIMEOUT: '60s' });
  const replies = await Promise.all(Array.from({ length: 25 }, () => app.rpc('api.wait_briefly')));
  assert.deepEqual(
    replies.map(({ status }) => status),
    Array(25).fill(200),
  );
  await app.gateway.waitForLog(/Lower DB_MAX_TOTAL_CONNS/);
  await app.stop();
}

test('a proxy with its own process ids counts as a transaction pooler, unless DB_POOLER_MODE is session', async () => {
  const DB_PORT = await startSessionProxy();
  assert.equal(await usesPreparedStatements({ DB_PORT }), false);
  assert.equal(await usesPreparedStatements({ DB_PORT, DB_POOLER_MODE: 'session' }), true);
  assert.equal(await usesPreparedStatements({ DB_POOLER_MODE: 'transaction' }), false);
});

test('in session mode, a function that ignores its cancel is terminated by its real process id', async () => {
  const DB_PORT = await startSessionProxy();
  const app = await database.withSettings({ DB_PORT, DB_POOLER_MODE: 'session', CALL_TIMEOUT: '5s' });
  await database.sql('ALTER FUNCTION api.ignore_cancel SET statement_timeout = 200');
  const countRunning = () => database.value("SELECT count(*)::int FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
  const reply = app.rpc('api.ignore_cancel');
  await waitUntil(async () => (await countRunning()) === 1);
  assert.ok((await reply).error);
  await waitUntil(async () => (await countRunning()) === 0);
});

test('behind a proxy that drops cancel requests, as RDS Proxy does, a write that times out never commits', async () => {
  const relay = await startRelay(cluster.port);
  relay.onClientData = (chunk, connection) => isCancelRequest(chunk) && connection.disconnect();
  const app = await database.withSettings({ DB_PORT: relay.port, DB_POOLER_MODE: 'transaction' });
  await database.sql('ALTER FUNCTION api.wait_then_add SET statement_timeout = 200');
  const lock = await holdAdvisoryLock(app);
  assert.equal((await app.rpc('api.wait_then_add')).status, 504);
  await lock.release();
  assert.equal((await app.rpc('api.wait_briefly')).status, 200);
  assert.equal(await database.value('SELECT count(*)::int FROM items'), 0);
});

test("calls wait for an open connection at PgBouncer's max_client_conn", async () => {
  const replacements = { 'max_client_conn = 1000': 'max_client_conn = 2' };
  await assertBurstSucceeds(await startPooler(cluster, 5, [], 'transaction', replacements));
});

for (const [host, message] of [
  ['Supavisor', '(EMAXCONN) max client connections reached, limit: 2'],
  ['Neon', 'Too many connections to this endpoint. Please try again later.'],
]) {
  test(`calls wait for an open connection at the client limit of ${host}`, async () => {
    let loginCount = 0;
    await assertBurstSucceeds(await startRefusingProxy(() => (loginCount += 1) > 2 && message));
  });
}

test("a proxy's outage is 503 for a Basic login, and its rejection is 401", async () => {
  let currentMessage;
  const DB_PORT = await startRefusingProxy(() => currentMessage);
  const app = await database.withSettings({ DB_PORT, LOGIN_RATE_LIMIT: 0, LOGIN_RATE_LIMIT_PER_IP: 0 });
  for (const [index, [message, expectedStatus]] of [
    ["password authentication failed for user 'alice'", 401],
    ['(ENOTFOUND) tenant/user too many.ref not found', 401],
    ['Console request failed', 503],
    ['(EPOOLCHECKOUT) pool checkout failed: :closed', 503],
    ['(EMAXCONNSESSION) max clients reached in session mode', 503],
  ].entries()) {
    currentMessage = message;
    const auth = makeBasicAuth('alice', `password ${index}`);
    assert.equal((await app.rpc('api.wait_briefly', {}, { auth })).status, expectedStatus, message);
  }
  assert.equal((await app.rpc('api.wait_briefly')).status, 503, 'with no connection to wait for');
});

test('PGTZ and PGDATESTYLE apply to every call behind PgBouncer', async () => {
  const DB_PORT = await startPooler(cluster, 1);
  const app = await database.withSettings({ DB_PORT, PGTZ: 'Europe/Prague', PGDATESTYLE: 'ISO, DMY' });
  const defaultApp = await database.withSettings({ DB_PORT });
  for (let round = 0; round < 2; round += 1) {
    assert.equal((await app.rpc('api.get_zone')).result, 'Europe/Prague ISO, DMY');
    assert.equal((await defaultApp.rpc('api.get_zone')).result, 'UTC ISO, MDY');
    assert.equal((await app.rpc('api.change_zone')).result, 'Asia/Tokyo');
  }
});

test('after keyed calls with each kind of credential, an idle gateway sends nothing to the database', async () => {
  const relay = await startRelay(cluster.port);
  const app = await database.withSettings({ DB_PORT: relay.port, IDEMPOTENCY_RETENTION: '1s' });
  for (const [index, auth] of [app.jwt(), await app.apiToken(), makeBasicAuth('alice')].entries()) {
    assert.equal((await app.rpc('api.wait_briefly', {}, { auth, idempotencyKey: `key ${index}` })).status, 200);
  }
  // The catalog is polled for a few seconds after the last call. The quiet period spans four intervals of key removal.
  await waitUntil(async () => {
    const { bytesToServer } = relay.counts;
    assert.equal((await app.request('/health')).status, 200);
    await sleep(2000);
    return relay.counts.bytesToServer === bytesToServer;
  });
});
