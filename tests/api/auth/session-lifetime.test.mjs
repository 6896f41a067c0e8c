// How sessions are stored, checked, renewed and ended.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openEventStream } from '../../support/events.mjs';
import { WHOAMI_SQL, assertErrorResponse } from '../../support/identity.mjs';
import { makeBasicAuth, runPgspindle, sleep, startApp, waitUntil } from '../../support/index.mjs';
import {
  LOGIN_FUNCTION_SQL,
  REVOCATION_MS,
  getCookie,
  getSessionId,
  requestSession,
  signIn,
  withCookie,
} from '../../support/sessions.mjs';

const PERMISSION_DENIED = { code: '42501' };

const app = await startApp({
  postgres: { config: { log_statement: 'all' } },
  sql: `${WHOAMI_SQL} ${LOGIN_FUNCTION_SQL}
    CREATE FUNCTION api.sign_out_everywhere(jsonb) RETURNS integer LANGUAGE sql AS 'SELECT pgarachne.revoke_own_sessions()';
    SELECT pgarachne.grant_channel('news', 'public');`,
});
const otherApp = await app.withSettings({ DB_LOGIN_FUNCTION: 'auth.sign_in' });

const callWithCookie = (gateway, cookie) => gateway.rpc('api.whoami', {}, withCookie(cookie));
const updateRow = (cookie, assignments) =>
  app.sql(`UPDATE pgarachne.sessions SET ${assignments} WHERE id = $1`, [getSessionId(cookie)]);

/** Asserts the status of a call with each cookie, on both gateways. */
async function assertStatuses(cookies, expectedStatuses) {
  for (const gateway of [app, otherApp]) {
    const responses = await Promise.all(cookies.map((cookie) => callWithCookie(gateway, cookie)));
    assert.deepEqual(
      responses.map(({ status }) => status),
      expectedStatuses,
    );
  }
}

test('a session works on a gateway that starts later, but not under another JWT_SECRET', async () => {
  const cookie = await signIn(app);
  for (const [settings, status] of [
    [{}, 200],
    [{ JWT_SECRET: 'x'.repeat(32) }, 401],
    [{ SESSION_MAX_AGE: '1ms' }, 401],
  ]) {
    const gateway = await app.withSettings(settings);
    assert.equal((await callWithCookie(gateway, cookie)).status, status);
    await gateway.stop();
  }
});

test("signing out ends copies of the cookie and its streams, and leaves the user's other sessions", async () => {
  const [cookie, otherCookie] = [await signIn(app), await signIn(app)];
  await assertStatuses([cookie, otherCookie], [200, 200]);
  const [stream, otherStream] = await Promise.all(
    [cookie, otherCookie].map((value) => openEventStream(otherApp, 'news', withCookie(value))),
  );
  for (let count = 0; count < 2; count += 1) {
    const { status, headers } = await app.request('session', { method: 'DELETE', ...withCookie(cookie) });
    assert.equal(status, 204);
    assert.match(headers['set-cookie'][0], /=; Path=\/; Max-Age=0;/);
  }
  assertErrorResponse(await callWithCookie(app, cookie), 401);
  await sleep(REVOCATION_MS);
  await assertStatuses([cookie, otherCookie], [401, 200]);
  assert.equal(await stream.waitForClose(), 'access_withdrawn');
  assert.ok(!otherStream.isClosed);
  otherStream.close();
});

test('the stream cookie is deleted by a sign-in, a sign-out, and the report of an ended session', async () => {
  const [streamCookie] = (await app.request('sse/session', { method: 'POST', auth: app.jwt('bob') })).headers[
    'set-cookie'
  ];
  const expected = streamCookie.replace(/=[^;]*/, '=').replace(/Max-Age=\d+/, 'Max-Age=0');
  const signedIn = await requestSession(app, 'alice');
  const options = withCookie(getCookie(signedIn));
  const signedOut = await app.request('session', { method: 'DELETE', ...options });
  for (const { headers } of [signedIn, signedOut, await app.request('session', options)]) {
    assert.deepEqual(headers['set-cookie'].slice(1), [expected]);
  }
});

test("revoke_sessions and revoke_own_sessions end one subject's sessions within a second", async () => {
  await app.sql('DELETE FROM pgarachne.sessions');
  const cookies = [
    await signIn(app, 'bob'),
    await signIn(app, 'bob'),
    await signIn(otherApp, 'ada'),
    await signIn(otherApp, 'ada'),
    await signIn(otherApp, 'grace'),
    await signIn(app, 'alice'),
  ];
  await assertStatuses(cookies, [200, 200, 200, 200, 200, 200]);
  assert.equal(await app.value("SELECT pgarachne.revoke_sessions('bob')"), 2);
  assert.equal((await app.rpc('api.sign_out_everywhere', {}, withCookie(cookies[2]))).result, 2);
  assert.equal((await app.rpc('api.sign_out_everywhere', {}, { auth: app.jwt('alice') })).result, 0);
  await sleep(REVOCATION_MS);
  await assertStatuses(cookies, [401, 401, 401, 401, 200, 200]);
  assert.equal((await app.rpc('api.sign_out_everywhere', {}, { auth: makeBasicAuth('alice') })).result, 1);
});

