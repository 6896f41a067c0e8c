// POST live: its protocol, its runs and its limits. The refresh is off unless a test sets it.
import assert from 'node:assert/strict';
import { afterEach, test } from 'node:test';
import { makeBasicAuth, sleep, startApp, waitUntil } from '../../support/index.mjs';
import { getRunCount, makeListedTableSql, makeLiveBatch, openLiveStream } from '../../support/live.mjs';
import { WAIT_FOR_LOCK_SQL, holdAdvisoryLock, openMcpStream } from '../../support/mcp.mjs';

const TABLES = ['items', 'flags', 'extras'];
const makeReadSql = (name, body) =>
  `CREATE FUNCTION api.${name}(params jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
   DECLARE total bigint; BEGIN ${body} END $$;`;

const app = await startApp({
  settings: { LIVE_REFRESH_INTERVAL: '0', WORKERS: '2' },
  sql: `
    ${TABLES.map((name) => `${makeListedTableSql(name)} SELECT pgarachne.track_table('api.${name}');`).join('')}
    ${makeListedTableSql('untracked')}
    CREATE VIEW api.item_view AS TABLE api.items;
    GRANT SELECT ON api.item_view TO alice;
    CREATE FUNCTION api.rows_above(minimum int) RETURNS SETOF api.item_view LANGUAGE sql STABLE
      AS 'SELECT * FROM api.item_view WHERE id > minimum ORDER BY id';
    CREATE FUNCTION api.write(jsonb) RETURNS void LANGUAGE sql SECURITY DEFINER AS 'INSERT INTO api.items VALUES (0)';
    ${makeReadSql('branch', 'IF EXISTS (TABLE api.flags) THEN RETURN count(*) FROM api.extras; END IF; RETURN 0;')}
    ${makeReadSql('dynamic', `EXECUTE 'SELECT count(*) FROM api.' || (params ->> 'name') INTO total; RETURN total;`)}
    ${makeReadSql('raising', `IF NOT EXISTS (TABLE api.items) THEN RAISE 'No item' USING ERRCODE = 'PT404'; END IF; RETURN 1;`)}
    ${makeReadSql('catching', 'RETURN 10 / count(*) FROM api.items; EXCEPTION WHEN division_by_zero THEN RETURN -1;')}
    ${makeReadSql('blocking', `total := count(*) FROM api.items; ${WAIT_FOR_LOCK_SQL} RETURN total;`)}
    ${makeReadSql('address', `RETURN to_jsonb(current_setting('request.ip'));`)}
    ${makeReadSql('large', `RETURN to_jsonb(repeat('x', 8000000) || (SELECT count(*) FROM api.items));`)}
    ${makeReadSql('resource', `RETURN count(*) FROM api.items WHERE id = (params ->> 'id')::int;`)}
    COMMENT ON FUNCTION api.resource IS E'An item.\\n--- MCP ---\\n{"uri": "item://{id}"}';
    CREATE FUNCTION api.hook() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
      IF EXISTS (TABLE api.flags) THEN RAISE 'Blocked' USING ERRCODE = 'PT403'; END IF;
      UPDATE api.items SET id = id;
    END $$;`,
});

const openStreams = [];
async function subscribe(calls, { target = app, ...options } = {}) {
  const stream = await openLiveStream(target, calls, options);
  openStreams.push(stream);
  return stream;
}
const waitForMetric = (name, expected, target = app) =>
  waitUntil(async () => (await target.gateway.getMetric(name)) === expected);

afterEach(async () => {
  for (const stream of openStreams.splice(0)) stream.close();
  await waitForMetric('live_queries', 0);
  await app.sql(TABLES.map((name) => `DELETE FROM api.${name};`).join(''));
});

test('each call gets a reply at once, and another only when its result has changed', async () => {
  const stream = await subscribe([['api.rows_above', { minimum: 5 }], 'api.items'], { auth: makeBasicAuth('alice') });
  assert.equal(stream.headers['content-type'], 'text/event-stream');
  assert.deepEqual(stream.getLastReply(), { jsonrpc: '2.0', result: [], id: 0 });
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult([1], 1);
  await app.sql('INSERT INTO api.items VALUES (6), (7)');
  await stream.waitForResult([{ id: 6 }, { id: 7 }]);
  assert.equal(stream.getReplies().length, 2);
});

