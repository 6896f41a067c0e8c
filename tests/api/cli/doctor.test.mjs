import assert from 'node:assert/strict';
import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import {
  Process,
  findFreePort,
  getPassword,
  runPgspindle,
  startDatabase,
  makeTempDirectory,
} from '../../support/index.mjs';

const makeFunctionSql = (name, attributes = '', body = 'SELECT 1') =>
  `CREATE FUNCTION api.${name}(jsonb) RETURNS text LANGUAGE sql ${attributes} AS $$ ${body} $$;`;

const app = await startDatabase({
  useCallerGroup: false,
  sql: `ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
        CREATE ROLE staff; GRANT staff TO alice;
        ${makeFunctionSql('for_staff')} GRANT EXECUTE ON FUNCTION api.for_staff TO staff;
        ${makeFunctionSql('"Odd\x1bName"')} GRANT EXECUTE ON FUNCTION api."Odd\x1bName" TO bob;
        ${makeFunctionSql('ungranted', 'SECURITY DEFINER SET search_path = api')}
        SELECT pgarachne.grant_channel('staff_*', 'staff'), pgarachne.grant_channel('news', 'public')`,
});
const { cluster } = app;
const serverVersion = Number(await app.value('SHOW server_version_num'));

const runDoctor = (args, env) => runPgspindle(['doctor', ...args], { env: { ...cluster.env('test'), ...env } });

async function getReport(env, args = []) {
  const { code, stdout, stderr } = await runDoctor(['--json', ...args], env);
  assert.ok(stdout, stderr);
  const parsed = JSON.parse(stdout);
  assert.equal(code, parsed.findings.length === 0 ? 0 : 1);
  return parsed;
}

function makeConfigArgs(settings) {
  const file = join(makeTempDirectory(), 'settings.env');
  const lines = Object.entries({ ...cluster.gatewaySettings, ...settings }).map(([name, value]) => `${name}=${value}`);
  writeFileSync(file, lines.join('\n'));
  return ['--config', file];
}

test('doctor lists the functions and channels that each role can access', async () => {
  const { exposure, findings } = await getReport({ ANON_ROLE: 'staff' });
  const rows = exposure.map((row) => [row.role, row.credentials, row.functions, row.channels]);
  assert.deepEqual(findings, []);
  assert.deepEqual(rows, [
    ['alice', ['password', 'token'], ['api.for_staff'], ['news', 'staff_*']],
    ['bob', ['password', 'token'], ['api."Odd\x1bName"'], ['news']],
    ['staff', ['token', 'anonymous'], [], ['news', 'staff_*']],
    ['postgres', ['password'], [], []],
  ]);
  assert.deepEqual(
    exposure.map((row) => row.anonymous_channels),
    [undefined, undefined, ['staff_*'], undefined],
  );
  const { stdout } = await runDoctor([], { ANON_ROLE: 'staff' });
  assert.match(stdout, /\n {2}staff +token +- +news \(not anonymous\)\n +anonymous +staff_\*\n/);
  assert.match(stdout, /postgres +password +nothing \(superusers are rejected\)/);
});

test('the table is aligned, and control characters in names are escaped', async () => {
  const { stdout } = await runDoctor([], { BASIC_AUTH: false });
  assert.match(stdout, /\n {2}alice +token +api\.for_staff +news\n +staff_\*\n {2}bob +token +api\."Odd\\x1bName"/);
  assert.match(stdout, /No findings/);
});

test('a long list of functions that two roles share is printed once, and is complete in JSON', async () => {
  const names = Array.from({ length: 11 }, (_, index) => `shared_${index}`);
  const functions = names.map((name) => `api.${name}`).join(', ');
  await app.sql(`${names.map((name) => makeFunctionSql(name)).join('')}
                 CREATE ROLE clerk IN ROLE staff ROLE pgarachne; CREATE ROLE temp IN ROLE staff ROLE pgarachne;
                 GRANT USAGE ON SCHEMA api TO clerk; GRANT EXECUTE ON FUNCTION ${functions} TO staff`);
  const { stdout } = await runDoctor([]);
  const { exposure } = await getReport();
  await app.sql(`DROP FUNCTION ${functions}; DROP OWNED BY clerk; DROP ROLE clerk, temp`);
  assert.match(stdout, /clerk +token +the same 12 as alice/);
  const getFunctionCount = (name) => exposure.find(({ role }) => role === name).functions.length;
  assert.deepEqual(['alice', 'clerk', 'temp'].map(getFunctionCount), [12, 12, 0]);
});