test("a database login cannot read the table, use the gateway's functions or revoke another subject's sessions", async () => {
  const cookie = await signIn(app, 'alice');
  for (const sql of [
    'TABLE pgarachne.sessions',
    "SELECT pgarachne.revoke_sessions('alice')",
    `SELECT pgarachne.delete_session('${getSessionId(cookie)}')`,
    `SELECT pgarachne.read_session('${getSessionId(cookie)}', '1 day')`,
    "SELECT pgarachne.poll_session_revocations('')",
    'TABLE pgarachne.session_revocations',
  ]) {
    await assert.rejects(app.sql(sql, [], { user: 'bob' }), PERMISSION_DENIED);
  }
  const impersonation = `SET request.jwt.claims = '{"sub": "alice"}'; SELECT pgarachne.revoke_own_sessions()`;
  assert.equal(await app.value(impersonation, [], { user: 'bob' }), 0);
  await assertStatuses([cookie], [200]);
});

test('access to the table can neither use a session nor forge one', async () => {
  const [victimCookie, swappedCookie, editedCookie] = [
    await signIn(app, 'alice'),
    await signIn(app, 'bob'),
    await signIn(app, 'bob'),
  ];
  const [row] = await app.sql('SELECT * FROM pgarachne.sessions WHERE id = $1', [getSessionId(victimCookie)]);
  assert.ok(!JSON.stringify(row).includes(victimCookie.split('=')[1]));
  const madeUpCookie = `pgspindle_session_test=${'B'.repeat(64)}`;
  await updateRow(victimCookie, `id = '${getSessionId(madeUpCookie)}'`);
  await updateRow(swappedCookie, `encrypted_state = '${row.encrypted_state}'`);
  await updateRow(editedCookie, "subject = 'alice', role = 'alice', role_id = 'alice'");
  const cookiesFromRow = [row.id, row.encrypted_state].map((value) => `pgspindle_session_test=${value}`);
  await sleep(REVOCATION_MS);
  await assertStatuses([madeUpCookie, swappedCookie, editedCookie, ...cookiesFromRow], [401, 401, 401, 401, 401]);
});

test("a password's session ends with its role's LOGIN or VALID UNTIL, and is not inherited by a new role", async () => {
  const roles = ['disabled', 'expired', 'dropped'];
  const cookies = [];
  for (const role of roles) {
    await app.createRole(role);
    cookies.push(await signIn(app, role));
  }
  await assertStatuses(cookies, [200, 200, 200]);
  await app.sql(
    "ALTER ROLE disabled NOLOGIN; ALTER ROLE expired VALID UNTIL '2001-01-01'; DROP OWNED BY dropped; DROP ROLE dropped",
  );
  await app.createRole('dropped');
  await sleep(REVOCATION_MS);
  await assertStatuses(cookies, [401, 401, 401]);
});

test('use renews a session up to its maximum age, and expired rows are deleted', async () => {
  const [usedCookie, oldCookie, idleCookie, abandonedCookie] = [
    await signIn(app),
    await signIn(app),
    await signIn(app),
    await signIn(app),
  ];
  await assertStatuses([usedCookie, oldCookie, idleCookie], [200, 200, 200]);
  await sleep(REVOCATION_MS);
  await updateRow(usedCookie, "expires_at = now() + '1 hour'");
  await updateRow(oldCookie, "expires_at = now() + '1 hour', max_expires_at = now() + '2 days'");
  for (const cookie of [idleCookie, abandonedCookie]) await updateRow(cookie, 'expires_at = now()');
  const cookies = [usedCookie, oldCookie, idleCookie, abandonedCookie];
  const getRemainingDays = (cookie) =>
    app.value(
      'SELECT round(extract(epoch FROM expires_at - now()) / 86400)::int FROM pgarachne.sessions WHERE id = $1',
      [getSessionId(cookie)],
    );
  await waitUntil(async () => {
    await assertStatuses(cookies.slice(0, 3), [200, 200, 401]);
    assert.deepEqual(await Promise.all(cookies.map(getRemainingDays)), [7, 2, undefined, undefined]);
    return true;
  });
});

