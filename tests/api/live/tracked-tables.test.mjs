// Which writes wake which live queries. The refresh is off, so every update comes from a trigger or the catalog poll.
import assert from 'node:assert/strict';
import { afterEach, test } from 'node:test';
import { PG_BIN, quoteLiteral, runCommand, runPgspindle, startApp, waitUntil } from '../../support/index.mjs';
import { getRunCount, makeListedTableSql, openLiveStream } from '../../support/live.mjs';

/** The column's type, a stored value, an equal claim in another form, and another value. */
const KEY_CASES = [
  ['integer', '7', '007', '8'],
  ['bigint', '9007199254740993', '9007199254740993', '9007199254740992'],
  ['numeric', '1.50', 1.5, '1.51'],
  ['uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'A0EEBC999C0B4EF8BB6D6BB9BD380A11', '0'.repeat(32)],
  ['text', `ž'\\"][`, `ž'\\"][`, 'z'],
  ['character(5)', 'ab', 'ab', 'a'],
  ['timestamptz', '2027-01-01 12:00+00', '2027-01-01T13:00:00+01:00', '2027-01-01 13:00+00'],
  ['boolean', 'true', true, 'false'],
  ['money', '3', 3, '4'],
  ['jsonb', '"7"', '7', '7'],
  ['api.region', 'north', 'north', 'south'],
  ['api.positive', '5', '+5', '6'],
  ['api.citext', 'Acme', 'ACME', 'Other'],
  ['text COLLATE api.ignore_case', 'Acme', 'ACME', 'Other'],
];

const app = await startApp({
  settings: { LIVE_REFRESH_INTERVAL: '0' },
  sql: `
    ${makeListedTableSql('orders', 'id int, tenant_id int')}
    ALTER TABLE api.orders ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_tenant ON api.orders USING (
      NOT pgarachne.claims() ? 'tenant_id' OR pgarachne.claims() -> 'tenant_id' @> to_jsonb(tenant_id));
    SELECT pgarachne.track_table('api.orders', 'tenant_id');

    ${makeListedTableSql('readings', 'id int, site text', 'PARTITION BY RANGE (id)')}
    CREATE TABLE api.readings_0 PARTITION OF api.readings FOR VALUES FROM (0) TO (10);
    SELECT pgarachne.track_table('api.readings', 'site', '/app/site');

    CREATE TYPE api.region AS ENUM ('north', 'south');
    CREATE DOMAIN api.positive AS int CHECK (VALUE > 0);
    CREATE EXTENSION citext SCHEMA api;
    CREATE COLLATION api.ignore_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    ${KEY_CASES.map(
      ([type], index) => `${makeListedTableSql(`keyed_${index}`, `id int, key ${type}`)}
                          SELECT pgarachne.track_table('api.keyed_${index}', 'key', 'key_${index}');`,
    ).join('\n')}`,
});

const openStreams = [];
async function subscribe(methods, claims) {
  openStreams.push(await openLiveStream(app, methods, { auth: app.jwt('alice', claims) }));
  return openStreams.at(-1);
}
const openAsTenant = (tenant_id) => subscribe(['api.orders'], { tenant_id });

afterEach(async () => {
  for (const stream of openStreams.splice(0)) stream.close();
  await waitUntil(async () => (await app.gateway.getMetric('live_queries')) === 0);
  await app.sql('DELETE FROM api.orders');
});

test('inserts, moves between tenants, deletes and TRUNCATE reach the tenants that they concern', async () => {
  const streams = await Promise.all([1, 2, undefined, [2, 3]].map(openAsTenant));
  const [first, second] = streams;
  const applyAndExpect = async (sql, expectedResults) => {
    await app.sql(sql);
    for (const [index, expected] of expectedResults.entries()) await streams[index].waitForResult(expected);
  };
  await applyAndExpect('INSERT INTO api.orders VALUES (1, 1), (2, 3)', [[1], [], [1, 2], [2]]);
  await applyAndExpect('UPDATE api.orders SET tenant_id = 2 WHERE id = 1', [[], [1], [1, 2], [1, 2]]);
  await applyAndExpect('DELETE FROM api.orders WHERE id = 2', [[], [1], [1], [1]]);
  await applyAndExpect('TRUNCATE api.orders', [[], [], [], []]);
  assert.deepEqual(first.getResults(), [[], [1], []]);
  assert.deepEqual(second.getResults(), [[], [1], []]);
});

test("another tenant's write, and a write that is rolled back, cause no run", async () => {
  const streams = await Promise.all([1, 2].map(openAsTenant));
  const initialRunCount = await getRunCount(app);
  await app.sql('BEGIN; INSERT INTO api.orders VALUES (1, 2); ROLLBACK');
  await app.sql('INSERT INTO api.orders VALUES (2, 3), (3, NULL)');
  // The key of the savepoint's row must be announced again for the row that is committed.
  await app.sql(`BEGIN; SAVEPOINT s; INSERT INTO api.orders VALUES (4, 1), (4, 2); ROLLBACK TO s;
                 INSERT INTO api.orders VALUES (5, 1); COMMIT`);
  await streams[0].waitForResult([5]);
  assert.equal(await getRunCount(app), initialRunCount + 1);
});

test('a statement with thousands of keys writes one bounded record, and reaches the last key', async () => {
  const stream = await openAsTenant(2000);
  const [{ record_count, max_length }] = await app.sql(`
    INSERT INTO api.orders SELECT n, n FROM generate_series(1, 2000) n;
    SELECT count(*)::int AS record_count, max(length(payload)) AS max_length
    FROM pgarachne.event_outbox WHERE xmin = pg_current_xact_id()::xid`);
  assert.equal(record_count, 1);
  assert.ok(max_length < 8000, `${max_length}`);
  await stream.waitForResult([2000]);
});

test('writes of an unprivileged role, and of a replication worker, are announced', async () => {
  await app.sql('GRANT INSERT ON api.orders TO bob');
  const stream = await openAsTenant(1);
  await app.sql('INSERT INTO api.orders VALUES (1, 1)', [], { user: 'bob' });
  await stream.waitForResult([1]);
  await app.sql('SET LOCAL session_replication_role = replica; DELETE FROM api.orders');
  await stream.waitForResult([]);
});

test('a role cannot store an oversized or arbitrary change record through a trigger of its own', async () => {
  for (const changes of ['[1]'.repeat(30_000), 'any text']) {
    const sql = `
      CREATE TEMPORARY TABLE scratch (id int);
      CREATE TRIGGER announce AFTER INSERT ON scratch EXECUTE FUNCTION pgarachne.announce_changes();
      SET LOCAL pgarachne.recorded_changes = '${changes}';
      INSERT INTO scratch VALUES (1)`;
    await assert.rejects(app.sql(sql, [], { user: 'bob' }), { code: '22023' });
  }
});

test('a claim is compared with the key as a value of the key type', async () => {
  const claims = Object.fromEntries(KEY_CASES.map(([, , claim], index) => [`key_${index}`, claim]));
  const methods = KEY_CASES.map((_, index) => `api.keyed_${index}`);
  const stream = await subscribe(methods, claims);
  const insertRows = (id, field) =>
    app.sql(
      KEY_CASES.map((row, index) => `INSERT INTO ${methods[index]} VALUES (${id}, ${quoteLiteral(row[field])});`).join(
        '',
      ),
    );
  const sentinel = await openAsTenant(1);
  const initialRunCount = await getRunCount(app);
  await insertRows(1, 3);
  await app.sql('INSERT INTO api.orders VALUES (1, 1)');
  await sentinel.waitForResult([1]);
  assert.equal(await getRunCount(app), initialRunCount + 1);

  await insertRows(2, 1);
  for (const id of methods.keys()) await stream.waitForResult([1, 2], id);
});

test('a caller whose claim is not a value of the key type is woken by every row', async () => {
  const stream = await subscribe(['api.keyed_0'], { key_0: '*' });
  await app.sql('DELETE FROM api.keyed_0; INSERT INTO api.keyed_0 VALUES (3, 99)');
  await stream.waitForResult([3]);
});

test('partitions are followed, including those that are added, truncated or detached later', async () => {
  const stream = await subscribe(['api.readings'], { app: { site: 'a' } });
  for (const [sql, expected] of [
    [`INSERT INTO api.readings VALUES (1, 'a')`, [1]],
    [`INSERT INTO api.readings_0 VALUES (2, 'a')`, [1, 2]],
    [
      `CREATE TABLE api.readings_1 (site text, id int); INSERT INTO api.readings_1 VALUES ('a', 10);
       ALTER TABLE api.readings ATTACH PARTITION api.readings_1 FOR VALUES FROM (10) TO (20)`,
      [1, 2, 10],
    ],
    [`INSERT INTO api.readings_1 VALUES ('a', 11)`, [1, 2, 10, 11]],
    ['UPDATE api.readings SET id = 12 WHERE id = 2', [1, 10, 11, 12]],
    ['TRUNCATE api.readings_1', [1]],
    ['ALTER TABLE api.readings DETACH PARTITION api.readings_0', []],
  ]) {
    await app.sql(sql);
    await stream.waitForResult(expected);
  }
});

test('doctor lists the tracked tables with their keys', async () => {
  const runDoctor = async (...flags) =>
    (await runPgspindle(['doctor', ...flags], { env: app.cluster.env(app.database) })).stdout;
  const expectedLine = 'api.readings: key column site, claim /app/site';
  assert.ok(JSON.parse(await runDoctor('--json')).tracked_tables.includes(expectedLine));
  assert.match(await runDoctor(), new RegExp(`^Tracked tables:\n(  .*\n)*  ${expectedLine}$`, 'm'));
});

test('doctor names an untracked table that a live call reads, and its fix applies to open streams', async () => {
  await app.sql(makeListedTableSql('notes'));
  const stream = await subscribe(['api.notes']);
  await app.gateway.waitForLog(/is not tracked/);
  const findProblems = async () => {
    const { stdout } = await runPgspindle(['doctor', '--json'], { env: app.cluster.env(app.database) });
    return JSON.parse(stdout).findings.filter(({ check }) => check === 'untracked_table');
  };
  const [finding, ...otherFindings] = await findProblems();
  assert.match(finding.problem, /api\.notes read api\.notes/);
  assert.deepEqual(otherFindings, []);

  await app.sql(`INSERT INTO api.notes VALUES (1); ${finding.fix}`);
  await stream.waitForResult([1]);
  await app.sql('INSERT INTO api.notes VALUES (2)');
  await stream.waitForResult([1, 2]);
  assert.deepEqual(await findProblems(), []);

  assert.equal(await app.value("SELECT pgarachne.untrack_table('api.notes')"), true);
  assert.equal(await app.value("SELECT pgarachne.untrack_table('api.notes')"), false);
  assert.equal((await findProblems()).length, 1);
});

test('a key column of a user-defined composite, array or range type is rejected with the cause', async () => {
  await app.sql(`CREATE TYPE api.pair AS (a int, b int); CREATE TYPE api.span AS RANGE (SUBTYPE = float8);
                 CREATE TABLE api.complex_keys (pair api.pair, pairs api.pair[], span api.span, ids int[], days daterange)`);
  const trackBy = (column) => app.sql("SELECT pgarachne.track_table('api.complex_keys', $1)", [column]);
  for (const [column, type] of Object.entries({ pair: 'api.pair', pairs: 'api.pair[]', span: 'api.span' })) {
    const message = `key_column "${column}" has type ${type}, and a user-defined composite, array or range type cannot be a key`;
    await assert.rejects(trackBy(column), { code: '0A000', message, hint: /generated column/ });
  }
  for (const column of ['ids', 'days']) await trackBy(column);
  await app.sql('DROP TABLE api.complex_keys');
});

test('tracking needs pgarachne_admin and a table of the caller, and survives a rename, an install and a dump', async () => {
  await app.sql(`CREATE TABLE api.owned (id int, team text); ALTER TABLE api.owned OWNER TO bob;
                 CREATE VIEW api.owned_view AS TABLE api.owned; GRANT CREATE ON SCHEMA api TO bob`);
  const trackAsBob = (args) => app.sql(`SELECT pgarachne.track_table(${args})`, [], { user: 'bob' });
  await assert.rejects(trackAsBob("'api.owned'"), { code: '42501' });
  await app.sql('GRANT pgarachne_admin TO bob');
  for (const [args, code] of [
    ["'api.orders'", '42501'],
    ["'api.owned_view'", '42809'],
    ["'api.readings_1'", '42809'],
    ["'pgarachne.event_outbox'", '42809'],
    ['NULL', '42809'],
    ["'api.owned', 'missing'", '42703'],
    ["'api.owned', NULL, 'team'", '22023'],
  ]) {
    await assert.rejects(trackAsBob(args), { code }, args);
  }
  await trackAsBob("'api.owned', 'id'");
  await trackAsBob("'api.owned', 'team'");
  await app.sql('ALTER TABLE api.owned RENAME team TO "Team Name"; ALTER TABLE api.owned RENAME TO renamed');
  await app.cluster.install(app.database);

  await app.cluster.createDatabase('restored');
  const dump = await runCommand(`${PG_BIN}/pg_dump`, [], { env: app.cluster.env(app.database), check: true });
  const options = { env: app.cluster.env('restored'), input: dump.stdout, check: true };
  await runCommand(`${PG_BIN}/psql`, ['-q', '-v', 'ON_ERROR_STOP=1'], options);
  const listSql =
    "SELECT * FROM pgarachne.list_tracked_tables() WHERE table_name::text ~ 'renamed|readings' ORDER BY 2";
  assert.deepEqual(await app.cluster.sql(listSql, [], { database: 'restored' }), [
    { table_name: 'api.renamed', key_column: 'Team Name', key_claim: 'team' },
    { table_name: 'api.readings', key_column: 'site', key_claim: '/app/site' },
  ]);
});
