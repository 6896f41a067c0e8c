// The revocation log, through which a gateway learns that a cached session has ended.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { WHOAMI_SQL } from '../../support/identity.mjs';
import {
  PG_BIN,
  makeTempDirectory,
  runCommand,
  runPgspindle,
  sleep,
  startApp,
  startRelay,
  waitUntil,
} from '../../support/index.mjs';
import { startStandby } from '../../support/scale-out.mjs';
import { REVOCATION_MS, getSessionId, signIn, withCookie } from '../../support/sessions.mjs';

const app = await startApp({
  postgres: { hba: ['local replication all trust'], config: { log_statement: 'all' } },
  sql: WHOAMI_SQL,
});

const getStatuses = (cookies, gateway = app) =>
  Promise.all(cookies.map(async (cookie) => (await gateway.rpc('api.whoami', {}, withCookie(cookie))).status));
const makeDeleteSql = (cookie) => `DELETE FROM pgarachne.sessions WHERE id = '${getSessionId(cookie)}'`;
const formatId = (id) => id.replaceAll('-', '');

/** Starts a call with `cookie`, and delays the reply that has its row. Returns a function that completes the call. */
async function startDelayedRead(relay, gateway, cookie) {
  const stateSql = 'SELECT encrypted_state FROM pgarachne.sessions WHERE id = $1';
  const state = await app.value(stateSql, [getSessionId(cookie)]);
  const { promise: intercepted, resolve } = Promise.withResolvers();
  relay.onServerData = (chunk, connection) => {
    if (!chunk.includes(state)) return;
    connection.blackhole();
    resolve(() => connection.end(chunk));
  };
  const delayedCall = getStatuses([cookie], gateway);
  const deliverRow = await intercepted;
  return () => {
    deliverRow();
    return delayedCall;
  };
}

/** Returns the next cursor, and the revoked ids or null. */
async function poll(cursor = '') {
  const [row] = await app.sql('SELECT * FROM pgarachne.poll_session_revocations($1)', [cursor]);
  return { cursor: row.next_cursor, ids: row.session_ids?.map(formatId) ?? null };
}