test('SESSION_IDLE_TIMEOUT ends a cached session that is not used, while other sessions are used', async () => {
  const gateway = await app.withSettings({ SESSION_IDLE_TIMEOUT: '3s' });
  const cookie = await signIn(gateway, 'bob');
  await callWithCookie(gateway, cookie);
  await waitUntil(
    async () => {
      await callWithCookie(gateway, await signIn(gateway));
      return !(await app.value('SELECT true FROM pgarachne.sessions WHERE id = $1', [getSessionId(cookie)]));
    },
    { interval: 300 },
  );
  await sleep(REVOCATION_MS);
  assertErrorResponse(await callWithCookie(gateway, cookie), 401);
  await gateway.stop();
});

test('a session whose row is locked ends at its stored expiry, whether or not it is in use', async (context) => {
  const gateway = await app.withSettings({ SESSION_IDLE_TIMEOUT: '2s' });
  const [idleCookie, usedCookie] = [await signIn(gateway), await signIn(gateway)];
  const client = await app.connect();
  context.after(() => client.end());
  await client.query('BEGIN');
  await client.query('SELECT FROM pgarachne.sessions WHERE id = ANY ($1) FOR UPDATE', [
    [idleCookie, usedCookie].map(getSessionId),
  ]);
  await waitUntil(async () => (await callWithCookie(gateway, usedCookie)).status === 401);
  assertErrorResponse(await callWithCookie(gateway, idleCookie), 401);
  await gateway.stop();
});

test('a session in constant use is renewed in the background', async () => {
  const gateway = await app.withSettings({ SESSION_IDLE_TIMEOUT: '30s' });
  const cookie = await signIn(gateway);
  const getExpiry = () => app.value('SELECT expires_at FROM pgarachne.sessions WHERE id = $1', [getSessionId(cookie)]);
  const initialExpiry = await getExpiry();
  await waitUntil(async () => {
    assert.equal((await callWithCookie(gateway, cookie)).status, 200);
    return (await getExpiry()) > initialExpiry && app.cluster.log.includes('pgarachne.renew_sessions($1');
  });
  await gateway.stop();
});

test("a session is renewed even if each of its uses directly follows another session's poll", async () => {
  const gateway = await app.withSettings({ SESSION_IDLE_TIMEOUT: '10s' });
  const cookies = [await signIn(app, 'alice'), await signIn(app, 'bob')];
  for (const cookie of cookies) {
    await callWithCookie(gateway, cookie);
    await updateRow(cookie, "expires_at = now() + '1 hour'");
  }
  await sleep(REVOCATION_MS);
  for (const cookie of cookies) assert.equal((await callWithCookie(gateway, cookie)).status, 200);
  const isRenewedSql = "SELECT expires_at <= now() + '10 seconds' FROM pgarachne.sessions WHERE id = $1";
  assert.equal(await app.value(isRenewedSql, [getSessionId(cookies[1])]), true);
  await gateway.stop();
});

test('a subject keeps its 100 most recently used sessions', async () => {
  const oldestCookie = await signIn(otherApp, 'grace');
  await updateRow(oldestCookie, "expires_at = now() + '1 hour'");
  await app.sql(
    `INSERT INTO pgarachne.sessions SELECT gen_random_uuid(), '2', 'alice', 'alice', false, '', now(), now() + '1 day', now() + '1 day' FROM generate_series(1, 120)`,
  );
  const cookie = await signIn(otherApp, 'grace');
  assert.equal(await app.value("SELECT count(*)::int FROM pgarachne.sessions WHERE subject = '2'"), 100);
  await sleep(REVOCATION_MS);
  await assertStatuses([oldestCookie, cookie], [401, 200]);
});

test('an uncommitted revocation blocks neither calls nor sign-ins', async () => {
  const cookie = await signIn(app, 'bob');
  await updateRow(cookie, "expires_at = now() + '1 hour'");
  const client = await app.connect();
  await client.query("BEGIN; SELECT pgarachne.revoke_sessions('bob')");
  await assertStatuses([cookie, await signIn(app, 'bob')], [200, 200]);
  await client.query('COMMIT');
  await client.end();
  await sleep(REVOCATION_MS);
  await assertStatuses([cookie], [401]);
});

test('signing out during a renewal succeeds if the default isolation level is SERIALIZABLE', async () => {
  await app.sql("ALTER ROLE pgarachne SET default_transaction_isolation = 'serializable'");
  const gateway = await app.withSettings();
  const cookie = await signIn(gateway);
  const client = await app.connect();
  await client.query('BEGIN');
  await client.query('UPDATE pgarachne.sessions SET expires_at = expires_at WHERE id = $1', [getSessionId(cookie)]);
  const signOut = gateway.request('session', { method: 'DELETE', ...withCookie(cookie) });
  await waitUntil(() => app.value('SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)'));
  await client.query('COMMIT');
  await client.end();
  await app.sql('ALTER ROLE pgarachne RESET default_transaction_isolation');
  assert.equal((await signOut).status, 204);
  assertErrorResponse(await callWithCookie(gateway, cookie), 401);
  await gateway.stop();
});

