import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import {
  openDurableStream,
  openEventStream,
  publishEvent,
  publishEventBurst,
  sendNotification,
} from '../../support/events.mjs';
import { sleep, startApp, startRelay, waitUntil } from '../../support/index.mjs';
import { IS_SANITIZED } from '../../support/memory-limit.mjs';
import { startPooler } from '../../support/scale-out.mjs';

const app = await startApp({
  sql: `SELECT pgarachne.grant_channel('*', 'alice');
        CREATE FUNCTION api.publish(p jsonb) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
          PERFORM pgarachne.publish_event(p ->> 'channel', p -> 'data');
          IF p ? 'fail' THEN RAISE 'Rejected' USING ERRCODE = 'PT400'; END IF;
        END $$`,
  settings: { WORKERS: 2 },
});
const other = await app.withSettings({ JWT_SECRET: 'another secret of at least 32 bytes', SSE_HEARTBEAT: '200ms' });
const makeRange = (count) => Array.from({ length: count }, (_, index) => index + 1);
const ADVANCE_SQL = 'pgarachne.advance_event_log(NULL, NULL, false)';
const PUBLISH_SQL = 'SELECT pgarachne.publish_event($1, $2)';

/** Opens a stream that closes with the test. */
async function openStream(t, gateway, channels, options) {
  const stream = await openDurableStream(gateway, channels, options);
  t.after(() => stream.close());
  return stream;
}

async function getCurrentId(gateway = app) {
  const stream = await openDurableStream(gateway, 'any');
  stream.close();
  return stream.lastId;
}

test('a committed event is sent in the frames of a NOTIFY stream, and a rolled-back one is not', async (t) => {
  await publishEvent(app, 'orders', 'before the stream');
  const stream = await openStream(t, app, 'orders');
  assert.match(stream.frames[0].text, /^: connected\nid: \S+$/);
  assert.equal((await app.rpc('api.publish', { channel: 'orders', data: 1, fail: true })).status, 400);
  assert.equal((await app.rpc('api.publish', { channel: 'orders', data: { id: 123 } })).status, 200);
  await stream.waitForPayloads(1);
  assert.match(stream.frames[1].text, /^id: \S+\ndata: \{"channel":"orders","data":\{"id":123\}\}$/);
});

test('a payload is any JSON value of up to 1 MiB, and equal events are not merged', async (t) => {
  const stream = await openStream(t, app, '"a,""ü"""');
  const payloads = [[1, 'a  b'], 'one\n\ndata: 🐎', 4.5, null, 'x'.repeat(2 ** 20 - 2)];
  for (const payload of payloads) await publishEvent(app, 'a,"ü"', payload);
  await app.sql(`SELECT pgarachne.publish_event('a,"ü"', p) FROM unnest('{NULL,9007199254740993,7,7}'::jsonb[]) p`);
  assert.deepEqual((await stream.waitForPayloads(9)).toSpliced(6, 1), [...payloads, null, 7, 7]);
  assert.match(stream.frames[7].data, /"data":9007199254740993\}$/);
  await assert.rejects(publishEvent(app, 'a', 'x'.repeat(2 ** 20 - 1)), { code: '54000' });
  for (const channel of ['', null, 'x'.repeat(64), 'pgarachne_mcp_lists'])
    await assert.rejects(publishEvent(app, channel, 1), { code: '22023' });
});

test('durable streams and NOTIFY streams are separate, and do not accept each other’s ids', async (t) => {
  const [durable, plain] = [await openStream(t, app, 'both'), await openEventStream(app, 'both')];
  t.after(() => plain.close());
  for (const index of [1, 2]) {
    await sendNotification(app, 'both', `notified ${index}`);
    await publishEvent(app, 'both', `published ${index}`);
  }
  assert.deepEqual(await durable.waitForPayloads(2), ['published 1', 'published 2']);
  assert.deepEqual(await plain.waitForPayloads(2), ['notified 1', 'notified 2']);
  for (const lastEventId of [plain.lastId, 'malformed'])
    assert.ok((await openStream(t, app, 'both', { lastEventId })).hasGap);
  await assert.rejects(openEventStream(app, 'both', { query: '&durable=yes' }), /400.*durable must be true or false/);
});

