import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { test } from 'node:test';
import { makeBasicAuth, runCommand, PG_BIN, startApp, waitUntil } from '../../support/index.mjs';
import { startPooler } from '../../support/scale-out.mjs';
import { signIn, withCookie } from '../../support/sessions.mjs';

const app = await startApp({
  settings: { LOG_LEVEL: 'debug' },
  sql: `
    CREATE FUNCTION api.whoami(p jsonb) RETURNS jsonb LANGUAGE sql STABLE
      RETURN jsonb_build_object('role', current_user, 'tenant', pgarachne.claims() -> 'tenant', 'params', p);
    CREATE FUNCTION api.note(id int) RETURNS TABLE (path text, content bytea, private text) LANGUAGE sql STABLE AS
      $$ SELECT 'note.txt', ('note ' || id)::bytea, 'private' $$;
    CREATE FUNCTION api.rows() RETURNS TABLE (n int) LANGUAGE sql STABLE AS 'VALUES (1), (2)';
    CREATE FUNCTION api.share(method text, params jsonb DEFAULT '{}', valid_for interval DEFAULT '1h') RETURNS text
      LANGUAGE sql RETURN pgarachne.create_link(method, params, valid_for);
    CREATE FUNCTION api.share_after(statement text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
      EXECUTE statement; RETURN pgarachne.create_link('api.whoami', '{}', '1h'); END $$;
    CREATE FUNCTION api.unshare(token text) RETURNS boolean LANGUAGE sql RETURN pgarachne.revoke_link(token);
    CREATE TABLE api.invoices (token text);
    CREATE FUNCTION api.add_token() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
      NEW.token := pgarachne.create_link('api.whoami', '{}', '1h'); RETURN NEW; END $$;
    CREATE TRIGGER add_token BEFORE INSERT ON api.invoices FOR EACH ROW EXECUTE FUNCTION api.add_token();
    CREATE FUNCTION api.add_invoice() RETURNS text LANGUAGE sql AS 'INSERT INTO api.invoices DEFAULT VALUES RETURNING token';
    GRANT ALL ON api.invoices TO alice`,
});

const auth = app.jwt('alice', { tenant: 'acme' });
const CREATOR = { role: 'alice', tenant: 'acme', params: {} };
const share = async (method, params, options) =>
  (await app.rpc('api.share', { method, params }, { auth, ...options })).result;
const open = (token, options) => app.request(`link/${token}`, options);
const getStatus = async (token) => (await open(token)).status;
const hashToken = (token) => createHash('sha256').update(token).digest('hex');

test("a link runs its call with its creator's role and claims, whatever the request's credentials", async () => {
  const token = await share('api.whoami', { id: 1 });
  for (const requestAuth of [null, app.jwt('bob'), 'Bearer invalid']) {
    assert.deepEqual((await open(token, { auth: requestAuth })).result, { ...CREATOR, params: { id: 1 } });
  }
  const basicToken = await share('api.whoami', {}, { auth: makeBasicAuth('bob') });
  assert.equal((await open(basicToken)).result.role, 'bob');
});

test("a link from a SECURITY DEFINER trigger has the caller's role", async () => {
  assert.deepEqual((await open((await app.rpc('api.add_invoice', {}, { auth })).result)).result, CREATOR);
});

test("a file function's link is that file, and the query string changes nothing", async () => {
  const token = await share('api.note', { id: 1 });
  const { text, headers } = await open(`${token}?id=2&format=csv`);
  assert.deepEqual(
    [text, headers['referrer-policy'], headers['cache-control']],
    ['note 1', 'no-referrer', 'private, no-cache'],
  );
  assert.equal((await open(token, { headers: { 'if-none-match': headers.etag } })).status, 304);
  assert.equal((await open(token, { headers: { range: 'bytes=5-' } })).text, '1');
  assert.equal((await open(`${await share('api.rows')}?format=csv`)).text, 'n\r\n1\r\n2\r\n');
});

test('an altered, revoked or expired token gets 404, and a new link removes the expired rows', async () => {
  const token = await share('api.whoami');
  for (const altered of [`${token[0] === 'A' ? 'B' : 'A'}${token.slice(1)}`, hashToken(token), `${token}/x`, '']) {
    assert.equal(await getStatus(altered), 404);
  }
  assert.equal((await app.request(`/db/missing/link/${token}`)).status, 404);
  assert.equal((await app.rpc('api.unshare', { token })).result, true);
  assert.equal(await getStatus(token), 404);
  assert.equal((await app.rpc('api.unshare', { token })).result, false);

  const brief = (await app.rpc('api.share', { method: 'api.whoami', valid_for: '200 ms' })).result;
  await waitUntil(async () => (await getStatus(brief)) === 404);
  const countRows = () =>
    app.value('SELECT count(*)::int FROM pgarachne.links WHERE token_hash = $1', [hashToken(brief)]);
  assert.equal(await countRows(), 1);
  await share('api.whoami');
  assert.equal(await countRows(), 0);
});

