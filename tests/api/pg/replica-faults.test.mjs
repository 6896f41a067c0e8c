// A replica that fails in any way costs no failed call and no stale read.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { findFreePort, runPgspindle, startRelay, waitUntil } from '../../support/index.mjs';
import {
  getReadAfterOptions,
  setServerSetting,
  startReplicatedDatabase,
  startWithReplicas,
  waitForReadOn,
  withPausedReplay,
} from '../../support/replicas.mjs';

const {
  database,
  primary,
  standbys: [standby, sibling],
} = await startReplicatedDatabase({
  sql: `
    CREATE TABLE documents AS SELECT 1 AS id;
    GRANT SELECT ON documents TO alice;
    -- Holds a lock on the table, and on a standby keeps running.
    CREATE FUNCTION api.slow_on_standby(jsonb) RETURNS int LANGUAGE sql STABLE
      AS 'SELECT inet_server_port() FROM public.documents, pg_sleep(CASE WHEN pg_is_in_recovery() THEN 100 ELSE 0 END)'`,
});
const settings = { CALL_TIMEOUT: '120s' };
const app = await startWithReplicas(database, [standby], settings);

const waitForReason = (gatewayApp, reason) =>
  waitUntil(async () => {
    const { status, text } = await gatewayApp.rpc('api.get_counter');
    if (status !== 200) throw new Error(text);
    return gatewayApp.gateway.logs.some((line) => reason.test(line.reason));
  });

