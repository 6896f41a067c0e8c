import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openEventStream, sendNotification } from '../../support/events.mjs';
import { makeBasicAuth, sleep, waitUntil, startDatabase, startRelay } from '../../support/index.mjs';

const FUNCTIONS_SQL = `
  CREATE SEQUENCE runs;
  GRANT ALL ON runs TO PUBLIC;
  GRANT USAGE ON SCHEMA api TO PUBLIC;
  CREATE FUNCTION api.identity(jsonb) RETURNS text LANGUAGE sql STABLE RETURN current_user || '@' || current_database();
  CREATE FUNCTION api.pid(jsonb) RETURNS int LANGUAGE sql RETURN pg_backend_pid();
  CREATE FUNCTION api.wait(jsonb) RETURNS void LANGUAGE sql AS $$ SELECT nextval('runs'); SELECT pg_advisory_xact_lock_shared(1) $$;
  CREATE FUNCTION api.wait_too(p jsonb) RETURNS void LANGUAGE sql RETURN api.wait(p);`;

const database = await startDatabase({ sql: FUNCTIONS_SQL, roles: ['alice', 'bob', 'visitor'] });
const { cluster } = database;
await cluster.createDatabase('second db');
await cluster.install('second db');
await cluster.sql(FUNCTIONS_SQL, [], { database: 'second db' });
await database.callerGroup.syncGrants('second db');

const countConnections = (condition = 'true') =>
  database.value(`SELECT count(*)::int FROM pg_stat_activity WHERE application_name = 'pgspindle' AND ${condition}`);
const countBlocked = () => countConnections("wait_event = 'advisory'");
const waitForValue = (getValue, expected) => waitUntil(async () => (await getValue()) === expected);
const makeArray = (n, make) => Array.from({ length: n }, (_, i) => make(i));

async function startTestGateway(t, settings) {
  await waitForValue(countConnections, 0);
  const app = await database.withSettings(settings);
  t.after(() => app.stop());
  return app;
}

/** Blocks calls of api.wait until the returned function is called. */
async function acquireLock() {
  const client = await database.connect();
  await client.query('SELECT pg_advisory_lock(1)');
  return () => client.end();
}

const callSecondDatabase = (app, method, auth) => app.request('/db/second%20db/jsonrpc', { body: { method }, auth });

async function assertOneRoundTrip(t, settings, calls) {
  const relay = await startRelay(cluster.port);
  const app = await startTestGateway(t, { DB_PORT: String(relay.port), DB_MAX_OPEN_CONNS: '1', ...settings });
  let callWriteCount = 0;
  let catalogPollCount = 0;
  relay.onClientData = (chunk) => {
    // Matches the request.ip parameter, to exclude background queries.
    if (chunk.includes('127.0.0.1')) callWriteCount += 1;
  };
  // The catalog is polled on a timer, so a slow machine adds polls between the calls.
  relay.onServerData = (chunk) => (catalogPollCount += chunk.includes('{"fingerprint"') ? 1 : 0);
  const callAll = async (round) => {
    for (const [method, role, key] of calls) {
      const auth = role ? app.jwt(role) : null;
      assert.equal((await app.rpc(method, {}, { auth, idempotencyKey: key && t.name + round })).status, 200);
    }
  };
  await callAll(0);
  await new Promise((resolve) => setTimeout(resolve, 1200));
  callWriteCount = 0;
  catalogPollCount = 0;
  const { roundTrips } = relay.counts;
  await callAll(1);
  assert.equal(callWriteCount, calls.length);
  assert.ok(relay.counts.roundTrips - roundTrips - catalogPollCount < 2 * calls.length);
}

const CALLS = [
  ['api.identity', 'alice'],
  ['api.pid', 'bob'],
  ['api.pid', 'alice', 'key'],
];

test('a call takes one round trip, also after an idle period and for a new caller', (t) =>
  assertOneRoundTrip(t, {}, CALLS));