test('an open transaction delays only its own events, and every gateway sends one order and the same ids', async (t) => {
  const streams = [await openStream(t, app, 'a,b'), await openStream(t, other, 'b,a')];
  const client = await app.connect();
  await client.query('BEGIN');
  await client.query(PUBLISH_SQL, ['a', '"long 1"']);
  await client.query("SAVEPOINT s; SELECT pgarachne.publish_event('a', '0'); ROLLBACK TO s");
  await publishEvent(app, 'b', 'short');
  for (const stream of streams) assert.deepEqual(await stream.waitForPayloads(1), ['short']);
  await client.query(PUBLISH_SQL, ['b', '"long 2"']);
  await client.query('COMMIT');
  for (const stream of streams) assert.deepEqual(await stream.waitForPayloads(3), ['short', 'long 1', 'long 2']);
  const [first, second] = streams.map(({ frames }) => frames.filter(({ data }) => data).map(({ id }) => id));
  assert.deepEqual(first, second);
});

test('every id resumes on another gateway, and pings do not reveal whether the log has advanced', async (t) => {
  const stream = await openStream(t, other, 'resume');
  await stream.waitUntil(() => stream.frames.length >= 3);
  assert.equal(new Set(stream.frames.map(({ id }) => id)).size, stream.frames.length);
  const pingId = stream.lastId;
  await publishEventBurst(app, 'resume', 3);
  await stream.waitForPayloads(3);
  const eventIds = stream.frames.filter(({ data }) => data).map(({ id }) => id);
  const resumed = [];
  for (const lastEventId of [pingId, ...eventIds]) resumed.push(await openStream(t, app, 'resume', { lastEventId }));
  await publishEvent(app, 'resume', { n: 4 });
  for (const [index, { waitForPayloads }] of resumed.entries()) {
    const numbers = (await waitForPayloads(4 - index)).map(({ n }) => n);
    assert.deepEqual(numbers, makeRange(4).slice(index));
  }
  assert.ok((await app.gateway.getMetric('event_log_resumes_total', { result: 'resumed' })) >= 4);
});

test('a reader that is many pages behind gets only its channels, and then the new events', async (t) => {
  const lastEventId = await getCurrentId();
  await app.sql(`SELECT count(pgarachne.publish_event('page_' || n % 3, to_jsonb(n))) FROM generate_series(1, 9000) n`);
  const stream = await openStream(t, app, 'page_0,page_1', { lastEventId });
  await publishEvent(app, 'page_1', 9001);
  const expected = makeRange(9001).filter((n) => n % 3 !== 2);
  assert.deepEqual(await stream.waitForPayloads(expected.length), expected);
});

test('a page of a replay has at most 2,000 events, and 256 KiB plus one event', async () => {
  const advanceLog = async () => Object.values((await app.sql(`SELECT log_position, batch_id FROM ${ADVANCE_SQL}`))[0]);
  const start = await advanceLog();
  await publishEventBurst(app, 'small_events', 2500);
  await publishEventBurst(app, 'large_events', 10, 100_000);
  const range = [...start, ...(await advanceLog())];
  const countPageEvents = (channels) =>
    app.value('SELECT count(channel)::int FROM pgarachne.read_events($1, $2, $3, $4, $5, NULL)', [...range, channels]);
  assert.deepEqual(
    await Promise.all(['null', '["small_events"]', '["large_events"]'].map(countPageEvents)),
    [2000, 2000, 3],
  );
});

