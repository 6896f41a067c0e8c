// Durable events across retention, crashes, restores and failovers.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { openDurableStream, publishEvent, publishEventBurst } from '../../support/events.mjs';
import { PG_BIN, makeTempDirectory, runCommand, runPgspindle, startDatabase, waitUntil } from '../../support/index.mjs';
import { startStandby } from '../../support/scale-out.mjs';

const SETUP_SQL = `
  SELECT pgarachne.grant_channel('*', 'alice');
  CREATE FUNCTION api.publish(p jsonb) RETURNS void LANGUAGE sql BEGIN ATOMIC SELECT pgarachne.publish_event('a', p); END`;
const database = await startDatabase({ sql: SETUP_SQL, postgres: { hba: ['local replication all trust'] } });

async function startGateway(t, settings, source = database) {
  const app = await source.withSettings(settings);
  t.after(() => app.stop());
  return app;
}

/** Retries while the gateway still answers 503. */
const reopenStream = (app, lastEventId) =>
  waitUntil(() => openDurableStream(app, 'a', { lastEventId }), { retryOn: { status: 503 } });

const countStoredEvents = () =>
  database.value(`SELECT (SELECT count(*) FROM pgarachne.event_outbox)::int
                         + (SELECT count(channel) FROM pgarachne.event_log)::int`);

test('without any reader, expired events are removed and their disk space is freed', async (t) => {
  const app = await startGateway(t, { EVENT_RETENTION: '1s' });
  await publishEventBurst(app, 'a', 5000, 200);
  assert.equal((await app.rpc('api.publish', {})).status, 200);
  await waitUntil(async () => (await countStoredEvents()) === 0, { interval: 200 });
  const logBytes = await app.value(
    "SELECT sum(pg_total_relation_size(relid))::int FROM pg_partition_tree('pgarachne.event_log')",
  );
  assert.ok(logBytes < 200_000, `The log has ${logBytes} bytes`);
});

test('an id past EVENT_RETENTION gets a gap and then new events, while a connected reader misses nothing', async (t) => {
  const app = await startGateway(t, { EVENT_RETENTION: '1s' });
  const connected = await openDurableStream(app, 'a');
  const firstId = connected.lastId;
  await publishEvent(app, 'a', 'expires');
  await waitUntil(async () => (await countStoredEvents()) === 0, { interval: 200 });
  const late = await openDurableStream(app, 'a', { lastEventId: firstId });
  assert.equal(late.frames[0].event, 'gap');
  await publishEvent(app, 'a', 'new');
  assert.deepEqual(await late.waitForPayloads(1), ['new']);
  assert.deepEqual(await connected.waitForPayloads(2), ['expires', 'new']);
  assert.equal(await app.gateway.getMetric('event_log_resumes_total', { result: 'gap' }), 1);
});

test('an expired event is not replayed, even before it is removed, and doctor reports an old outbox', async (t) => {
  const app = await startGateway(t);
  const stream = await openDurableStream(app, 'a');
  await app.stop();
  await publishEvent(database, 'a', 'old');
  for (const table of ['event_outbox', 'event_log'])
    await database.sql(`UPDATE pgarachne.${table} SET published_at = published_at - interval '25 hours'`);
  const getBacklogFindings = async () => {
    const { stdout } = await runPgspindle(['doctor', '--json'], { env: database.cluster.env('test') });
    return JSON.parse(stdout).findings.filter(({ check }) => check === 'event_backlog');
  };
  const findings = await getBacklogFindings();
  assert.equal(findings.length, 1);
  assert.ok((await reopenStream(await startGateway(t), stream.lastId)).hasGap);
  await database.sql(findings[0].fix);
  assert.deepEqual(await getBacklogFindings(), []);
});

test('an id resumes after the gateway is killed and PostgreSQL crashes', async (t) => {
  const first = await database.withSettings();
  const stream = await openDurableStream(first, 'a');
  await publishEvent(first, 'a', 1);
  await stream.waitForPayloads(1);
  await first.gateway.stop('SIGKILL');
  await publishEvent(database, 'a', 2);
  await database.cluster.restart('immediate');
  await publishEvent(database, 'a', 3);
  const resumed = await reopenStream(await startGateway(t), stream.lastId);
  assert.deepEqual(await resumed.waitForPayloads(2), [2, 3]);
  assert.equal(resumed.hasGap, false);
});

test('after a restore, a dumped id resumes, and a later id gets a gap although the log has grown past it', async (t) => {
  const app = await startGateway(t);
  const opened = await openDurableStream(app, 'a');
  await app.stop();
  // The dumped outbox gets a transaction ID that the other cluster has not reached.
  await database.sql('DO $$ BEGIN FOR i IN 1..2000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$');
  await publishEvent(database, 'a', 'in the dumped outbox');
  const file = join(makeTempDirectory(), 'dump');
  await runCommand(join(PG_BIN, 'pg_dump'), ['-Fc', '-f', file], { env: database.cluster.env('test'), check: true });
  const stream = await reopenStream(await startGateway(t), opened.lastId);
  await publishEvent(database, 'a', 'lost');
  await stream.waitForPayloads(2);

  const target = await startDatabase();
  const restoreArgs = ['--clean', '--if-exists', '-d', 'test', file];
  await runCommand(join(PG_BIN, 'pg_restore'), restoreArgs, { env: target.cluster.env('test'), check: true });
  const restored = await startGateway(t, {}, target);
  const resumed = await reopenStream(restored, opened.lastId);
  assert.deepEqual(await resumed.waitForPayloads(1), ['in the dumped outbox']);
  await publishEventBurst(target, 'a', 10);
  await resumed.waitForPayloads(11);
  assert.ok((await reopenStream(restored, stream.lastId)).hasGap);
});

test('a failover that loses events closes the stream, whose reconnect gets a gap; an earlier id resumes', async (t) => {
  const standby = await startStandby(database.cluster);
  const app = await startGateway(t, {
    DB_HOST: `${standby.host},${standby.host}`,
    DB_PORT: `${database.cluster.port},${standby.port}`,
  });
  const stream = await openDurableStream(app, 'a');
  const replicatedId = stream.lastId;
  const lsn = await database.value('SELECT pg_current_wal_lsn()');
  await waitUntil(async () => (await standby.sql('SELECT WHERE pg_last_wal_replay_lsn() >= $1', [lsn])).length);
  await standby.sql('SELECT pg_promote()');
  await publishEvent(database, 'a', 'lost');
  await stream.waitForPayloads(1);
  await standby.sql("SELECT pgarachne.publish_event('a', to_jsonb(n)) FROM generate_series(1, 3) n", [], {
    database: 'test',
  });
  await database.cluster.stop('immediate');
  assert.equal(await stream.waitForClose(), 'listener_lost');
  assert.deepEqual(stream.payloads, ['lost']);
  assert.ok((await reopenStream(app, stream.lastId)).hasGap);
  assert.deepEqual(await (await reopenStream(app, replicatedId)).waitForPayloads(3), [1, 2, 3]);
});