test('DB_PRE_REQUEST and ANON_ROLE add no round trip', async (t) => {
  await database.sql(`CREATE FUNCTION api.pre_request() RETURNS void LANGUAGE sql AS '';
                      GRANT EXECUTE ON FUNCTION api.pre_request, api.identity TO visitor`);
  await assertOneRoundTrip(t, { DB_PRE_REQUEST: 'api.pre_request', ANON_ROLE: 'visitor' }, [
    ...CALLS,
    ['api.identity'],
  ]);
});

test('acquiring a connection times out after DB_POOL_TIMEOUT, while /health still responds', async (t) => {
  const app = await startTestGateway(t, { DB_MAX_OPEN_CONNS: '2', DB_POOL_TIMEOUT: '1s' });
  // Loads the plan, so that the two running calls do not wait for a connection behind that query.
  await app.rpc('api.wait');
  const releaseLock = await acquireLock();
  const running = makeArray(2, () => app.rpc('api.wait'));
  await waitForValue(countBlocked, 2);
  const waiting = makeArray(8, () => app.rpc('api.wait'));
  assert.equal((await app.request('/health')).status, 200);
  for (const reply of await Promise.all(waiting)) {
    assert.deepEqual([reply.status, reply.error.code, reply.headers['retry-after']], [503, -32005, '1']);
    assert.match(reply.error.message, /DB_POOL_TIMEOUT/);
  }
  assert.equal(await countConnections(), 2);
  assert.equal(await app.gateway.getMetric('pgarachne_pool_connections', { state: 'in_use' }), 2);
  await releaseLock();
  assert.deepEqual(
    (await Promise.all(running)).map(({ status }) => status),
    [200, 200],
  );
  assert.equal((await app.rpc('api.wait')).status, 200);
});

test('all databases, logins and workers share DB_MAX_TOTAL_CONNS', async (t) => {
  const app = await startTestGateway(t, { DB_MAX_TOTAL_CONNS: '2', WORKERS: '3', DB_POOL_TIMEOUT: '60s' });
  const callers = [
    [() => app.rpc('api.identity'), 'alice@test'],
    [() => app.rpc('api.identity', {}, { auth: makeBasicAuth('bob') }), 'bob@test'],
    [() => callSecondDatabase(app, 'api.identity', app.jwt('bob', { db_name: 'second db' })), 'bob@second db'],
    [() => callSecondDatabase(app, 'api.identity', makeBasicAuth('alice')), 'alice@second db'],
  ];
  await Promise.all(
    makeArray(40, async (i) => {
      const [call, expected] = callers[i % callers.length];
      assert.equal((await call()).result, expected);
    }),
  );
  await waitUntil(async () => (await countConnections()) <= 2, { timeout: 2000 });
});

test('anonymous requests for nonexistent databases do not evict connections to an existing one', async (t) => {
  const app = await startTestGateway(t, { ANON_ROLE: 'visitor', DB_MAX_TOTAL_CONNS: '6', DB_POOL_TIMEOUT: '60s' });
  const pid = (await app.rpc('api.pid')).result;
  const requests = makeArray(24, (i) => app.request(`/db/missing${i}/jsonrpc`, { body: { method: 'api.pid' } }));
  for (const { status } of await Promise.all(requests)) assert.equal(status, 404);
  assert.equal((await app.rpc('api.pid')).result, pid);
});