test('a session is renewed and can read while a synchronous standby is down', async (context) => {
  const cookie = await signIn(app);
  await updateRow(cookie, "expires_at = now() + '1 hour'");
  const setStandbyNames = async (names) => {
    await app.sql(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
    await app.sql('SELECT pg_reload_conf()');
    await waitUntil(async () => (await app.value('SHOW synchronous_standby_names')) === names);
  };
  context.after(() => setStandbyNames(''));
  await setStandbyNames('missing');
  // The checkpointer publishes the setting. It has reloaded it by the end of a checkpoint that starts afterwards.
  await app.sql('CHECKPOINT');
  await sleep(REVOCATION_MS);
  assert.equal((await app.request('session', withCookie(cookie))).status, 200);
  const isRenewedSql = "SELECT expires_at > now() + '6 days' FROM pgarachne.sessions WHERE id = $1";
  assert.equal(await app.value(isRenewedSql, [getSessionId(cookie)]), true);
});

test('all sessions in use share two polls a second, which stop when they are idle', async () => {
  const gateway = await app.withSettings();
  const cookies = await Promise.all(Array.from({ length: 8 }, () => signIn(otherApp, 'ada')));
  const callAll = () => Promise.all(cookies.map(async (cookie) => (await callWithCookie(gateway, cookie)).result));
  await callAll();
  const countQueries = () =>
    app.cluster.log.match(/pgarachne\.(poll_session_revocations|read_session|renew_sessions)\(\$1/g).length;
  const [startTime, initialCount] = [performance.now(), countQueries()];
  while (performance.now() < startTime + 2000) await callAll();
  await sleep(REVOCATION_MS);
  const queryCount = countQueries() - initialCount;
  assert.ok(queryCount >= 1 && queryCount <= 2 + (performance.now() - startTime) / 500, `${queryCount} queries`);

  await sleep(1500);
  assertErrorResponse(await callWithCookie(gateway, `pgspindle_session_test=${'C'.repeat(64)}`), 401);
  assert.equal(countQueries() - initialCount, queryCount);
  await gateway.stop();
});

test('doctor prints the GRANT that another service login needs for sessions', async () => {
  await app.sql("CREATE ROLE gateway LOGIN NOINHERIT PASSWORD 'gateway_password' IN ROLE alice");
  const getFindings = async () => {
    const env = {
      ...app.cluster.env('test'),
      DB_USER: 'gateway',
      JWT_SECRET: 's'.repeat(32),
      WEBAUTHN_RP_ID: 'example.com',
    };
    return JSON.parse((await runPgspindle(['doctor', '--json'], { env })).stdout).findings.filter(
      ({ check }) => check === 'sign_in_privileges',
    );
  };
  const findings = await getFindings();
  assert.deepEqual(
    findings.map(({ problem }) => /sessions|passkeys/.exec(problem)[0]),
    ['passkeys', 'sessions'],
  );
  for (const { fix } of findings) await app.sql(fix);
  assert.deepEqual(await getFindings(), []);
  const gateway = await app.withSettings({ DB_USER: 'gateway', PGPASSWORD: 'gateway_password' });
  const cookie = await signIn(gateway);
  assert.ok((await gateway.rpc('api.sign_out_everywhere', {}, withCookie(cookie))).result >= 1);
  await gateway.stop();
});

test('the log lines about failed session queries are sampled', async (context) => {
  const cookie = await signIn(app);
  await app.sql('REVOKE ALL ON FUNCTION pgarachne.delete_session FROM pgarachne');
  context.after(() => app.sql('GRANT EXECUTE ON FUNCTION pgarachne.delete_session TO pgarachne'));
  const signOut = async () => (await app.request('session', { method: 'DELETE', ...withCookie(cookie) })).status;
  await waitUntil(async () => {
    assert.deepEqual(await Promise.all(Array.from({ length: 25 }, signOut)), Array(25).fill(500));
    return /checks the privileges of DB_USER.*suppressed/.test(app.gateway.output);
  });
});

test('a database outage gives 503 and keeps the cookie', async () => {
  const cookie = await signIn(app);
  await assertStatuses([cookie], [200]);
  await app.cluster.stop();
  await sleep(REVOCATION_MS);
  for (const method of ['GET', 'DELETE']) {
    const { status, headers } = await app.request('session', { method, ...withCookie(cookie) });
    assert.deepEqual([status, headers['set-cookie']], [503, undefined]);
  }
  await app.cluster.start();
  await waitUntil(async () => (await callWithCookie(app, cookie)).status === 200);
});