test('a function that only the service login may execute has a note that asks for no grant', async () => {
  await app.sql(`${makeFunctionSql('sign_in')} GRANT EXECUTE ON FUNCTION api.sign_in TO pgarachne`);
  const { function_notes: notes } = await getReport();
  await app.sql('DROP FUNCTION api.sign_in');
  assert.match(notes.find((row) => row.function === 'api.sign_in(jsonb)').note, /granted to the service login/);
});

test('a grant to PUBLIC exposes nothing, and the GRANT that doctor prints omits ANON_ROLE and the hooks', async () => {
  await app.sql(`${makeFunctionSql('public_only')} ${makeFunctionSql('public_login')}
                 GRANT EXECUTE ON FUNCTION api.public_only, api.public_login, api.for_staff TO PUBLIC`);
  const { exposure, findings } = await getReport({
    ANON_ROLE: 'bob',
    DB_LOGIN_FUNCTION: 'api.public_login',
    JWT_SECRET: 's'.repeat(32),
  });
  await app.sql('DROP FUNCTION api.public_only, api.public_login; REVOKE ALL ON FUNCTION api.for_staff FROM PUBLIC');
  assert.deepEqual(exposure.find(({ role }) => role === 'alice').functions, ['api.for_staff']);
  assert.deepEqual(
    findings.filter(({ check }) => check === 'public_function').map(({ fix }) => fix),
    ['GRANT EXECUTE ON FUNCTION api.public_only(jsonb) TO alice;'],
  );
});