test('a call that cannot run gets its error, and the other calls go on', async () => {
  const stream = await subscribe(['api.write', 'api.missing', ['api.rows_above', { minimum: 'x' }], 'api.items']);
  assert.deepEqual(
    [0, 1, 2].map((id) => stream.getLastReply(id).error.code),
    [-32600, -32601, -32602],
  );
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult([1], 3);
  assert.equal(stream.events.length, 5);
});

test('an invalid request is rejected before the stream starts', async () => {
  const [call] = makeLiveBatch(['api.items']);
  for (const [body, status, code] of [
    ['{', 400, -32700],
    [[], 400, -32600],
    [[1], 400, -32600],
    [[call, call], 400, -32600],
    [[{ ...call, id: undefined }], 400, -32600],
    [makeLiveBatch(Array(101).fill('api.items')), 413, -32008],
    [[{ ...call, params: { text: 'x'.repeat(65536) } }], 413, -32008],
  ]) {
    const response = await app.request('live', { auth: app.jwt(), body });
    assert.deepEqual([response.status, response.error.code], [status, code], response.text);
  }
  assert.equal((await app.request('live', { body: [call] })).status, 401);
});

test('a table that only a later run reads is followed from then on', async () => {
  const stream = await subscribe(['api.branch', ['api.dynamic', { name: 'items' }], 'api.flags']);
  const initialRunCount = await getRunCount(app);
  await app.sql('INSERT INTO api.extras VALUES (1); DELETE FROM api.extras');
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult(1, 1);
  assert.equal(await getRunCount(app), initialRunCount + 1);

  // This changes the tables that api.branch reads, but not its result.
  await app.sql('INSERT INTO api.flags VALUES (1)');
  await stream.waitForResult([1], 2);
  await app.sql('INSERT INTO api.extras VALUES (1)');
  await stream.waitForResult(1);
});

test('a function that is replaced follows the tables of its new body', async () => {
  await app.sql(makeReadSql('replaced', 'RETURN count(*) FROM api.items;'));
  const stream = await subscribe(['api.replaced']);
  await app.sql(
    makeReadSql('replaced', 'RETURN 10 + count(*) FROM api.extras;').replace('CREATE', 'CREATE OR REPLACE'),
  );
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult(10);
  await app.sql('INSERT INTO api.extras VALUES (1)');
  await stream.waitForResult(11);
});

test('the tables that a call read before an error, raised or caught, are followed', async () => {
  const stream = await subscribe(['api.raising', 'api.catching']);
  assert.deepEqual([stream.getLastReply(0).error.message, stream.getResults(1)], ['No item', [-1]]);
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult(1, 0);
  await stream.waitForResult(10, 1);
});

test('a change during the first run, before its tables are known, is not missed', async () => {
  const sentinel = await subscribe(['api.items']);
  const lock = await holdAdvisoryLock(app);
  const pendingStream = subscribe(['api.blocking']);
  await lock.waitUntilBlocked();
  await app.sql('INSERT INTO api.items VALUES (1)');
  await sentinel.waitForResult([1]);
  await lock.release();
  const stream = await pendingStream;
  await stream.waitForResult(1);
  assert.deepEqual(stream.getResults(), [0, 1]);
});

test('changes during a run are combined into one more run', async () => {
  const stream = await subscribe(['api.blocking']);
  const sentinel = await subscribe(['api.flags']);
  const initialRunCount = await getRunCount(app);
  const lock = await holdAdvisoryLock(app);
  await app.sql('INSERT INTO api.items VALUES (0)');
  await lock.waitUntilBlocked();
  for (let id = 1; id < 5; id += 1) await app.sql(`INSERT INTO api.items VALUES (${id})`);
  await app.sql('INSERT INTO api.flags VALUES (1)');
  await sentinel.waitForResult([1]);
  await lock.release();
  await stream.waitForResult(5);
  assert.deepEqual([stream.getResults(), await getRunCount(app)], [[0, 1, 5], initialRunCount + 3]);
});

test('subscribers share a run only if role, claims, headers, method and params are equal', async () => {
  const makeOptions = (role, team, language) => ({
    auth: app.jwt(role, { team, exp: 4e9, iat: 1 }),
    headers: { 'accept-language': language },
  });
  const streams = [];
  for (let count = 0; count < 4; count += 1)
    streams.push(await subscribe(['api.items'], makeOptions('alice', 1, 'en')));
  assert.equal(await app.gateway.getMetric('live_queries'), 1);
  for (const options of [makeOptions('bob', 1, 'en'), makeOptions('alice', 2, 'en'), makeOptions('alice', 1, 'cs')]) {
    streams.push(await subscribe(['api.items'], options));
  }
  streams.push(await subscribe([['api.items', { other: true }]], makeOptions('alice', 1, 'en')));
  streams[3].close();
  await waitForMetric('live_subscriptions', 7);

  const initialRunCount = await getRunCount(app);
  await app.sql('INSERT INTO api.items VALUES (1)');
  for (const stream of streams.toSpliced(3, 1)) await stream.waitForResult([1]);
  assert.deepEqual([streams[0].getResults(), await getRunCount(app)], [[[], [1]], initialRunCount + 5]);
});