test("a link ends with its creator's privileges, and a new role of the same name does not revive it", async () => {
  await app.createRole('carol');
  const token = await share('api.whoami', {}, { auth: app.jwt('carol') });
  const basicToken = await share('api.whoami', {}, { auth: makeBasicAuth('carol') });
  const sessionToken = await share('api.whoami', {}, withCookie(await signIn(app, 'carol')));
  const getStatuses = (tokens) => Promise.all(tokens.map(getStatus));
  assert.deepEqual(await getStatuses([token, basicToken, sessionToken]), [200, 200, 200]);
  await app.sql('ALTER ROLE carol NOLOGIN');
  const groupRoleToken = await share('api.whoami', {}, { auth: app.jwt('carol') });
  assert.deepEqual(await getStatuses([token, basicToken, sessionToken, groupRoleToken]), [404, 404, 404, 200]);
  await app.sql('ALTER ROLE carol LOGIN');
  await app.sql('REVOKE test_callers FROM carol');
  assert.equal(await getStatus(token), 403);
  await app.sql("GRANT test_callers TO carol; ALTER ROLE carol VALID UNTIL '2000-01-01'");
  assert.equal(await getStatus(token), 404);
  await app.sql('DROP OWNED BY carol; DROP ROLE carol');
  await app.createRole('carol');
  assert.equal(await getStatus(token), 404);
});

test('a link never calls a VOLATILE function', async () => {
  await assert.rejects(app.sql("SELECT pgarachne.create_link('api.share', '{}', '1h')"), /not a STABLE/);
  await app.sql('CREATE FUNCTION api.changing() RETURNS int LANGUAGE sql STABLE RETURN 1');
  const token = await share('api.changing');
  await app.sql('ALTER FUNCTION api.changing VOLATILE');
  assert.equal(await getStatus(token), 405);
});

test('invalid arguments of create_link are rejected', async () => {
  const create = (...values) => app.sql('SELECT pgarachne.create_link($1, $2, $3)', values, { user: 'alice' });
  for (const validFor of ['0', '-1h', null]) await assert.rejects(create('api.whoami', {}, validFor), /valid_for/);
  await assert.rejects(create('api.whoami', { text: 'x'.repeat(65_536) }, '1h'), /65536 bytes/);
  await assert.rejects(app.sql("SELECT pgarachne.create_link('api.whoami', '{}', '1h')"), /superuser/);
});

test('changing settings during a call gives no link for another role or other claims', async () => {
  const shareAfter = (statement) => app.rpc('api.share_after', { statement }, { auth });
  const impersonate = `SELECT set_config('role', 'bob', true), set_config('request.jwt.claims', '{"tenant":"x"}', true)`;
  for (const statement of [impersonate, `SET LOCAL ROLE NONE; SELECT pgarachne.attest_caller('bob', '{}')`]) {
    assert.deepEqual((await open((await shareAfter(statement)).result)).result, CREATOR);
  }
  const cleared = await shareAfter(`${impersonate}, set_config('pgarachne.attestation', '', true)`);
  assert.equal(cleared.status, 403);
  const edited = await shareAfter(
    "SELECT set_config('pgarachne.attestation', replace(current_setting('pgarachne.attestation'), 'acme', 'x'), true)",
  );
  assert.equal(edited.status, 403);
});

test("in a direct session, only an administrator chooses a link's role and claims", async () => {
  const create = (setup, user) =>
    app.value(`${setup}; SELECT pgarachne.create_link('api.whoami', '{}', '1h')`, undefined, { user });
  const setClaims = `SET request.jwt.claims = '{"tenant":"acme"}'`;
  assert.deepEqual((await open(await create(setClaims, 'alice'))).result, { ...CREATOR, tenant: null });
  assert.equal(await getStatus(await create(`SELECT pgarachne.attest_caller('bob', '{}')`, 'alice')), 404);
  assert.deepEqual((await open(await create(`${setClaims}; SET ROLE alice`))).result, CREATOR);
});

test('the service login cannot create a link outside a call', async () => {
  const sql = "SET ROLE alice; SELECT pgarachne.create_link('api.whoami', '{}', '1h')";
  await assert.rejects(app.sql(sql, undefined, { user: 'pgarachne' }), /service login pgarachne \(DB_USER\)/);
});