test('a revocation ends one cached session, and no other is read again', async () => {
  const cookies = [await signIn(app), await signIn(app), await signIn(app)];
  const logOffset = app.cluster.log.length;
  await app.sql(makeDeleteSql(cookies[0]));
  await sleep(REVOCATION_MS);
  assert.deepEqual(await getStatuses(cookies), [401, 200, 200]);
  await app.sql("SELECT 'end of log'");
  await waitUntil(() => app.cluster.log.includes('end of log'));
  assert.equal(app.cluster.log.slice(logOffset).match(/read_session\(\$1/g).length, 1);
});

test('a revocation that commits after a later one has been read still takes effect', async () => {
  const cookies = [await signIn(app), await signIn(app), await signIn(app)];
  const client = await app.connect();
  await client.query(`BEGIN; ${makeDeleteSql(cookies[0])}`);
  await app.sql(makeDeleteSql(cookies[1]));
  await sleep(REVOCATION_MS);
  assert.deepEqual(await getStatuses(cookies), [200, 401, 200]);
  await client.query('COMMIT');
  await client.end();
  await sleep(REVOCATION_MS);
  assert.deepEqual(await getStatuses(cookies), [401, 401, 200]);
});

for (const [cause, sql] of Object.entries({
  TRUNCATE: 'TRUNCATE pgarachne.sessions',
  'a DELETE of more sessions than one entry lists': `
    INSERT INTO pgarachne.sessions SELECT gen_random_uuid(), n, 'bob', 'bob', false, '', now(), 'infinity', 'infinity'
    FROM generate_series(1, 1001) AS n;
    DELETE FROM pgarachne.sessions`,
  'a DELETE with session_replication_role = replica':
    'BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM pgarachne.sessions; COMMIT',
  'a DELETE while its trigger was disabled': `
    ALTER TABLE pgarachne.sessions DISABLE TRIGGER log_deletion;
    DELETE FROM pgarachne.sessions;
    ALTER TABLE pgarachne.sessions ENABLE ALWAYS TRIGGER log_deletion`,
})) {
  test(`${cause} ends cached sessions within a second`, async () => {
    const cookie = await signIn(app);
    assert.deepEqual(await getStatuses([cookie]), [200]);
    await app.sql(sql);
    await sleep(REVOCATION_MS);
    assert.deepEqual(await getStatuses([cookie]), [401]);
  });
}

test('a poll lists each revocation once, and reports a cursor whose entries have been deleted', async () => {
  const cookies = [await signIn(app), await signIn(app)];
  const initial = await poll();
  await app.sql(makeDeleteSql(cookies[0]));
  const first = await poll(initial.cursor);
  assert.deepEqual([initial.ids, first.ids, (await poll(first.cursor)).ids], [null, [getSessionId(cookies[0])], []]);

  // Revisions are microseconds, so the next one is eleven minutes later.
  await app.sql('UPDATE pgarachne.session_revocation_state SET last_revision = last_revision + 660e6');
  await app.sql(makeDeleteSql(cookies[1]));
  assert.deepEqual((await poll(first.cursor)).ids, [getSessionId(cookies[1])]);
  assert.equal((await poll(initial.cursor)).ids, null);
  assert.equal(await app.value('SELECT count(*)::int FROM pgarachne.session_revocations'), 1);
});

test('a revocation that a poll reports while its session is being read is not lost', async () => {
  const relay = await startRelay(app.cluster.port);
  const gateway = await app.withSettings({ DB_HOST: '127.0.0.1', DB_PORT: relay.port });
  const [cookie, otherCookie] = [await signIn(app), await signIn(gateway)];
  const finishRead = await startDelayedRead(relay, gateway, cookie);
  await app.sql(makeDeleteSql(cookie));
  await sleep(REVOCATION_MS);
  assert.deepEqual(await getStatuses([otherCookie], gateway), [200]);
  await finishRead();
  assert.deepEqual(await getStatuses([cookie], gateway), [401]);
  await gateway.stop();
});

test('a sign-out while its session is being read takes effect at once', async () => {
  const relay = await startRelay(app.cluster.port);
  const gateway = await app.withSettings({ DB_HOST: '127.0.0.1', DB_PORT: relay.port });
  const cookie = await signIn(app);
  // Opens the connections in advance, so that no poll is due before the last call.
  const otherCookie = await signIn(gateway);
  await getStatuses(Array(4).fill(otherCookie), gateway);
  const finishRead = await startDelayedRead(relay, gateway, cookie);
  assert.equal((await gateway.request('session', { method: 'DELETE', ...withCookie(cookie) })).status, 204);
  await finishRead();
  assert.deepEqual(await getStatuses([cookie], gateway), [401]);
  await gateway.stop();
});

test('a revocation ends a cached session that has expired because it could not be renewed', async () => {
  const gateway = await app.withSettings();
  // Opens a connection in advance, so that the session is read before it expires.
  await gateway.rpc('api.whoami');
  const cookie = await signIn(app);
  const [id, client] = [getSessionId(cookie), await app.connect()];
  await client.query("UPDATE pgarachne.sessions SET expires_at = now() + '3 seconds' WHERE id = $1", [id]);
  await client.query(`BEGIN; SELECT FROM pgarachne.sessions WHERE id = '${id}' FOR UPDATE`);
  assert.deepEqual(await getStatuses([cookie], gateway), [200]);
  await waitUntil(() => app.value('SELECT expires_at < now() FROM pgarachne.sessions WHERE id = $1', [id]));
  await client.query('ROLLBACK');
  await client.end();
  await app.sql(makeDeleteSql(cookie));
  await sleep(REVOCATION_MS);
  assert.deepEqual(await getStatuses([cookie], gateway), [401]);
  await gateway.stop();
});

test('doctor reports a trigger that is missing or not enabled ALWAYS, and install repairs it', async () => {
  const env = { ...app.cluster.env('test'), JWT_SECRET: 'x'.repeat(32) };
  const getFindings = async () =>
    JSON.parse((await runPgspindle(['doctor', '--json'], { env })).stdout).findings.filter(
      ({ check }) => check === 'session_triggers',
    );
  const isLogComplete = async () => (await poll((await poll()).cursor)).ids !== null;
  await app.sql('DROP TRIGGER log_deletion ON pgarachne.sessions; ALTER TABLE pgarachne.sessions ENABLE TRIGGER USER');
  const fixes = (await getFindings()).map(({ fix }) => fix);
  assert.deepEqual(fixes, [
    'Run `pgspindle install test`.',
    'ALTER TABLE pgarachne.sessions ENABLE ALWAYS TRIGGER log_update;',
  ]);
  assert.equal(await isLogComplete(), false);
  await runPgspindle(['install'], { env, check: true });
  assert.deepEqual([await getFindings(), await isLogComplete()], [[], true]);
});

test('a restore over the database ends the cached sessions that the dump does not have', async () => {
  const [file, options] = [join(makeTempDirectory(), 'dump'), { env: app.cluster.env('test'), check: true }];
  const dumpedCookie = await signIn(app);
  await runCommand(join(PG_BIN, 'pg_dump'), ['-Fc', '-f', file], options);
  const cookies = [dumpedCookie, await signIn(app)];
  assert.deepEqual(await getStatuses(cookies), [200, 200]);
  await runCommand(join(PG_BIN, 'pg_restore'), ['--clean', '--single-transaction', '-d', 'test', file], options);
  await sleep(REVOCATION_MS);
  assert.deepEqual(await getStatuses(cookies), [200, 401]);
});

test('a failover ends the cached sessions that the new primary does not have', async () => {
  const replicatedCookie = await signIn(app);
  const standby = await startStandby(app.cluster);
  await standby.sql('SELECT pg_promote()');
  const failoverGateway = await app.withSettings({
    DB_HOST: '127.0.0.1,127.0.0.1',
    DB_PORT: `${app.cluster.port},${standby.port}`,
  });
  const cookies = [replicatedCookie, await signIn(failoverGateway)];
  assert.deepEqual(await getStatuses(cookies, failoverGateway), [200, 200]);
  await app.cluster.stop();
  await sleep(REVOCATION_MS);
  await waitUntil(async () => (await getStatuses([replicatedCookie], failoverGateway))[0] === 200);
  assert.deepEqual(await getStatuses(cookies, failoverGateway), [200, 401]);
});