test('a subscriber that joins a shared query from another address gets a fresh result', async () => {
  const auth = app.jwt();
  await subscribe(['api.untracked'], { auth });
  await app.sql('INSERT INTO api.untracked VALUES (1)');
  const second = await subscribe(['api.untracked'], { auth, localAddress: '127.0.0.2' });
  assert.deepEqual([second.getResults(), await app.gateway.getMetric('live_queries')], [[[1]], 1]);
});

test('a function that reads request.ip runs with the address of each subscriber', async () => {
  const auth = app.jwt();
  const addresses = ['127.0.0.1', '127.0.0.2', '127.0.0.2', '127.0.0.3'];
  const streams = [];
  for (const localAddress of addresses)
    streams.push(await subscribe(['api.address', 'api.items'], { auth, localAddress }));
  await app.sql('INSERT INTO api.items VALUES (1)');
  for (const [index, stream] of streams.entries()) {
    await stream.waitForResult([1], 1);
    assert.deepEqual(stream.getResults(), [addresses[index]]);
  }
});

test('a policy that checks request.ip applies to each subscriber, even if it is added later', async () => {
  await app.sql(`${makeListedTableSql('guarded')} SELECT pgarachne.track_table('api.guarded')`);
  const auth = app.jwt();
  const allowed = await subscribe(['api.guarded'], { auth });
  const denied = await subscribe(['api.guarded'], { auth, localAddress: '127.0.0.2' });
  await app.sql(`ALTER TABLE api.guarded ENABLE ROW LEVEL SECURITY;
                 CREATE POLICY deny_address ON api.guarded USING (current_setting('request.ip') <> '127.0.0.2');
                 INSERT INTO api.guarded VALUES (1)`);
  await allowed.waitForResult([1]);
  await waitForMetric('live_queries', 2);
  await app.sql('INSERT INTO api.guarded VALUES (2)');
  await allowed.waitForResult([1, 2]);
  assert.deepEqual(denied.getResults(), [[]]);
});

test('a C function that reads request.ip runs with the address of each subscriber', async () => {
  // The C function runs its argument as a query, so the setting's name is nowhere in the catalog.
  await app.sql(`
    CREATE FUNCTION api.run_query(text) RETURNS TABLE (key text, value text) LANGUAGE c STABLE STRICT
      AS '$libdir/tablefunc', 'crosstab';
    ${makeReadSql('native', `PERFORM FROM api.items; RETURN to_jsonb(value) FROM api.run_query(params ->> 'query');`)}`);
  const call = ['api.native', { query: "SELECT 'row'::text, 1, current_setting('request.ip')" }];
  const auth = app.jwt();
  const addresses = ['127.0.0.1', '127.0.0.2'];
  const streams = [];
  for (const localAddress of addresses) streams.push(await subscribe([call], { auth, localAddress }));
  assert.deepEqual(
    streams.map((stream) => stream.getResults()),
    addresses.map((address) => [address]),
  );
});

test('the analysis follows a domain constraint into a function that reads request.ip', async (t) => {
  const readsAddress = async () =>
    (await app.value(`SELECT pgarachne.analyze_live_function('api.branch'::regproc)`)).reads_client_address;
  t.after(() => app.sql('DROP DOMAIN public.checked'));
  await app.sql(`CREATE DOMAIN public.checked AS text CHECK (VALUE <> pgarachne.claims()::text)`);
  assert.equal(await readsAddress(), false);
  await app.sql(`ALTER DOMAIN public.checked ADD CHECK (VALUE <> api.address('{}')::text)`);
  assert.equal(await readsAddress(), true);
});