test("revoke_links ends one subject's links, which outlive its sessions", async () => {
  await app.createRole('dave');
  const options = withCookie(await signIn(app, 'dave'));
  const tokens = [
    await share('api.whoami', {}, options),
    await share('api.rows', {}, options),
    await share('api.whoami'),
  ];
  assert.equal(await app.value("SELECT pgarachne.revoke_sessions('dave')"), 1);
  assert.deepEqual(await Promise.all(tokens.map(getStatus)), [200, 200, 200]);
  const sql = "SELECT pgarachne.revoke_links('dave')";
  await assert.rejects(app.sql(sql, undefined, { user: 'bob' }), { code: '42501' });
  await app.createRole('administrator');
  await app.sql('GRANT pgarachne_admin TO administrator');
  assert.equal(await app.value(sql, undefined, { user: 'administrator' }), 2);
  assert.deepEqual(await Promise.all(tokens.map(getStatus)), [404, 404, 200]);
});

test('unknown tokens are limited by address, without blocking links in use or sign-ins', async () => {
  const gateway = await app.withSettings({ LOGIN_RATE_LIMIT: 5, LOGIN_RATE_LIMIT_PER_IP: 3, LOGIN_RATE_WINDOW: '1h' });
  const [token, unknownToken] = [await share('api.whoami'), 'B'.repeat(42) + 'A'];
  const responses = [];
  for (const value of [token, ...Array(4).fill(unknownToken), token])
    responses.push(await gateway.request(`link/${value}`));
  assert.deepEqual(
    responses.map(({ status }) => status),
    [200, 404, 404, 404, 429, 200],
  );
  assert.match(responses[4].error.message, /Too many unknown links \(LOGIN_RATE_LIMIT_PER_IP=3\)/);
  assert.ok(responses[4].headers['retry-after'] > 0);
  assert.equal(await gateway.gateway.getMetric('link_requests_total', { result: 'rate_limited' }), 1);
  await signIn(gateway);
  await gateway.stop();
});

test('write access to the table can neither alter a link nor add one', async () => {
  await app.sql('GRANT ALL ON pgarachne.links TO bob');
  await assert.rejects(app.sql('TABLE pgarachne.link_key', undefined, { user: 'bob' }), /permission denied/);
  const otherToken = 'A'.repeat(43);
  for (const assignment of [
    `params = '{"id": 2}'`,
    "method = 'api.rows'",
    "role_id = 'bob'",
    'requires_login = false',
    `claims = '{"tenant": "x"}'`,
    "expires_at = expires_at + '1 day'",
    `token_hash = '${hashToken(otherToken)}'`,
  ]) {
    const token = await share('api.whoami');
    await app.sql(`UPDATE pgarachne.links SET ${assignment} WHERE token_hash = $1`, [hashToken(token)], {
      user: 'bob',
    });
    assert.deepEqual([await getStatus(token), await getStatus(otherToken)], [404, 404], assignment);
  }
  await app.sql('REVOKE ALL ON pgarachne.links FROM bob');
});

test('a link is created and opened behind PgBouncer', async () => {
  const pooled = await app.withSettings({ DB_PORT: await startPooler(app.cluster, 1, ['alice']) });
  const { result: token } = await pooled.rpc('api.share', { method: 'api.whoami' }, { auth });
  assert.deepEqual((await pooled.request(`link/${token}`)).result, CREATOR);
  await pooled.stop();
});

test('a link survives a dump and restore, and no dump, log or metric holds its token', async () => {
  const token = await share('api.note', { id: 3 });
  const failingToken = await share('api.note', { id: 'invalid' });
  assert.deepEqual([await getStatus(token), await getStatus(failingToken)], [200, 400]);
  await open(token, { method: 'POST' });
  const dump = await runCommand(`${PG_BIN}/pg_dump`, [], { env: app.cluster.env('test'), check: true });
  await app.cluster.createDatabase('restored');
  await runCommand(`${PG_BIN}/psql`, ['-qv', 'ON_ERROR_STOP=1'], {
    env: app.cluster.env('restored'),
    input: dump.stdout,
    check: true,
  });
  const headers = { 'x-request-id': 'restored-link' };
  assert.equal((await app.request(`/db/restored/link/${token}`, { headers })).text, 'note 3');
  await waitUntil(() => app.gateway.output.includes('restored-link'));

  assert.ok((await app.gateway.getMetric('link_requests_total', { result: 'success' })) >= 2);
  assert.ok(dump.stdout.includes(hashToken(token)));
  for (const text of [dump.stdout, app.gateway.output, await app.gateway.getMetricsText()]) {
    assert.ok(!text.includes(token) && !text.includes(failingToken));
  }
});