test('a move returns its events only to a reader at the end of the log, and only if they fit in a page', async (t) => {
  const client = await app.connect();
  t.after(() => client.end());
  for (const [eventCount, paddingBytes, batchIdOffset, expectedCount] of [
    [3, 0, 0, 3],
    [3, 0, 1, 0],
    [2001, 0, 0, 0],
    [3, 100_000, 0, 0],
    [0, 0, 0, 0],
  ]) {
    // The lock keeps the gateways from moving the events first.
    await client.query('BEGIN; SELECT pgarachne.lock_event_log()');
    const [head] = (await client.query(`SELECT * FROM ${ADVANCE_SQL}`)).rows;
    await publishEventBurst(app, 'moved_page', eventCount, paddingBytes);
    const { rows } = await client.query('SELECT * FROM pgarachne.advance_event_log($1, $2, true)', [
      head.log_position,
      Number(head.batch_id) + batchIdOffset,
    ]);
    await client.query('COMMIT');
    assert.deepEqual(
      rows.filter(({ channel }) => channel).map(({ payload }) => JSON.parse(payload).n),
      makeRange(expectedCount),
    );
    assert.equal(rows.at(-1).log_position - head.log_position, eventCount);
  }
});

test('a stalled reader that falls behind the gateway’s memory continues from the log', async (t) => {
  const gateway = await app.withSettings({ SSE_SEND_TIMEOUT: '60s' });
  t.after(() => gateway.stop());
  const stream = await openStream(t, gateway, 'large');
  stream.body.pause();
  await publishEventBurst(app, 'large', 250, 100_000);
  // A new stream opens once the gateway has read those events.
  await getCurrentId(gateway);
  stream.body.resume();
  await stream.waitForPayloads(250);
  assert.deepEqual(
    stream.payloads.map(({ n }) => n),
    makeRange(250),
  );
});

