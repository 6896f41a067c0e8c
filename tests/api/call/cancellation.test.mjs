import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { makeBasicAuth, waitUntil, openRawSocket, sleep, startApp, startRelay } from '../../support/index.mjs';

const app = await startApp({
  settings: { DB_MAX_OPEN_CONNS: '1' },
  sql: `
    CREATE TABLE items (id int);
    CREATE TABLE slow_to_commit (id int);
    GRANT ALL ON items, slow_to_commit TO alice;
    CREATE FUNCTION api.sleep_then_add(p jsonb) RETURNS void LANGUAGE sql AS 'SELECT pg_sleep(p::float); INSERT INTO items VALUES (1)';
    CREATE FUNCTION api.lock_then_add(jsonb) RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_xact_lock(1); INSERT INTO items VALUES (1)';
    CREATE FUNCTION api.sleep(p jsonb) RETURNS text LANGUAGE sql STABLE RETURN 'done' || pg_sleep(p::float)::text;
    CREATE FUNCTION api.ignore_cancel(jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO items VALUES (1);
      FOR i IN 1..20 LOOP
        BEGIN PERFORM pg_sleep(2); EXCEPTION WHEN query_canceled THEN NULL; END;
      END LOOP;
    END $$;
    CREATE FUNCTION delay_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(30); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER delay_commit AFTER INSERT ON slow_to_commit DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION delay_commit();
    CREATE FUNCTION api.commit_slowly(jsonb) RETURNS void LANGUAGE sql
      AS 'INSERT INTO items VALUES (1); INSERT INTO slow_to_commit VALUES (1)';`,
});
const shortTimeoutApp = await app.withSettings({ CALL_TIMEOUT: '1s' });

beforeEach(() => app.sql('DELETE FROM items'));