/** Returns `{reply}`, where `reply` is the promise of a call that is running on `standby`. */
async function startSlowRead(gatewayApp) {
  const countSleeping = async () =>
    (await standby.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length;
  const previousCount = await countSleeping();
  for (;;) {
    await waitForReadOn(gatewayApp, standby);
    let isFinished = false;
    const reply = gatewayApp.rpc('api.slow_on_standby').finally(() => (isFinished = true));
    await waitUntil(async () => isFinished || (await countSleeping()) > previousCount);
    if (!isFinished) return { reply };
  }
}

async function findReplicaProblems(...servers) {
  const env = {
    ...primary.gatewaySettings,
    DB_READ_HOSTS: servers.map(({ port }) => `127.0.0.1:${port}`).join(),
  };
  const { stdout } = await runPgspindle(['doctor', 'test', '--json'], { env });
  const findings = JSON.parse(stdout).findings.filter(({ check }) => check === 'read_replica');
  return findings.map(({ problem }) => problem.replace(/^.*:\d+: /, ''));
}

test('a read that recovery cancels is answered by the primary', async () => {
  await setServerSetting(standby, 'max_standby_streaming_delay', 0);
  const { reply } = await startSlowRead(app);
  await database.sql('BEGIN; LOCK documents; INSERT INTO documents SELECT 2 WHERE false; COMMIT');
  assert.equal((await reply).result, primary.port);
  assert.match(standby.log, /conflict with recovery/);
  await setServerSetting(standby, 'max_standby_streaming_delay', '30s');
});

test('a replica that stops replaying loses its reads, running ones too, until it has caught up', async () => {
  const { reply } = await startSlowRead(app);
  await withPausedReplay(standby, [], async () => {
    await database.sql("INSERT INTO counters VALUES ('external', 1)");
    assert.equal((await reply).result, primary.port);
    assert.deepEqual((await app.rpc('api.get_counter', { name: 'external' })).result, { value: 1, port: primary.port });
    // The gauges change at the next poll of the replica.
    await waitUntil(async () => (await app.gateway.getMetric('replica_lag_seconds')) > 0.9);
    await waitUntil(async () => (await app.gateway.getMetric('replica_usable')) === 0);
    const problems = await findReplicaProblems(standby, { port: await findFreePort() });
    assert.deepEqual(problems, ['it lags by more than 900ms.', 'its WAL position cannot be read.']);
  });
  await waitForReadOn(app, standby);
  await waitUntil(async () => (await findReplicaProblems(standby)).length === 0);
});

test('a replica that crashes fails no call, leaves /ready alone, and is used again after its restart', async () => {
  const { reply } = await startSlowRead(app);
  await standby.stop('immediate');
  assert.equal((await reply).result, primary.port);
  assert.equal((await app.rpc('api.get_counter')).result.port, primary.port);
  assert.equal((await app.request('/ready')).status, 200);
  await standby.start();
  await waitForReadOn(app, standby);
});

test('a replica that hangs fails no call', async () => {
  const relay = await startRelay(standby.port);
  const relayedApp = await startWithReplicas(database, [relay], settings);
  const { reply } = await startSlowRead(relayedApp);
  relay.mode = 'blackhole';
  relay.blackhole();
  const replies = await Promise.all(Array.from({ length: 8 }, () => relayedApp.rpc('api.get_counter')));
  assert.deepEqual(new Set(replies.map(({ result }) => result.port)), new Set([primary.port]));
  assert.equal((await reply).result, primary.port);
  await waitForReason(relayedApp, /does not answer/);
  relay.mode = 'pass';
  relay.disconnect();
  await waitForReadOn(relayedApp, standby);
});

test('a standby of another cluster gets no reads', async () => {
  const [unrelatedStandby] = (await startReplicatedDatabase({ standbyCount: 1, encoding: 'LATIN1' })).standbys;
  const misconfiguredApp = await startWithReplicas(database, [unrelatedStandby]);
  await waitForReason(misconfiguredApp, /another cluster/);
  assert.equal(await misconfiguredApp.gateway.getMetric('replica_reads_total'), 0);
});

test('a standby gets no reads while the owner of get_wal_status cannot see its timeline', async () => {
  await database.sql('CREATE ROLE installer; ALTER FUNCTION pgarachne.get_wal_status OWNER TO installer');
  await database.sql('GRANT USAGE ON SCHEMA pgarachne TO installer');
  const newApp = await startWithReplicas(database, [standby]);
  await waitForReason(newApp, /pg_read_all_stats/);
  assert.equal((await newApp.rpc('api.get_counter')).result.port, primary.port);
  await database.sql('GRANT pg_read_all_stats TO installer');
  await waitForReadOn(newApp, standby);
});

test('a promoted replica gets no reads, nor does a standby that stays on the old timeline', async () => {
  const siblingApp = await startWithReplicas(database, [sibling]);
  await waitForReadOn(siblingApp, sibling);
  await sibling.sql('SELECT pg_promote()');
  // Its WAL position is now ahead of the primary's.
  await sibling.sql('SELECT pg_switch_wal(); CHECKPOINT');
  const reply = await app.rpc('api.increment', { name: 'promoted' });
  const { result } = await siblingApp.rpc('api.get_counter', { name: 'promoted' }, getReadAfterOptions(reply));
  assert.deepEqual(result, { value: 1, port: primary.port });
  await waitForReason(siblingApp, /not a standby/);

  const failedOverApp = await startWithReplicas(database, [standby], { DB_PORT: sibling.port });
  await waitForReason(failedOverApp, /another timeline/);
  assert.equal(await failedOverApp.gateway.getMetric('replica_reads_total'), 0);
});

test('a standby that follows a promoted sibling serves no stale read, and is used for the new primary', async () => {
  const {
    database: splitDatabase,
    primary: oldPrimary,
    standbys: [follower, promoted],
  } = await startReplicatedDatabase();
  // Without a restartpoint or a buffer write, the control file keeps the old timeline.
  await setServerSetting(follower, 'bgwriter_lru_maxpages', 0);
  await setServerSetting(
    follower,
    'primary_conninfo',
    `host=${promoted.socketDir} port=${promoted.port} user=postgres`,
  );
  await waitUntil(async () => (await promoted.sql('SELECT FROM pg_stat_replication')).length);
  const oldApp = await startWithReplicas(splitDatabase, [follower]);
  await waitForReadOn(oldApp, follower);
  await promoted.sql('SELECT pg_promote()');
  const reply = await oldApp.rpc('api.increment', { name: 'split' });
  const [{ lsn }] = await promoted.sql('SELECT pg_switch_wal() AS lsn');
  await waitUntil(async () => (await follower.sql('SELECT WHERE pg_last_wal_replay_lsn() >= $1', [lsn])).length);
  const { result } = await oldApp.rpc('api.get_counter', { name: 'split' }, getReadAfterOptions(reply));
  assert.deepEqual(result, { value: 1, port: oldPrimary.port });
  await waitForReason(oldApp, /another timeline/);
  await waitForReadOn(await startWithReplicas(splitDatabase, [follower], { DB_PORT: promoted.port }), follower);
});