test('the analysis finds request.ip in any form, and does not mistake other settings for it', async () => {
  await app.sql(`
    CREATE VIEW api.address_view AS SELECT current_setting('request.ip', true);
    CREATE EXTENSION citext;
    CREATE EXTENSION file_fdw;
    CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
    CREATE FOREIGN TABLE api.foreign_rows (line text) SERVER files OPTIONS (filename '/dev/null');`);
  for (const [body, expected] of [
    ["RETURN current_setting('Request.IP')", true],
    ["RETURN current_setting('request.' || $1)", true],
    ['RETURN (TABLE api.address_view)', true],
    [`AS $$ SELECT api.address('{}')::text $$`, true],
    [`AS $$ SELECT "current_setting"('request.' || $1) $$`, true],
    [`AS $$ SELECT query_to_xml($1, true, true, '')::text $$`, true],
    ['RETURN (TABLE api.foreign_rows)', true],
    [`AS $$ SELECT ($1::citext = 'a')::text || now() $$`, false],
    ["RETURN current_setting('request.headers', true) || pgarachne.claims()::text", false],
    [`AS $$ SELECT current_setting('request.id', true) || current_setting('request.headers'::text) $$`, false],
  ]) {
    const analysis = await app.value(`
      CREATE OR REPLACE FUNCTION public.analyzed(text) RETURNS text LANGUAGE sql STABLE ${body};
      SELECT pgarachne.analyze_live_function('public.analyzed'::regproc)`);
    assert.equal(analysis.reads_client_address, expected, body);
  }
});

test('if the trace of a run fails, the cause is logged, and the query still follows its tables', async (t) => {
  await app.sql('REVOKE EXECUTE ON FUNCTION pg_lock_status FROM PUBLIC');
  t.after(() => app.sql('GRANT EXECUTE ON FUNCTION pg_lock_status TO PUBLIC'));
  const stream = await subscribe(['api.items']);
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult([1]);
  assert.deepEqual(stream.getResults(), [[], [1]]);
  const { level, method, cause } = await app.gateway.waitForLog(/trace_reads failed/);
  assert.deepEqual([level, method, cause], ['WARN', 'api.items', 'permission denied for function pg_lock_status']);
});

