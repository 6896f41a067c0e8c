import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { App } from '../../support/app.mjs';
import { sendNotificationBurst, openEventStream, sendNotification, probeEventStream } from '../../support/events.mjs';
import { waitUntil, openRequest, sleep, startApp, startDatabase, startRelay } from '../../support/index.mjs';
import { WAIT_FOR_LOCK_SQL, holdAdvisoryLock } from '../../support/mcp.mjs';
import { startPlainProxy, startPooler } from '../../support/scale-out.mjs';

const sql = "SELECT pgarachne.grant_channel('*', 'alice')";
const database = await startDatabase({ sql });

async function assertDeliversEvent(app, options) {
  const stream = await openEventStream(app, 'orders', options);
  await sendNotification(database, 'orders', 'delivered');
  assert.deepEqual(await stream.waitForPayloads(1), ['delivered']);
  return stream;
}

test('terminating the LISTEN connection closes its streams, and a resumed stream reports a gap', async () => {
  const app = await database.withSettings();
  const stream = await assertDeliversEvent(app);
  await app.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");
  assert.equal(await stream.waitForClose(), 'listener_lost');
  assert.equal(await app.gateway.getMetric('sse_listen_errors_total', { event: 'disconnected' }), 1);
  assert.ok((await assertDeliversEvent(app, { lastEventId: stream.lastId })).hasGap);
  assert.equal(await app.gateway.getMetric('sse_channels'), 1);
  await app.stop();
});

test('a LISTEN connection that drops all packets is detected, and its streams close', async () => {
  const relay = await startRelay(database.cluster.port);
  const app = await database.withSettings({ DB_LISTEN_PORT: relay.port, SSE_HEARTBEAT: '1s' });
  const stream = await assertDeliversEvent(app);
  assert.equal(relay.counts.connections, 1);
  const frameCount = stream.frames.length;
  relay.blackhole();
  assert.equal(await stream.waitForClose(), 'listener_lost');
  const heartbeatCount = stream.frames.length - frameCount - 1;
  assert.ok(heartbeatCount <= 3, `${heartbeatCount} heartbeats passed`);
  await app.gateway.waitForLog(/Timed out waiting for a response/);
  assert.ok((await assertDeliversEvent(app, { lastEventId: stream.lastId })).hasGap);
  await app.stop();
});

test('streams get 503 until the LISTEN connection can be established', async () => {
  const relay = await startRelay(database.cluster.port);
  const app = await database.withSettings({ DB_LISTEN_PORT: relay.port });
  relay.mode = 'refuse';
  assert.equal((await probeEventStream(app, 'orders')).status, 503);
  relay.mode = 'pass';
  await waitUntil(() => assertDeliversEvent(app), { retryOn: { status: 503 } });
  await app.stop();
});

test('a stream stays open if its authorization checks fail for under three heartbeats, and then closes', async () => {
  const relay = await startRelay(database.cluster.port);
  const app = await database.withSettings({
    DB_PORT: relay.port,
    DB_LISTEN_PORT: database.cluster.port,
    SSE_HEARTBEAT: '2s',
    WORKERS: 1,
  });
  const stream = await assertDeliversEvent(app, { auth: await app.apiToken() });
  const refuseConnections = () => {
    relay.mode = 'refuse';
    relay.disconnect();
  };
  refuseConnections();
  const frameCount = stream.frames.length;
  // Two pings span at least two failed polls, and less than the grace period of three heartbeats.
  await stream.waitUntil(() => stream.frames.length >= frameCount + 2);
  await sleep(300);
  relay.mode = 'pass';
  await stream.waitUntil(() => stream.frames.length >= frameCount + 5);
  await sendNotification(database, 'orders', 'after the outage');
  assert.equal((await stream.waitForPayloads(2))[1], 'after the outage');

  refuseConnections();
  assert.equal(await stream.waitForClose(), 'authorization_unavailable');
  await app.stop();
});

test('with every pooled connection blocked, a stream stays open and still closes when its grant is revoked', async () => {
  await database.sql(`
    CREATE FUNCTION api.wait_for_lock(jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN ${WAIT_FOR_LOCK_SQL} END $$;
    SELECT pgarachne.grant_channel('orders', 'bob')`);
  const app = await database.withSettings({ DB_MAX_OPEN_CONNS: 1, DB_POOL_TIMEOUT: '1s', SSE_HEARTBEAT: '2s' });
  // Opens the only connection and loads the function's plan, which together can exceed DB_POOL_TIMEOUT.
  await waitUntil(async () => (await app.rpc('api.wait_for_lock')).status === 200);
  const stream = await assertDeliversEvent(app, { auth: app.jwt('bob') });
  const lock = await holdAdvisoryLock(app);
  const reply = app.rpc('api.wait_for_lock');
  await lock.waitUntilBlocked();
  const frameCount = stream.frames.length;
  await stream.waitUntil(() => stream.frames.length >= frameCount + 2);
  await sleep(500);
  assert.equal(stream.isClosed, false);
  await app.sql("SELECT pgarachne.revoke_channel('orders', 'bob')");
  await lock.release();
  assert.equal((await reply).status, 200);
  assert.equal(await stream.waitForClose(), 'access_withdrawn');
  await app.stop();
});