const countSleepingBackends = () =>
  app.value("SELECT count(*)::int FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
const countItems = () => app.value('SELECT count(*)::int FROM items');

/** On a loaded machine, a method's first call can exceed a short CALL_TIMEOUT while it loads the plan. */
const warmUpMethod = (target, method) => waitUntil(async () => (await target.rpc(method, 0)).status === 200);

async function disconnectDuringCall(body) {
  const caller = new AbortController();
  const reply = app.request('jsonrpc', { body, auth: app.jwt(), signal: caller.signal });
  await waitUntil(countSleepingBackends, { interval: 10 });
  caller.abort();
  await assert.rejects(reply);
}

test('a client disconnect cancels and rolls back the call, without affecting the next caller', async () => {
  await disconnectDuringCall({ method: 'api.sleep_then_add', params: 60 });
  assert.equal((await app.rpc('api.sleep', 0.5, { auth: app.jwt('bob') })).result, 'done');
  assert.deepEqual([await countSleepingBackends(), await countItems()], [0, 0]);
});

test('after a disconnect, a call that finishes within 100 ms of its start commits, and its connection is reused', async () => {
  const GRACE_PERIOD_MS = 100;
  const getBackendPids = () =>
    app.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgspindle' ORDER BY 1");
  const body = JSON.stringify({ method: 'api.lock_then_add' });
  const head = `Host: gateway\r\nAuthorization: ${app.jwt()}\r\nContent-Length: ${body.length}`;
  const lockHolder = await app.connect();

  // An attempt is repeated only if the machine was too slow to finish it within the grace period, whatever its outcome.
  const pidsBefore = await waitUntil(async () => {
    await app.rpc('api.lock_then_add');
    await lockHolder.query('DELETE FROM items; SELECT pg_advisory_lock(1)');
    const pids = await getBackendPids();
    const caller = await openRawSocket(app.port);
    const startTime = performance.now();
    await caller.write(`POST ${app.path}/jsonrpc HTTP/1.1\r\n${head}\r\n\r\n${body}`);
    const isBlocked = async () => (await lockHolder.query('SELECT FROM pg_locks WHERE NOT granted')).rowCount > 0;
    await waitUntil(isBlocked, { interval: 1 });

    caller.socket.end();
    // Long enough for a premature cancel request to arrive.
    await sleep(GRACE_PERIOD_MS / 3);
    // The second lock request queues behind the call, so it returns once the call's transaction has ended.
    await lockHolder.query('SELECT pg_advisory_unlock(1); SELECT pg_advisory_xact_lock(1)');
    await caller.readToEnd();
    return performance.now() - startTime < GRACE_PERIOD_MS && pids;
  });
  assert.equal(await countItems(), 1);
  assert.deepEqual(await getBackendPids(), pidsBefore);
});

test('a notification or a call with an idempotency key completes after a disconnect', async () => {
  await disconnectDuringCall({ jsonrpc: '2.0', method: 'api.sleep_then_add', params: 1 });
  await waitUntil(async () => (await countItems()) === 1);
  await disconnectDuringCall({ method: 'api.sleep_then_add', params: 1, idempotencyKey: 'kept' });
  await waitUntil(async () => (await countItems()) === 2);
});

test('after a disconnect, only the calls of a batch that have an idempotency key still run', async () => {
  const makeCall = (params, idempotencyKey) => ({ method: 'api.sleep_then_add', params, idempotencyKey });
  await disconnectDuringCall([makeCall(60), makeCall(0), makeCall(0, 'last of the batch')]);
  await waitUntil(countItems);
  assert.equal(await countItems(), 1);
});

test('CALL_TIMEOUT cancels a slow call, a call that catches query_canceled, and a slow commit', async () => {
  for (const [method, auth] of [
    ['api.sleep_then_add'],
    ['api.ignore_cancel'],
    ['api.ignore_cancel', makeBasicAuth('alice')],
    ['api.commit_slowly'],
  ]) {
    const reply = await shortTimeoutApp.rpc(method, 60, { auth });
    assert.deepEqual([reply.status, reply.error.code], [504, -32006], method);
    assert.match(reply.error.message, /CALL_TIMEOUT/);
    assert.deepEqual([await countSleepingBackends(), await countItems()], [0, 0]);
  }
});

test('CALL_TIMEOUT applies to each call of a batch separately', async () => {
  await warmUpMethod(shortTimeoutApp, 'api.sleep');
  const body = [0.4, 0.4, 0.4, 60, 0].map((params) => ({ method: 'api.sleep', params }));
  const reply = await shortTimeoutApp.request('jsonrpc', { body, auth: app.jwt() });
  assert.deepEqual(
    reply.json.map((response) => response.error?.code ?? response.result),
    ['done', 'done', 'done', -32006, 'done'],
  );
});

test('a commit that times out waiting for a synchronous standby is not reported as a success', async (t) => {
  const setSynchronousStandby = async (standby) => {
    await app.sql(`ALTER SYSTEM SET synchronous_standby_names = '${standby}'`);
    await app.sql('SELECT pg_reload_conf()');
  };
  await setSynchronousStandby('absent');
  t.after(() => setSynchronousStandby(''));
  // The setting takes a moment to reach every process.
  const reply = await waitUntil(async () => {
    const response = await shortTimeoutApp.rpc('api.sleep_then_add', 0);
    return response.status !== 200 && response;
  });
  assert.deepEqual([reply.status, reply.error.code], [502, -32009]);
});

test("PostgreSQL's statement_timeout stops a write at CALL_TIMEOUT when the cancel request is lost", async (t) => {
  await app.sql(`CREATE FUNCTION api.extend_timeout(p jsonb) RETURNS void LANGUAGE sql SET statement_timeout = '1h'
                   RETURN api.sleep_then_add(p)`);
  const relay = await startRelay(app.cluster.port);
  const relayedApp = await shortTimeoutApp.withSettings({ DB_PORT: relay.port });
  t.after(() => relayedApp.stop());
  for (const method of ['api.sleep_then_add', 'api.extend_timeout']) {
    relay.mode = 'pass';
    await warmUpMethod(relayedApp, method);
    await app.sql('DELETE FROM items');
    relay.mode = 'refuse';
    const reply = await relayedApp.rpc(method, 5);
    assert.deepEqual([reply.status, reply.error.code], [504, -32006], method);
    assert.deepEqual([await countSleepingBackends(), await countItems()], [0, 0]);
  }
});

test('PostgreSQL rolls back an atomic batch whose gateway goes silent before the commit', async (t) => {
  const relay = await startRelay(app.cluster.port);
  const relayedApp = await shortTimeoutApp.withSettings({ DB_PORT: relay.port });
  t.after(() => relayedApp.stop());
  await warmUpMethod(relayedApp, 'api.sleep_then_add');
  await app.sql('DELETE FROM items');
  relay.onClientData = (chunk, connection) => {
    if (!chunk.includes('COMMIT') || chunk.includes('127.0.0.1')) return;
    relay.mode = 'refuse';
    connection.blackhole();
  };
  const body = [{ method: 'api.sleep_then_add', params: 0 }];
  const reply = await relayedApp.request('jsonrpc?atomic=true', { body, auth: app.jwt() });
  assert.equal(reply.json[0].error.code, -32009);
  await app.sql('BEGIN; LOCK items NOWAIT; COMMIT');
  assert.equal(await countItems(), 0);
});