test('slow calls from one caller or to one database leave connections for the others', async (t) => {
  const app = await startTestGateway(t, { DB_MAX_OPEN_CONNS: '10', DB_MAX_TOTAL_CONNS: '10', DB_POOL_TIMEOUT: '60s' });
  const releaseLock = await acquireLock();
  const slowCalls = makeArray(15, (jti) =>
    app.rpc('api.wait', {}, { auth: app.jwt('alice', { sub: 'one', jti: `token ${jti}` }) }),
  );
  await waitForValue(countBlocked, 5);
  assert.equal((await app.rpc('api.identity', {}, { auth: app.jwt('bob') })).status, 200);
  assert.equal(await countBlocked(), 5);
  slowCalls.push(...makeArray(15, (sub) => app.rpc('api.wait', {}, { auth: app.jwt('bob', { sub: `user ${sub}` }) })));
  await waitForValue(countBlocked, 6);
  slowCalls.push(app.rpc('api.wait_too', {}, { auth: app.jwt('bob') }));
  await waitForValue(countBlocked, 7);
  assert.equal((await callSecondDatabase(app, 'api.identity', makeBasicAuth('bob'))).status, 200);
  await releaseLock();
  assert.ok((await Promise.all(slowCalls)).every(({ status }) => status === 200));
});

test('a blocked function leaves a connection for other functions, and calls leave one for credentials and streams', async (t) => {
  await database.sql("SELECT pgarachne.grant_channel('orders', 'alice')");
  const app = await startTestGateway(t, { DB_POOL_TIMEOUT: '60s', SSE_HEARTBEAT: '200ms' });
  const token = await app.apiToken('alice');
  const stream = await openEventStream(app, 'orders', { auth: token });
  const releaseLock = await acquireLock();
  t.after(releaseLock);
  const callAsUser = (method) => (sub) => app.rpc(method, {}, { auth: app.jwt('bob', { sub: `user ${sub}` }) });
  const blockedCalls = makeArray(40, callAsUser('api.wait'));
  await waitForValue(countBlocked, 23);
  assert.equal((await app.rpc('api.identity', {}, { auth: await app.apiToken('bob') })).status, 200);

  blockedCalls.push(...makeArray(5, callAsUser('api.wait_too')));
  await waitForValue(countBlocked, 24);
  const newStream = await openEventStream(app, 'orders', { auth: await app.apiToken('alice') });
  // Long enough for the token and the grant to be checked again.
  await sleep(1500);
  await sendNotification(app, 'orders', 'still open');
  await Promise.all([stream.waitForPayloads(1), newStream.waitForPayloads(1)]);
  await releaseLock();
  assert.ok((await Promise.all(blockedCalls)).every(({ status }) => status === 200));
});

test("a blocked function leaves a connection of the database's budget when each caller has its own login", async (t) => {
  const app = await startTestGateway(t, { DB_MAX_TOTAL_CONNS: '10', DB_POOL_TIMEOUT: '60s' });
  const releaseLock = await acquireLock();
  t.after(releaseLock);
  const blockedCalls = makeArray(12, (i) => app.rpc('api.wait', {}, { auth: makeBasicAuth(i % 2 ? 'alice' : 'bob') }));
  await waitForValue(countBlocked, 6);
  assert.equal((await app.rpc('api.identity')).status, 200);
  assert.equal(await countBlocked(), 6);
  await releaseLock();
  assert.ok((await Promise.all(blockedCalls)).every(({ status }) => status === 200));
});

test('a read whose connection is lost is retried on another', async (t) => {
  const relay = await startRelay(cluster.port);
  const app = await startTestGateway(t, { DB_PORT: String(relay.port) });
  await app.rpc('api.identity');
  relay.onClientData = (chunk, connection) => {
    if (!chunk.includes('lose this one')) return;
    relay.onClientData = undefined;
    connection.disconnect();
  };
  assert.equal((await app.rpc('api.identity', 'lose this one')).result, 'alice@test');
  assert.equal(relay.onClientData, undefined);
});

test('surplus and idle connections are closed, and connections past their lifetime are replaced', async (t) => {
  const app = await startTestGateway(t, { DB_MAX_IDLE_CONNS: '1', DB_CONN_MAX_IDLE_TIME: '5s' });
  const releaseLock = await acquireLock();
  const calls = makeArray(4, () => app.rpc('api.wait'));
  await waitForValue(countBlocked, 4);
  await releaseLock();
  await Promise.all(calls);
  await waitForValue(countConnections, 1);
  await waitForValue(countConnections, 0);

  const shortLifetimeApp = await startTestGateway(t, { DB_CONN_MAX_LIFETIME: '300ms', DB_MAX_OPEN_CONNS: '1' });
  const first = (await shortLifetimeApp.rpc('api.pid')).result;
  await waitUntil(async () => (await shortLifetimeApp.rpc('api.pid')).result !== first);
});

