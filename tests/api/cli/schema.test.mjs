// Tests the installation of schema pgarachne, and the functions in it that need no gateway.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { before, describe, test } from 'node:test';
import { waitUntil, getPassword, runPgspindle, startCluster } from '../../support/index.mjs';

const sha256 = (text) => createHash('sha256').update(text).digest('hex');
const PERMISSION_DENIED = { code: '42501' };

const cluster = await startCluster();
await cluster.sql(`CREATE ROLE owner LOGIN CREATEROLE PASSWORD '${getPassword('owner')}'; CREATE ROLE app LOGIN`);

/** Creates a database owned by the non-superuser role `owner`. */
async function createDatabase(name) {
  await cluster.sql(`CREATE DATABASE ${name} OWNER owner STRATEGY file_copy`);
  const sql = (text, values, user = 'owner') => cluster.sql(text, values, { database: name, user });
  return {
    sql,
    value: async (...args) => Object.values((await sql(...args))[0] ?? {})[0],
    install: (check = true) => runPgspindle(['install'], { env: cluster.env(name, 'owner'), check }),
  };
}

const FUNCTION_PRIVILEGES = `
  SELECT oid::regprocedure::text, has_function_privilege('app', oid, 'EXECUTE') AS is_executable
  FROM pg_proc WHERE pronamespace = 'pgarachne'::regnamespace ORDER BY 1`;