test('a stream beyond the limit on LISTEN connections gets a 503 that names it, until a database has no readers', async () => {
  await database.cluster.createDatabase('second');
  await database.cluster.install('second');
  await database.cluster.sql(sql, [], { database: 'second' });
  const app = await database.withSettings({ DB_MAX_TOTAL_CONNS: 3 });
  const second = new App({ cluster: app.cluster, database: 'second' }, app.settings, app.gateway);
  const stream = await assertDeliversEvent(app);
  const { status, error } = await probeEventStream(second, 'orders');
  assert.equal(status, 503);
  assert.match(error, /LISTEN connection, and the limit is 1, half of DB_MAX_TOTAL_CONNS=3/);

  stream.close();
  await waitUntil(async () => (await app.gateway.getMetric('sse_clients')) === 0);
  const secondStream = await openEventStream(second, 'orders');
  await sendNotification(second, 'orders', 'second');
  assert.deepEqual(await secondStream.waitForPayloads(1), ['second']);
  await app.stop();
});

test('a reader with a backlog of 64 MiB is dropped before SSE_SEND_TIMEOUT', async () => {
  const app = await database.withSettings({ SSE_SEND_TIMEOUT: '10m', SSE_IDLE_TIMEOUT: '10m' });
  const [stalled, marker] = [await openEventStream(app, 'flood'), await openEventStream(app, 'orders')];
  stalled.body.pause();
  await sendNotificationBurst(app, 'flood', 11_000, 7900);
  await sendNotification(app, 'orders', 'all sent');
  await marker.waitForPayloads(1);
  stalled.body.resume();
  assert.equal(await stalled.waitForClose(), 'backlog_full');
  const sequenceNumbers = stalled.payloads.map(({ n }) => n);
  assert.ok(sequenceNumbers.length > 0, 'no event arrived before the stream was closed');
  assert.deepEqual(
    sequenceNumbers,
    sequenceNumbers.map((_, index) => index + 1),
  );
  const resumed = await openEventStream(app, 'flood', { lastEventId: stalled.lastId });
  await resumed.waitUntil(() => resumed.hasGap);
  await app.stop();
});

test('behind PgBouncer in transaction mode a stream gets 503, unless DB_LISTEN_PORT bypasses it', async () => {
  const pooled = await database.withSettings({ DB_PORT: await startPooler(database.cluster, 20) });
  const { status, error } = await probeEventStream(pooled, 'orders');
  assert.equal(status, 503);
  assert.match(error, /DB_LISTEN_HOST/);
  await assertDeliversEvent(await pooled.withSettings({ DB_LISTEN_PORT: database.cluster.port }));
});

test('behind PgBouncer in session mode events arrive', async () => {
  await assertDeliversEvent(
    await database.withSettings({ DB_PORT: await startPooler(database.cluster, 20, [], 'session') }),
  );
});

test("events are not delayed by nginx's default buffering", async () => {
  const app = await database.withSettings();
  const url = `http://127.0.0.1:${await startPlainProxy(app.port)}`;
  await assertDeliversEvent(
    { open: (path, options) => openRequest(`${url}${app.path}/${path}`, options) },
    { auth: app.jwt(), version: 1 },
  );
});

test('when the server becomes a standby, streams close and new ones get 503 with the cause', async () => {
  const app = await startApp({ sql });
  const stream = await openEventStream(app, 'orders');
  writeFileSync(join(app.cluster.data, 'standby.signal'), '', { mode: 0o644 });
  await app.cluster.restart();
  assert.equal(await stream.waitForClose(), 'listener_lost');
  const { status, error } = await probeEventStream(app, 'orders');
  assert.equal(status, 503);
  assert.match(error, /standby.*DB_LISTEN_HOST/);
});

test('a LATIN1 database delivers UTF-8, and an unencodable channel name does not affect other streams', async () => {
  const app = await startApp({ sql, postgres: { encoding: 'LATIN1' } });
  const stream = await openEventStream(app, 'café');
  assert.equal((await probeEventStream(app, '日本')).status, 400);
  await app.sql("SELECT pg_notify('caf' || chr(233), chr(252))");
  assert.deepEqual(await stream.waitForPayloads(1), ['ü']);
});