test('blocked live queries leave connections for ordinary calls and for other live queries', async () => {
  const target = await app.withSettings({ DB_MAX_OPEN_CONNS: '8' });
  const asUser = (sub) => ({ target, auth: app.jwt('alice', { sub }) });
  const blockedStreams = await Promise.all([...'abcdefghij'].map((sub) => subscribe(['api.blocking'], asUser(sub))));
  const other = await subscribe(['api.extras'], asUser('other'));
  const lock = await holdAdvisoryLock(app);
  const countBlocked = () =>
    app.value("SELECT count(*)::int FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
  await app.sql('INSERT INTO api.items VALUES (1)');
  await waitUntil(async () => (await countBlocked()) === 3);
  await app.sql('INSERT INTO api.extras VALUES (1)');
  await other.waitForResult([1]);
  assert.deepEqual((await target.rpc('api.items')).result, [1]);
  // The count differs briefly while the reads of a batch that has timed out run again.
  await waitUntil(async () => (await countBlocked()) === 3);
  await lock.release();
  for (const stream of blockedStreams) await stream.waitForResult(1);
  await target.stop();
  assert.equal(await other.waitForClose(), 'shutdown');
});

test('the refresh covers an untracked table, and the gateway stops querying after the last subscriber', async () => {
  const target = await app.withSettings({ LIVE_REFRESH_INTERVAL: '200ms' });
  const stream = await subscribe(['api.untracked'], { target });
  await app.sql('TRUNCATE api.untracked; INSERT INTO api.untracked VALUES (2)');
  await stream.waitForResult([2]);
  assert.ok((await target.gateway.getMetric('live_runs_total', { cause: 'refresh' })) > 0);
  stream.close();
  const getLastQueryTime = () =>
    app.value("SELECT max(query_start)::text FROM pg_stat_activity WHERE usename = 'pgarachne'");
  await waitUntil(async () => {
    const lastQueryTime = await getLastQueryTime();
    await sleep(1500);
    return (await getLastQueryTime()) === lastQueryTime;
  });
  await target.stop();
});

test('a stream ends when its token is revoked, and LIVE_MAX_SUBSCRIPTIONS limits the calls', async () => {
  const target = await app.withSettings({ SSE_HEARTBEAT: '200ms', LIVE_MAX_SUBSCRIPTIONS: '2' });
  const stream = await subscribe(['api.items', 'api.flags'], { target, auth: await app.apiToken() });
  const rejected = await target.request('live', { auth: app.jwt(), body: makeLiveBatch(['api.items', 'api.flags']) });
  assert.deepEqual([rejected.status, /LIVE_MAX_SUBSCRIPTIONS \(2\)/.test(rejected.error.message)], [429, true]);
  await app.sql('DELETE FROM pgarachne.api_tokens');
  assert.equal(await stream.waitForClose(), 'access_withdrawn');
  await subscribe(['api.items'], { target });
  await target.stop();
});

test('each run checks the privilege to execute the function', async () => {
  await app.sql(makeReadSql('revoked', 'RETURN count(*) FROM api.items;'));
  const stream = await subscribe(['api.revoked']);
  await app.sql('REVOKE EXECUTE ON FUNCTION api.revoked FROM PUBLIC');
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitUntil(() => stream.events.length === 2);
  assert.equal(stream.getLastReply().error.code, -32001);
});

test('DB_PRE_REQUEST runs before each run, and its own writes cause no further run', async () => {
  await app.sql('INSERT INTO api.items VALUES (1)');
  const target = await app.withSettings({ DB_PRE_REQUEST: 'api.hook' });
  const stream = await subscribe(['api.items'], { target });
  await app.sql('INSERT INTO api.items VALUES (2)');
  await stream.waitForResult([1, 2]);
  await waitUntil(async () => {
    const runCount = await getRunCount(target);
    await sleep(500);
    return (await getRunCount(target)) === runCount;
  });
  await app.sql('INSERT INTO api.flags VALUES (1)');
  await stream.waitUntil(() => stream.getLastReply().error?.message === 'Blocked');
  await target.stop();
});

test('a client that stops reading a large result is disconnected', async () => {
  const target = await app.withSettings({ SSE_SEND_TIMEOUT: '200ms' });
  const response = await target.open('live', { auth: app.jwt(), body: makeLiveBatch(['api.large']) });
  await waitUntil(() => target.gateway.getMetric('sse_client_drops_total', { reason: 'slow_client' }));
  await waitForMetric('live_queries', 0, target);
  response.close();
  await target.stop();
});

test('a stalled client is charged for all of a shared result once the other subscribers have released it', async () => {
  await app.sql(makeReadSql('growing', `RETURN to_jsonb(repeat('x', 8000000 * count(*)::int)) FROM api.items;`));
  const target = await app.withSettings({ SSE_SEND_TIMEOUT: '200ms' });
  const auth = app.jwt();
  const openStalledStream = (callCount) =>
    target.open('live', { auth, body: makeLiveBatch(Array(callCount).fill('api.growing')) });
  // With 601 recipients, the first stream's share is below the 16 KiB that a stalled client may hold.
  const responses = await Promise.all([1, 100, 100, 100, 100, 100, 100].map(openStalledStream));
  await waitForMetric('sse_events_forwarded_total', 601, target);
  await app.sql('INSERT INTO api.items VALUES (1)');
  await waitForMetric('live_queries', 0, target);
  for (const response of responses) response.close();
  await target.stop();
});

test('an eviction aborts the pending write of a stalled client', async () => {
  const target = await app.withSettings({ SSE_SEND_TIMEOUT: '80s', LIVE_MAX_SUBSCRIPTIONS: '2' });
  const stalled = await target.open('live', { auth: app.jwt(), body: makeLiveBatch(['api.large']) });
  const resultReceived = waitUntil(() => stalled.body.readableLength > 1000);
  await Promise.all([resultReceived, subscribe(['api.items'], { target })]);
  await subscribe(['api.items'], { target, localAddress: '127.0.0.2' });
  await waitUntil(() => target.gateway.getMetric('sse_client_drops_total', { reason: 'slow_client' }));
  stalled.close();
  await target.stop();
});

test('an MCP subscription is notified when the result of its resource changes', async () => {
  const notifications = { resourceSubscriptions: ['item://1', 'item://2'] };
  const stream = await openMcpStream(app, 'subscriptions/listen', { notifications });
  openStreams.push(stream);
  await stream.waitForMessages(1);
  await app.sql('INSERT INTO api.items VALUES (2)');
  await stream.waitForMessages(2);
  await app.sql('INSERT INTO api.items VALUES (1)');
  assert.deepEqual(
    (await stream.waitForMessages(3)).slice(1).map(({ method, params }) => [method, params.uri]),
    ['item://2', 'item://1'].map((uri) => ['notifications/resources/updated', uri]),
  );
});

test('a stream catches up after PostgreSQL restarts', async () => {
  const stream = await subscribe(['api.items']);
  await app.cluster.restart('immediate');
  await app.sql('INSERT INTO api.items VALUES (1)');
  await stream.waitForResult([1]);
  await app.sql('INSERT INTO api.items VALUES (2)');
  await stream.waitForResult([1, 2]);
});