const SQL_FIXABLE_FINDINGS = [
  ['public_function', /api\.open\(jsonb\)/, `${makeFunctionSql('open')} GRANT EXECUTE ON FUNCTION api.open TO PUBLIC`],
  ['definer_search_path', /api\.definer/, makeFunctionSql('definer', 'SECURITY DEFINER')],
  [
    'definer_search_path',
    /api\.open_path.* PUBLIC may create objects in schema "Open, ""Schema"""/,
    `CREATE SCHEMA "Open, ""Schema"""; GRANT CREATE ON SCHEMA "Open, ""Schema""" TO PUBLIC;
     ${makeFunctionSql('open_path', 'SECURITY DEFINER SET search_path = api, "Open, ""Schema""", pg_temp')}`,
  ],
  [
    'definer_search_path',
    /api\.user_path.* PUBLIC may create objects in schema postgres/,
    `CREATE SCHEMA postgres; GRANT CREATE ON SCHEMA postgres TO bob WITH GRANT OPTION;
     ${makeFunctionSql('user_path', 'SECURITY DEFINER SET search_path = "$user"')}
     SET ROLE bob; GRANT CREATE ON SCHEMA postgres TO PUBLIC`,
  ],
  [
    'definer_search_path',
    /public\.no_path.* without a fixed search_path/,
    'GRANT CREATE ON SCHEMA public TO PUBLIC; CREATE FUNCTION public.no_path() RETURNS int SECURITY DEFINER RETURN 1',
  ],
  [
    'immutable_claims',
    /api\.immutable_sub/,
    makeFunctionSql('immutable_sub', 'IMMUTABLE', "SELECT pgarachne.claims() ->> 'sub'"),
  ],
  [
    'immutable_claims',
    /api\.tenant/,
    "CREATE FUNCTION api.tenant() RETURNS text IMMUTABLE RETURN current_setting('request.jwt.claims')",
  ],
  [
    'immutable_claims',
    /api\.indirect/,
    `CREATE FUNCTION api.own_tenant() RETURNS text STABLE RETURN api.tenant();
     ${makeFunctionSql('indirect', 'IMMUTABLE', 'SELECT API.Own_Tenant ()')} ${makeFunctionSql('pure', 'IMMUTABLE', "SELECT lower('A')")}`,
  ],
  ['immutable_claims', /^api\.me\(.*$/, makeFunctionSql('me', 'IMMUTABLE', 'SELECT current_user')],
  [
    'immutable_claims',
    /api\.dynamic\(\) .* dynamic SQL/,
    "CREATE FUNCTION api.dynamic() RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN EXECUTE 'SELECT 1'; END $$",
  ],
  [
    'row_security',
    /api\.notes has policies/,
    'CREATE TABLE api.notes (); CREATE POLICY nothing ON api.notes USING (false)',
  ],
  ['row_security', /api\.notes .* role alice or staff/, 'ALTER TABLE api.notes OWNER TO staff'],
  ['service_login', /is a superuser/, 'ALTER ROLE pgarachne SUPERUSER'],
  ['service_login', /bypasses row-level security/, 'ALTER ROLE pgarachne BYPASSRLS'],
  ['service_login', /inherits/, 'ALTER ROLE pgarachne INHERIT'],
  ['service_login', /may create roles/, 'ALTER ROLE pgarachne CREATEROLE'],
  ['powerful_role', /become elevated, which is a superuser/, 'CREATE ROLE elevated SUPERUSER ROLE staff'],
  ['powerful_role', /become pgarachne_admin/, 'GRANT pgarachne_admin TO pgarachne'],
  ['powerful_role', /files of the database server/, 'GRANT pg_read_server_files TO bob'],
  ['role_not_granted', /ANON_ROLE .* does not exist/, '', { ANON_ROLE: 'Web Visitor' }],
  [
    'role_not_granted',
    /JWT_ALLOWED_ROLES .* cannot become/,
    'CREATE ROLE member',
    { JWT_ALLOWED_ROLES: 'alice,member' },
  ],
  ['api_token_role', /role robot/, "CREATE ROLE robot; SELECT pgarachne.add_api_token('', 'robot')"],
  ['api_token_role', /role postgres/, "INSERT INTO pgarachne.api_tokens VALUES ('hash', 'postgres')"],
  [
    'link_role',
    /role sharer/,
    "CREATE ROLE sharer; SET ROLE sharer; SELECT pgarachne.create_link('pgarachne.capabilities', '{}', '1h')",
  ],
  ['link_key', /^bob has privileges/, 'GRANT SELECT ON pgarachne.link_key TO bob'],
  ['role_setting', /client_encoding of role bob/, "ALTER ROLE bob IN DATABASE test SET client_encoding = 'LATIN1'"],
  ['role_setting', /temp_file_limit of role bob/, "ALTER ROLE bob SET temp_file_limit = '1GB'"],
  [
    'hook_function',
    /pgarachne may not run api\.log_in/,
    makeFunctionSql('log_in'),
    { DB_LOGIN_FUNCTION: 'api.log_in' },
  ],
  [
    'hook_function',
    /bob can call the login function/,
    'GRANT EXECUTE ON FUNCTION api.log_in TO bob',
    { DB_LOGIN_FUNCTION: 'API.LOG_IN' },
  ],
  [
    'hook_function',
    /alice can call the login function/,
    `GRANT EXECUTE ON FUNCTION api.log_in TO bob WITH GRANT OPTION;
     SET ROLE bob; GRANT EXECUTE ON FUNCTION api.log_in TO staff`,
    { DB_LOGIN_FUNCTION: 'api.log_in' },
  ],
  [
    'hook_function',
    /alice may not run api\.guard\(\)/,
    'CREATE FUNCTION api.guard() RETURNS int RETURN 1',
    { DB_PRE_REQUEST: 'api.guard' },
  ],
];

/** These need the membership options of PostgreSQL 16. */
const MEMBERSHIP_FINDINGS = [
  [
    'powerful_role',
    /use the privileges of pgarachne_admin/,
    'GRANT pgarachne_admin TO bob WITH INHERIT TRUE, SET FALSE',
  ],
  ['powerful_role', /become pgarachne_admin/, 'GRANT pgarachne_admin TO bob WITH ADMIN TRUE, INHERIT FALSE, SET FALSE'],
  [
    'powerful_role',
    /use the privileges of pg_write_all_data/,
    'CREATE ROLE writers IN ROLE pg_write_all_data; GRANT writers TO bob WITH INHERIT TRUE, SET FALSE',
  ],
  [
    'powerful_role',
    /become pg_write_server_files/,
    `CREATE ROLE delegate; GRANT pg_write_server_files TO delegate WITH ADMIN TRUE;
     GRANT pg_write_server_files TO bob GRANTED BY delegate; GRANT pg_write_server_files TO bob`,
  ],
  [
    'service_login',
    /inherits the privileges of alice/,
    `CREATE ROLE alice_admin; GRANT alice TO alice_admin WITH ADMIN TRUE;
     GRANT alice TO pgarachne WITH INHERIT TRUE GRANTED BY alice_admin`,
  ],
  [
    'role_not_granted',
    /role no_set, which the service login cannot become/,
    'CREATE ROLE no_set; GRANT no_set TO pgarachne WITH SET FALSE',
    { ANON_ROLE: 'no_set' },
  ],
  [
    'api_token_role',
    /role no_set_token/,
    `CREATE ROLE no_set_token; GRANT no_set_token TO pgarachne WITH SET FALSE;
     SELECT pgarachne.add_api_token('', 'no_set_token')`,
  ],
];

function testSqlFix([check, pattern, sql, settings], options = {}) {
  test(`${check} reports ${pattern.source}, and the suggested SQL fixes it`, options, async () => {
    const env = { JWT_SECRET: 's'.repeat(32), ...settings };
    if (sql) await app.sql(sql);
    const found = (await getReport(env)).findings.filter((finding) => finding.check === check);
    assert.match(found.map(({ problem }) => problem).join('\n'), pattern);
    for (const { fix } of found) await app.sql(fix);
    assert.deepEqual((await getReport(env)).findings, []);
  });
}

for (const finding of SQL_FIXABLE_FINDINGS) testSqlFix(finding);
for (const finding of MEMBERSHIP_FINDINGS)
  testSqlFix(finding, { skip: serverVersion < 160000 && 'needs PostgreSQL 16' });

test('each grant that another service login lacks is reported, and the suggested SQL fixes them', async () => {
  await app.sql('CREATE ROLE "Other" LOGIN NOINHERIT');
  const env = { JWT_SECRET: 's'.repeat(32), DB_USER: 'Other', DB_HOST: cluster.socketDir, DB_PORT: cluster.port };
  await assertFinds(/key_expiry: .*"Other" may not execute pgarachne\.expire_requests/, env);
  await assertFinds(/event_log_grants: .*"Other" may not read the event log/, env);
  for (const { fix } of (await getReport(env)).findings) await app.sql(fix);
  assert.deepEqual((await getReport(env)).findings, []);
});

test('a missing service login is reported, and the suggested SQL creates it', async () => {
  const env = { DB_USER: 'Missing', DB_HOST: cluster.socketDir, DB_PORT: cluster.port };
  const { problem, fix } = (await getReport(env)).findings.find(({ check }) => check === 'service_login');
  assert.match(problem, /"Missing" does not exist/);
  await app.sql(fix);
  assert.deepEqual(
    (await getReport(env)).findings.filter(({ check }) => ['service_login', 'connection'].includes(check)),
    [],
  );
});

async function assertFinds(expected, env, args) {
  const { findings } = await getReport(env, args);
  assert.match(findings.map(({ check, problem, fix }) => `${check}: ${problem} ${fix}`).join('\n'), expected);
}

test('an invalid comment block and an unenforced keyword are reported', async () => {
  const cases = [
    ['--- PARAMS ---\n{"a": ', /^comment_block: The PARAMS block .* api\.ungranted.* ignored.*$/],
    ['--- INPUT ---\n[]', /^comment_block: The INPUT block .* every call fails.*$/],
    ['--- INPUT ---\n{"type": "nonsense"}', /^comment_block: Every call of api\.ungranted.*$/],
    ['--- INPUT ---\n{"minLenght": 1}', /^input_keyword: .*minLenght.* not enforced.*$/],
    ['', /^$/],
  ];
  for (const [commentText, expected] of cases) {
    await app.sql(`COMMENT ON FUNCTION api.ungranted IS '${commentText}'`);
    await assertFinds(expected);
  }
});

test('a misspelled marker is reported, and prose with dashes is not', async () => {
  const setComment = (text) => app.sql(`COMMENT ON FUNCTION api.ungranted IS '${text}'`);
  const markers = [
    '--- INPTU ---',
    '--- Input schema ---',
    '-- INPUT --',
    '--- INPUT',
    '— INPUT —',
    '---\u00A0INPUT ---',
  ];
  for (const marker of markers) {
    await setComment(`Adds.\r\n  ${marker}\r\n{"type": "object"}`);
    await assertFinds(new RegExp(`^comment_marker: .* api\\.ungranted.* has "${marker}", .* nor enforced.*$`));
  }
  await setComment('Adds. --- PARMAS --- {}');
  await assertFinds(/^comment_marker: .*"--- PARMAS ---"/);
  await setComment('--- Notes ---\nIt adds -- as in {"a": 1}.\n- Example:\n{"a": 1}\n---\n{}\n--- input ---\n{}');
  await assertFinds(/^$/);
});

test('invalid settings are reported as findings', async () => {
  await assertFinds(/^connection_budget: .* allows only 197 connections/, { DB_MAX_TOTAL_CONNS: 198 });
  await assertFinds(/^hook_function: DB_PRE_REQUEST names api\.gone\(\), which does not/, {
    DB_PRE_REQUEST: 'api.gone',
  });
  await assertFinds(/^settings: .*did you mean ANON_ROLE/, {}, makeConfigArgs({ ANON_ROEL: 'staff' }));
  await assertFinds(/^connection: .*DB_SSLMODE=disable/, {}, makeConfigArgs({ DB_SSLMODE: 'require' }));
  await assertFinds(/^connection: .*password authentication failed/, {}, makeConfigArgs({ PGPASSWORD: 'wrong' }));
});

test("the administrator's password is not used for the service login", async () => {
  assert.deepEqual((await getReport({}, makeConfigArgs())).not_checked, []);
  const { findings, not_checked: skipped } = await getReport({ ...cluster.gatewaySettings, ...cluster.env('test') });
  assert.deepEqual(findings, []);
  assert.match(skipped.join(), /^the password of pgarachne/);
});

test("with only the gateway's settings, doctor checks what the service login can read", async () => {
  const noAdministrator = { PGUSER: undefined, PGPASSWORD: undefined };
  const { findings, exposure, not_checked: skipped } = await getReport(noAdministrator, ['test', ...makeConfigArgs()]);
  assert.deepEqual(findings, []);
  assert.ok(exposure.some(({ role }) => role === 'alice'));
  assert.match(skipped.join(), /^api_token_role .* pgarachne_admin\.$/);
});

test('doctor checks the role to which a pooler maps DB_USER', async () => {
  const [directory, port] = [makeTempDirectory(), await findFreePort()];
  chmodSync(directory, 0o755);
  writeFileSync(join(directory, 'users.txt'), '"pgarachne.ref" "pooler_password"');
  writeFileSync(
    join(directory, 'pgbouncer.ini'),
    `[databases]
     test = host=${cluster.host} port=${cluster.port} user=pgarachne password=${getPassword('pgarachne')}
     [pgbouncer]
     listen_addr = ${cluster.host}
     listen_port = ${port}
     unix_socket_dir =
     auth_type = scram-sha-256
     auth_file = users.txt
     pool_mode = transaction`,
  );
  const args = [...(process.getuid() === 0 ? ['-u', 'nobody'] : []), 'pgbouncer.ini'];
  const pooler = new Process('pgbouncer', args, { cwd: directory, env: { PATH: `${process.env.PATH}:/usr/sbin` } });
  await pooler.waitFor(/process up/);

  const configArgs = makeConfigArgs({ DB_PORT: port, DB_USER: 'pgarachne.ref', PGPASSWORD: 'pooler_password' });
  for (const env of [{}, { PGUSER: undefined, PGPASSWORD: undefined }]) {
    const { findings, exposure } = await getReport(env, ['test', ...configArgs]);
    assert.deepEqual(findings, []);
    assert.deepEqual(exposure.find(({ role }) => role === 'alice').credentials, ['password', 'token']);
    assert.ok(!exposure.some(({ role }) => role === 'pgarachne'));
  }
});

test('the finding for a missing, older or newer schema gives the fix', async () => {
  await assertFinds(/^schema_version: .* `pgspindle install postgres`/, {}, ['postgres']);
  const setVersion = (version) =>
    app.sql(`CREATE OR REPLACE FUNCTION pgarachne.schema_version() RETURNS integer RETURN ${version}`);
  await app.sql("CREATE OR REPLACE FUNCTION pgarachne.schema_digest() RETURNS text RETURN 'other'");
  await assertFinds(/^schema_version: .* another build .* `pgspindle install test`/);
  await setVersion(0);
  await assertFinds(/^schema_version: .* version 0.* `pgspindle install test`/);
  await setVersion(999);
  await assertFinds(/^schema_version: .* Upgrade pgspindle/);
});

test('an unreachable database produces a one-line error', async () => {
  const { code, output } = await runDoctor([], { PGPORT: await findFreePort() });
  assert.equal(code, 1);
  assert.match(output, /^pgspindle: .*Connection refused.*PGHOST.*\n$/);
});