test('a reader that is 64 MB behind catches up in bounded memory, even if it stalls', async (t) => {
  const [eventCount, maxBytes] = [640, 24_000_000];
  const lastEventId = await getCurrentId();
  await publishEventBurst(app, 'far_behind', eventCount, 100_000);
  await getCurrentId();
  const relay = await startRelay(app.cluster.port);
  const gateway = await app.withSettings({ DB_PORT: relay.port, SSE_SEND_TIMEOUT: '60s' });
  t.after(() => gateway.stop());
  await getCurrentId(gateway);
  const getPeakBytes = () =>
    /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${gateway.gateway.pid}/status`, 'utf8'))[1] * 1024;
  const initialPeakBytes = getPeakBytes();
  let pageCount = 0;
  relay.onClientData = (chunk) => (pageCount += chunk.includes('read_events') ? 1 : 0);

  const stream = await openStream(t, gateway, 'far_behind', { lastEventId });
  stream.body.pause();
  await waitUntil(async () => {
    const previousCount = pageCount;
    await sleep(500);
    return pageCount === previousCount;
  });
  // Most of these bytes are in the socket buffers.
  assert.ok(relay.counts.bytesToClient < maxBytes, `The gateway has read ${relay.counts.bytesToClient} bytes`);
  stream.body.resume();
  assert.deepEqual(
    (await stream.waitForPayloads(eventCount)).map(({ n }) => n),
    makeRange(eventCount),
  );
  const addedBytes = getPeakBytes() - initialPeakBytes;
  assert.ok(IS_SANITIZED || addedBytes < maxBytes, `The peak grew by ${addedBytes} bytes`);
});

test('a replay needs the channel grant, and a revoked grant closes the stream', async (t) => {
  const auth = other.jwt('bob');
  await app.sql("SELECT pgarachne.grant_channel('secret', 'bob')");
  const stream = await openStream(t, other, 'secret', { auth });
  await app.sql("SELECT pgarachne.revoke_channel('secret', 'bob')");
  assert.equal(await stream.waitForClose(), 'access_withdrawn');
  await assert.rejects(openDurableStream(other, 'secret', { auth, lastEventId: stream.lastId }), { status: 403 });
});

test('a caller can neither read the log nor stream its change records', async (t) => {
  const tables = await app.sql(
    "SELECT oid::regclass::text AS name FROM pg_class WHERE relname LIKE 'event\\_%' AND relkind IN ('r', 'p')",
  );
  assert.ok(tables.length >= 7);
  const statements = [
    ...tables.flatMap(({ name }) => [`TABLE ${name}`, `INSERT INTO ${name} DEFAULT VALUES`]),
    "SELECT pgarachne.read_events(1, 1, 1, 1, 'null', NULL)",
    "SELECT pgarachne.expire_events('1s')",
    'SELECT pgarachne.open_event_log()',
    `SELECT ${ADVANCE_SQL}`,
  ];
  for (const sql of statements) await assert.rejects(app.sql(sql, [], { user: 'alice' }), { code: '42501' }, sql);
  await assert.rejects(openDurableStream(app, '""'), { status: 400 });
  const stream = await openStream(t, app, 'visible');
  await app.sql("INSERT INTO pgarachne.event_outbox (channel, payload) VALUES ('', 'a change record')");
  await publishEvent(app, 'visible', 1);
  assert.deepEqual(await stream.waitForPayloads(1), [1]);
});

test('publish_event uses no object from the search_path of its caller', async (t) => {
  // Shadows every built-in function, operator, type and collation whose name occurs in the function or its helper.
  await app.sql(`
    CREATE SCHEMA shadow;
    GRANT USAGE ON SCHEMA shadow TO alice;
    DO $$ DECLARE
      source text := (SELECT lower(prosrc || pg_get_function_sqlbody('pgarachne.count_utf8_bytes'::regproc))
                      FROM pg_proc WHERE oid = 'pgarachne.publish_event'::regproc);
      create_function text := $f$CREATE OR REPLACE FUNCTION shadow.%I(%s) RETURNS %s LANGUAGE plpgsql
                                 AS 'BEGIN RAISE ''A shadow function was called''; END';$f$;
      statement text;
    BEGIN
      FOR statement IN
        SELECT format(create_function, proname, pg_get_function_identity_arguments(oid), prorettype::regtype)
        FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND strpos(source, proname || '(') > 0
          AND '"any"'::regtype <> ALL (proargtypes)
        UNION ALL
        SELECT format(create_function, 'format', 'text, integer', 'text')
        UNION ALL
        SELECT format(create_function, 'operator_' || oid, operands, oprresult::regtype)
          || format('CREATE OPERATOR shadow.%s (FUNCTION = shadow.operator_%s, LEFTARG = %s, RIGHTARG = %3$s)',
                    oprname, oid, oprleft::regtype)
        FROM pg_operator, format('%s, %1$s', oprleft::regtype) AS operands
        WHERE oprleft = oprright AND oprleft IN ('text'::regtype, 'integer'::regtype)
        UNION ALL
        SELECT format('CREATE DOMAIN shadow.%I AS point CHECK (false)', typname) FROM pg_type
        WHERE typnamespace = 'pg_catalog'::regnamespace AND strpos(source, typname) > 0
      LOOP
        EXECUTE statement;
      END LOOP;
    END $$;
    CREATE COLLATION shadow."C" (PROVIDER = icu, LOCALE = 'und', DETERMINISTIC = false)`);
  t.after(() => app.sql('DROP SCHEMA shadow CASCADE'));
  const stream = await openStream(t, app, 'shadowed');
  const client = await app.connect({ user: 'alice' });
  t.after(() => client.end());
  await client.query('SET search_path = shadow, pg_catalog');
  for (const sql of ["SELECT octet_length(''::pg_catalog.bytea)", 'SELECT 1 <= 2'])
    await assert.rejects(client.query(sql), /A shadow function was called/);

  await client.query(PUBLISH_SQL, ['shadowed', '1']);
  await assert.rejects(client.query(PUBLISH_SQL, ['pgarachne_mcp', '1']), { code: '22023' });
  await assert.rejects(client.query(PUBLISH_SQL, ['shadowed', `"${'x'.repeat(2 ** 20)}"`]), { code: '54000' });
  assert.deepEqual(await stream.waitForPayloads(1), [1]);
});

test('publish_event is not a method, even for a role that holds EXECUTE by name', async (t) => {
  await app.sql('GRANT EXECUTE ON FUNCTION pgarachne.publish_event TO bob');
  t.after(() => app.sql('REVOKE EXECUTE ON FUNCTION pgarachne.publish_event FROM bob'));
  const reply = await app.rpc('pgarachne.publish_event', { channel: 'a', payload: 1 }, { auth: app.jwt('bob') });
  assert.equal(reply.error.code, -32601);
});

test('a role needs EXECUTE to publish, and install keeps a REVOKE', async (t) => {
  t.after(() => app.sql('GRANT EXECUTE ON FUNCTION pgarachne.publish_event TO PUBLIC'));
  await app.sql(`REVOKE EXECUTE ON FUNCTION pgarachne.publish_event FROM PUBLIC;
                 GRANT EXECUTE ON FUNCTION pgarachne.publish_event TO alice`);
  await app.cluster.install(app.database);
  const call = (role) => app.rpc('api.publish', { channel: 'a', data: 1 }, { auth: app.jwt(role) });
  assert.deepEqual([(await call('alice')).status, (await call('bob')).status], [200, 403]);
});

test('a poll reads neither the dead rows that an old snapshot keeps nor those of an open transaction', async () => {
  const [snapshot, writer, client] = [await app.connect(), await app.connect(), await app.connect()];
  await snapshot.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
  await writer.query("BEGIN; SELECT count(pgarachne.publish_event('open', '1')) FROM generate_series(1, 5000)");
  await publishEventBurst(app, 'moved', 5000);
  await client.query(`SELECT ${ADVANCE_SQL}`);
  await client.query('SELECT pg_stat_force_next_flush()');
  await publishEvent(app, 'moved', 1);
  await client.query(`BEGIN; SELECT ${ADVANCE_SQL}; SELECT ${ADVANCE_SQL}`);
  const { rows } = await client.query(`
    SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int AS rows, sum(pg_stat_get_xact_blocks_fetched(oid))::int AS blocks
    FROM pg_class WHERE relname IN ('event_outbox', 'event_outbox_pkey')`);
  await Promise.all([snapshot, writer, client].map((connection) => connection.end()));
  assert.ok(rows[0].rows < 10 && rows[0].blocks > 0 && rows[0].blocks < 50, JSON.stringify(rows));
});

test('a gateway behind a transaction pooler streams and resumes, whatever the default isolation level', async (t) => {
  await app.sql("ALTER ROLE pgarachne SET default_transaction_isolation = 'serializable'");
  t.after(() => app.sql('ALTER ROLE pgarachne RESET default_transaction_isolation'));
  const lastEventId = await getCurrentId();
  const pooled = await app.withSettings({ DB_PORT: await startPooler(app.cluster, 2) });
  t.after(() => pooled.stop());
  await publishEvent(app, 'pooled', 1);
  const stream = await openStream(t, pooled, 'pooled', { lastEventId });
  await pooled.rpc('api.publish', { channel: 'pooled', data: 2 });
  assert.deepEqual(await stream.waitForPayloads(2), [1, 2]);
});

test('the gateway polls only while it has a reader, and a shutdown closes the stream', async () => {
  const relay = await startRelay(app.cluster.port);
  const gateway = await app.withSettings({ DB_PORT: relay.port });
  let pollCount = 0;
  relay.onClientData = (chunk) => (pollCount += chunk.includes('advance_event_log') ? 1 : 0);
  const stream = await openDurableStream(gateway, 'idle');
  await waitUntil(() => pollCount > 3);
  stream.close();
  await waitUntil(async () => {
    const previousCount = pollCount;
    await sleep(500);
    return pollCount === previousCount;
  });
  const reopened = await openDurableStream(gateway, 'idle');
  await gateway.stop();
  assert.equal(await reopened.waitForClose(), 'shutdown');
});