test("when the server's connection limit is reached, calls share the existing connections", async (t) => {
  await database.sql('ALTER ROLE pgarachne CONNECTION LIMIT 2');
  t.after(() => database.sql('ALTER ROLE pgarachne CONNECTION LIMIT -1'));
  const app = await startTestGateway(t, {});
  await waitUntil(async () => (await app.rpc('api.wait')).status === 200);
  const releaseLock = await acquireLock();
  const calls = makeArray(8, () => app.rpc('api.wait'));
  await waitUntil(() => app.gateway.logs.some((line) => /DB_MAX_TOTAL_CONNS/.test(line.cause)));
  await releaseLock();
  assert.ok((await Promise.all(calls)).every(({ status }) => status === 200));
});

test('a call whose backend is terminated has an unknown outcome, and is never retried', async (t) => {
  const app = await startTestGateway(t, {});
  await database.sql('ALTER SEQUENCE runs RESTART');
  const releaseLock = await acquireLock();
  const call = app.rpc('api.wait');
  await waitForValue(countBlocked, 1);
  await database.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'advisory'");
  const reply = await call;
  await releaseLock();
  assert.deepEqual([reply.status, reply.error.code], [502, -32009]);
  assert.equal(await database.value('SELECT last_value::int FROM runs'), 1);
  assert.equal((await app.rpc('api.wait')).status, 200);
});

test('an outage gives 503, and the first call after a restart of PostgreSQL succeeds', async (t) => {
  const app = await startTestGateway(t, {});
  const credentials = [app.jwt(), makeBasicAuth('alice')];
  const getStatuses = async () =>
    (await Promise.all(credentials.map((auth) => app.rpc('api.identity', {}, { auth })))).map(({ status }) => status);
  assert.deepEqual(await getStatuses(), [200, 200]);
  for (const mode of ['fast', 'immediate']) {
    await cluster.restart(mode);
    assert.deepEqual(await getStatuses(), [200, 200]);
  }
  await cluster.stop();
  assert.deepEqual(await getStatuses(), [503, 503]);
  await waitForValue(async () => (await app.request('/ready')).status, 503);
  assert.equal((await app.request('/health')).status, 200);
  await cluster.start();
  assert.deepEqual(await getStatuses(), [200, 200]);
  await waitForValue(async () => (await app.request('/ready')).status, 200);
});

test('a short read that is opening a connection takes one that is released first', async (t) => {
  const relay = await startRelay(cluster.port);
  const app = await startTestGateway(t, { DB_PORT: relay.port });
  for (let run = 0; run < 20; run++) await app.rpc('api.identity');
  const locker = await database.connect();
  t.after(() => locker.end());
  await locker.query('SELECT pg_advisory_lock(1)');
  // A background query can open another connection at any time, so calls are blocked until a read finds none idle.
  const blockedCalls = [];
  const defaultMode = relay.mode;
  let read;
  let hasReadEnded = true;
  while (hasReadEnded) {
    relay.mode = defaultMode;
    blockedCalls.push(app.rpc('api.wait'));
    await waitForValue(countBlocked, blockedCalls.length);
    relay.mode = 'blackhole';
    const previousCount = relay.counts.connections;
    hasReadEnded = false;
    read = app.rpc('api.identity').finally(() => (hasReadEnded = true));
    await waitUntil(() => hasReadEnded || relay.counts.connections > previousCount);
  }
  await locker.query('SELECT pg_advisory_unlock(1)');
  assert.equal((await read).result, 'alice@test');
  await Promise.all(blockedCalls);
  relay.disconnect();
});