describe('installed by a database owner with CREATEROLE', () => {
  let db;
  before(async () => {
    db = await createDatabase('managed');
    await db.install();
  });

  test('install creates the roles and an empty schema api, and no extension', async () => {
    const roles = await db.sql(`
      SELECT rolname, rolcanlogin, rolinherit, pg_has_role(oid, 'pgarachne_admin', 'MEMBER') AS admin
      FROM pg_roles WHERE rolname IN ('owner', 'pgarachne') ORDER BY 1`);
    assert.deepEqual(roles, [
      { rolname: 'owner', rolcanlogin: true, rolinherit: true, admin: true },
      { rolname: 'pgarachne', rolcanlogin: true, rolinherit: false, admin: false },
    ]);
    assert.equal(await db.value("SELECT count(*) FROM pg_proc WHERE pronamespace = 'api'::regnamespace"), '0');
    assert.deepEqual(await db.sql('SELECT extname FROM pg_extension'), [{ extname: 'plpgsql' }]);
    assert.equal(await db.value('SELECT pgarachne.schema_version()', [], 'app'), 2);
  });

  test('reinstalling preserves data, revocations and altered roles', async () => {
    const token = await db.value("SELECT pgarachne.add_api_token('kept', 'app')");
    await db.sql('REVOKE SELECT ON pgarachne.prompts FROM PUBLIC; ALTER ROLE pgarachne NOLOGIN');
    await db.install();
    assert.equal(await db.value('SELECT role FROM pgarachne.find_api_token($1)', [sha256(token)]), 'app');
    await assert.rejects(db.sql('TABLE pgarachne.prompts', [], 'app'), PERMISSION_DENIED);
    assert.equal(await db.value("SELECT rolcanlogin FROM pg_roles WHERE rolname = 'pgarachne'"), false);
  });

  test('reinstalling does not wait for a transaction that holds an idempotency key', async () => {
    const caller = await cluster.connect({ database: await db.value('SELECT current_database()') });
    await caller.query("BEGIN; SELECT pgarachne.save_idempotency_key('held')");
    try {
      await db.sql(`SET lock_timeout = '5s'; ${(await runPgspindle(['install', '--print'])).stdout}`);
      assert.equal(
        (await caller.query("SELECT pgarachne.save_idempotency_key('held') AS is_new")).rows[0].is_new,
        false,
      );
    } finally {
      await caller.end();
    }
  });

  // publish_event qualifies every name instead, which events/durable.test.mjs verifies.
  test('every SECURITY DEFINER function except publish_event sets search_path', async () => {
    const definers = await db.sql(`
      SELECT proname, proconfig FROM pg_proc
      WHERE pronamespace = 'pgarachne'::regnamespace AND prosecdef AND proname <> 'publish_event'`);
    assert.ok(definers.length > 0);
    for (const { proname, proconfig } of definers) assert.match(String(proconfig), /search_path=/, proname);
  });

  test('default privileges do not affect the privileges on the installed objects', async () => {
    const changes = {
      tighter: 'REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC',
      looser: 'GRANT ALL ON FUNCTIONS TO app; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app, PUBLIC',
    };
    for (const [name, change] of Object.entries(changes)) {
      const other = await createDatabase(name);
      await other.sql(`ALTER DEFAULT PRIVILEGES ${change}`);
      await other.install();
      assert.deepEqual(await other.sql(FUNCTION_PRIVILEGES), await db.sql(FUNCTION_PRIVILEGES), name);
      const writable = await other.sql(`
        SELECT relname FROM pg_class WHERE relnamespace = 'pgarachne'::regnamespace AND relkind = 'r'
          AND has_table_privilege('app', oid, 'INSERT, UPDATE, DELETE')`);
      assert.deepEqual(writable, [], name);
      await assert.rejects(other.sql('TABLE pgarachne.api_tokens', [], 'app'), PERMISSION_DENIED);
    }
  });

  test('an API token is stored as its hash, and found with its claims by any login until it is revoked', async () => {
    const token = await db.value(`SELECT pgarachne.add_api_token('ci', 'app', '2999-01-01Z', '{"tenant_id": 7}')`);
    assert.match(token, /^[0-9a-f]{64}$/);
    const findToken = (hash) => db.sql('SELECT * FROM pgarachne.find_api_token($1)', [hash], 'app');
    assert.deepEqual(await findToken(sha256(token)), [
      { role: 'app', claims: { tenant_id: 7 }, valid_to: new Date('2999-01-01Z') },
    ]);
    assert.deepEqual(await findToken(token), []);

    const [listed] = await db.sql("SELECT * FROM pgarachne.list_api_tokens() WHERE description = 'ci'");
    assert.ok(!JSON.stringify(listed).includes(sha256(token)));
    assert.equal(await db.value('SELECT pgarachne.revoke_api_token($1)', [listed.id]), true);
    assert.equal(await db.value('SELECT pgarachne.revoke_api_token($1)', [listed.id]), false);
    assert.deepEqual(await findToken(sha256(token)), []);
  });

  test('an expired API token is not found', async () => {
    const token = await db.value("SELECT pgarachne.add_api_token('old', 'app')");
    await db.sql("UPDATE pgarachne.api_tokens SET valid_to = now() WHERE description = 'old'");
    assert.deepEqual(await db.sql('SELECT * FROM pgarachne.find_api_token($1)', [sha256(token)]), []);
  });

  test('only administrators manage tokens, and invalid token arguments are rejected', async () => {
    for (const call of ["add_api_token('x')", 'list_api_tokens()', 'revoke_api_token(gen_random_uuid())']) {
      await assert.rejects(db.sql(`SELECT pgarachne.${call}`, [], 'app'), PERMISSION_DENIED);
    }
    await cluster.sql('CREATE ROLE token_admin LOGIN IN ROLE pgarachne_admin');
    assert.match(await db.value("SELECT pgarachne.add_api_token('x')", [], 'token_admin'), /^\w{64}$/);
    await assert.rejects(db.sql("SELECT pgarachne.add_api_token('x', 'nobody')"), /"nobody" does not exist/);
    await assert.rejects(db.sql("SELECT pgarachne.add_api_token('x', 'app', '2001-01-01')"), /expired already/);
    await assert.rejects(db.sql("SELECT pgarachne.add_api_token('x', 'app', NULL, '[]')"), /must be a JSON object/);
  });

  test('claims() is an empty object before a call and after one', async () => {
    assert.deepEqual(await db.value('SELECT pgarachne.claims()', [], 'app'), {});
    const setClaimsSql = `BEGIN; SET LOCAL request.jwt.claims = '{"sub": "ada"}'`;
    assert.deepEqual(await db.value(`${setClaimsSql}; SELECT pgarachne.claims()`), { sub: 'ada' });
    assert.deepEqual(await db.value(`${setClaimsSql}; COMMIT; SELECT pgarachne.claims()`), {});
  });

  test('granted_by_name counts a grant to the role or its group, and not one to PUBLIC', async () => {
    await db.sql('CREATE FUNCTION api.f(jsonb) RETURNS int RETURN 1; GRANT USAGE ON SCHEMA api TO app');
    const isGranted = () => db.value("SELECT pgarachne.granted_by_name('api.f'::regproc)", [], 'app');
    assert.equal(await isGranted(), false);
    await db.sql('CREATE ROLE staff; GRANT EXECUTE ON FUNCTION api.f TO staff');
    assert.equal(await isGranted(), false);
    await db.sql('GRANT staff TO app');
    assert.equal(await isGranted(), true);
  });

  test('comment_block tolerates variations in case, whitespace and line endings', async () => {
    for (const [comment, expected] of [
      ['Text\n--- INPUT ---\n{"a": 1}\n--- RESULT ---\n{}', '{"a": 1}'],
      ['Text\r\n\t ----input----  \r\n  {"a":\r\n1}\r\n', '{"a":\n1}'],
      ['Text. --- INPUT --- {"a": 1} --- MCP --- {}', '{"a": 1}'],
      ['--- INPUT ---\n{"a": "--- MCP --- is a marker"}', '{"a": "--- MCP --- is a marker"}'],
      ['--- INPUT ---', ''],
      ['It has no --- INPUT --- block.\n--- PARAMS ---\n{}', null],
      [null, null],
    ]) {
      assert.equal(await db.value("SELECT pgarachne.comment_block($1, 'INPUT')", [comment], 'app'), expected, comment);
    }
  });

  test('an install waits for a concurrent install', async () => {
    const contendedDb = await createDatabase('contended');
    const script = (await runPgspindle(['install', '--print'])).stdout.replace(/COMMIT;\s*$/, '');
    const first = await cluster.connect({ database: 'contended', user: 'owner' });
    await first.query(script);
    const second = contendedDb.install();
    await waitUntil(
      async () => (await cluster.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")).length,
    );
    await first.query('COMMIT');
    assert.equal((await second).code, 0);
  });

  test('install fails on a newer schema and does not modify it', async () => {
    await db.sql("CREATE OR REPLACE FUNCTION pgarachne.schema_version() RETURNS integer LANGUAGE sql AS 'SELECT 999'");
    const { code, stderr } = await db.install(false);
    assert.equal(code, 1);
    assert.match(stderr, /version 999.*upgrade pgspindle/);
    assert.equal(await db.value('SELECT pgarachne.schema_version()'), 999);
  });
});

test('installing over a PgArachne database keeps its rows and replaces its functions', async () => {
  const db = await createDatabase('inherited');
  const token = 'ab'.repeat(32);
  const staleFunctions = [
    ['capabilities(args jsonb)', 'jsonb'],
    ['generate_openapi_spec(a text, b text)', 'json'],
    [
      "add_api_token(token_description text, target_role text DEFAULT '', token_valid_to timestamptz DEFAULT NULL)",
      'text',
    ],
    ['verify_api_token(text)', 'text'],
    ['save_idempotency_key(_key text)', 'boolean'],
    ['cleanup_idempotency_keys(age interval)', 'integer'],
    ['mcp_read_resource(jsonb)', 'json'],
  ].map(
    ([signature, type]) => `CREATE FUNCTION pgarachne.${signature} RETURNS ${type} LANGUAGE sql
                           AS 'SELECT NULL::${type} -- stale';`,
  );
  await db.sql(`
    CREATE SCHEMA pgarachne;
    CREATE SCHEMA api;
    CREATE TABLE pgarachne.api_tokens (token_hash text PRIMARY KEY, role text NOT NULL, description text,
      created_at timestamptz NOT NULL DEFAULT now(), updated_at timestamptz NOT NULL DEFAULT now(),
      valid_to timestamptz CHECK (valid_to >= updated_at));
    CREATE TABLE pgarachne.requests (idempotency_id uuid PRIMARY KEY, created_at timestamptz DEFAULT now());
    CREATE TABLE pgarachne.prompts (name text PRIMARY KEY, description text, template text NOT NULL,
      arguments jsonb NOT NULL DEFAULT '[]',
      created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now());
    CREATE FUNCTION pgarachne.update_timestamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER update_api_tokens_timestamp BEFORE UPDATE ON pgarachne.api_tokens
      FOR EACH ROW EXECUTE FUNCTION pgarachne.update_timestamp();
    ${staleFunctions.join('\n')}
    CREATE FUNCTION pgarachne.added_by_user() RETURNS int RETURN 7;
    CREATE FUNCTION api.existing(jsonb) RETURNS int RETURN 1;
    INSERT INTO pgarachne.api_tokens (token_hash, role, created_at, updated_at, valid_to)
      VALUES ('${sha256(token)}', 'app', now(), now(), NULL),
             ('expired', 'app', '2020-01-01', '2020-01-01', '2021-01-01');
    INSERT INTO pgarachne.requests VALUES (md5('app:used')::uuid), (md5('3:app:used later')::uuid);
    INSERT INTO pgarachne.prompts (name, template) VALUES ('greet', 'Hello {{name}}');`);
  await db.install();

  assert.deepEqual(await db.sql("SELECT proname FROM pg_proc WHERE prosrc LIKE '%-- stale'"), []);
  assert.equal(await db.value('SELECT pgarachne.added_by_user()'), 7);
  assert.equal(await db.value('SELECT role FROM pgarachne.find_api_token($1)', [sha256(token)]), 'app');
  await db.sql("SELECT pgarachne.add_api_token('new', 'app', NULL)");
  assert.equal(await db.value('SELECT count(DISTINCT id) FROM pgarachne.list_api_tokens()'), '3');
  assert.equal(await db.value("SELECT pgarachne.save_idempotency_key('used')", [], 'app'), false);
  assert.equal(await db.value("SELECT pgarachne.save_idempotency_key('used later')", [], 'app'), false);
  assert.equal(await db.value('SELECT template FROM pgarachne.prompts', [], 'app'), 'Hello {{name}}');
  assert.equal((await db.value('SELECT pgarachne.capabilities()'))[0].method, 'api.existing');
});
