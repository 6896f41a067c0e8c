// Signing in, and what a session cookie does and does not authenticate.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { App } from '../../support/app.mjs';
import { openEventStream, sendNotification } from '../../support/events.mjs';
import { WHOAMI_SQL, assertErrorResponse, getEpochSeconds } from '../../support/identity.mjs';
import { makeBasicAuth, makeBearerAuth, signJwt, startApp, waitUntil } from '../../support/index.mjs';
import { callMcp } from '../../support/mcp.mjs';
import { LOGIN_FUNCTION_SQL, getCookie, requestSession, signIn, withCookie } from '../../support/sessions.mjs';

const DAY_SECONDS = 86400;
const PROVIDER_SECRET = 'the-provider-secret-0123456789abcdef';
const app = await startApp({
  roles: ['alice', 'bob', 'visitor'],
  settings: {
    JWT_PROVIDER_SECRET: PROVIDER_SECRET,
    JWT_ISSUER: 'provider',
    JWT_AUDIENCE: 'shop',
    JWT_ALLOWED_ROLES: 'bob',
  },
  sql: `${WHOAMI_SQL} ${LOGIN_FUNCTION_SQL}
    CREATE TABLE api.notes (author text DEFAULT current_user);
    GRANT ALL ON api.notes TO PUBLIC;
    CREATE FUNCTION api.add_note(jsonb) RETURNS text LANGUAGE sql AS 'INSERT INTO api.notes DEFAULT VALUES RETURNING author';
    CREATE FUNCTION api.report(jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql STABLE
      AS $$ SELECT 'report.txt', convert_to(current_user, 'UTF8') $$;
    CREATE FUNCTION api.reject_bob() RETURNS void LANGUAGE plpgsql STABLE AS $$
      BEGIN IF current_user = 'bob' THEN RAISE 'Suspended' USING ERRCODE = 'PT403'; END IF; END $$;
    GRANT EXECUTE ON FUNCTION api.whoami TO visitor;
    SELECT pgarachne.grant_channel('news', 'alice');`,
});

const callWithCookie = (cookie, headers, gateway = app) => gateway.rpc('api.whoami', {}, withCookie(cookie, headers));
const signOut = (cookie, headers, gateway = app) =>
  gateway.request('session', { method: 'DELETE', ...withCookie(cookie, headers) });
const makeProviderToken = (claims) =>
  makeBearerAuth(
    signJwt({ iss: 'provider', aud: 'shop', db_role: 'bob', db_name: 'test', sub: 'u1', ...claims }, PROVIDER_SECRET),
  );

/** Returns the request options with which `fetch` sends `fields` as FormData. */
async function encodeMultipartForm(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  const encoded = new Response(form);
  return { headers: { 'content-type': encoded.headers.get('content-type') }, body: await encoded.text() };
}

describe('signing in', () => {
  test('Basic, a JSON body and a form each start a session', async () => {
    const formHeaders = { 'content-type': 'application/x-www-form-urlencoded' };
    for (const options of [
      { auth: makeBasicAuth('alice') },
      await encodeMultipartForm({ remember: 'on', username: 'alice', password: 'alice_password' }),
      { body: { username: 'alice', password: 'alice_password' } },
      { body: '\ufeff {"username": "alice", "password": "alice_password"}\r\n', headers: formHeaders },
      { body: 'remember=on&password=alice%5Fpassword&username=alice', headers: formHeaders },
      { body: 'username=alice&password=alice_password\r\n', headers: formHeaders },
    ]) {
      const response = await app.request('session', { method: 'POST', ...options });
      const claims = { sub: 'alice', db_role: 'alice', db_name: 'test' };
      assert.deepEqual(response.json, { claims, expires_in: 7 * DAY_SECONDS });
      assert.match(
        response.headers['set-cookie'][0],
        /^pgspindle_session_test=[\w-]{64}; Path=\/; Max-Age=25(92000|919\d\d); HttpOnly; SameSite=Lax$/,
      );
      const cookie = getCookie(response);
      assert.deepEqual((await callWithCookie(`theme=dark; ${cookie}; other=1`)).result, {
        role: 'alice',
        login: 'pgarachne',
        claims,
      });
      assert.deepEqual((await app.request('session', withCookie(cookie))).json, response.json);
    }
  });

  test('a form preserves colons, spaces, plus signs and non-ASCII text', async () => {
    const [username, password] = ['zoë:1', 'a b+c&d=é%'];
    await app.createRole(username);
    await app.sql(`ALTER ROLE "${username}" PASSWORD '${password}'`);
    for (const options of [
      { body: String(new URLSearchParams({ username, password })) },
      await encodeMultipartForm({ username, password }),
    ]) {
      assert.equal((await app.request('session', options)).json.claims.sub, username);
    }
  });

  test('invalid credentials and malformed bodies set no cookie', async () => {
    for (const [status, options] of [
      [401, {}],
      [401, { body: { username: 'alice', password: 'wrong' } }],
      [401, { body: { username: 'alice', password: '' } }],
      [401, { body: { username: 'ali\0ce', password: 'alice_password' } }],
      [400, { body: { username: 'alice', password: 7 } }],
      [400, { body: '{"username"' }],
      [400, { body: 'user=alice&password=alice_password' }],
      [400, await encodeMultipartForm({ username: 'alice' })],
      [400, { body: 'username=alice&password=alice_password', headers: { 'content-type': 'multipart/form-data' } }],
      [413, { body: { username: 'alice', password: 'x'.repeat(20_000) } }],
    ]) {
      const response = await app.request('session', { method: 'POST', ...options });
      assert.deepEqual([response.status, response.headers['set-cookie']], [status, undefined], response.text);
    }
  });

  test('a superuser, and a role that is not granted to the service login, get 403', async () => {
    await app.sql(
      "CREATE ROLE root LOGIN SUPERUSER PASSWORD 'root_password'; CREATE ROLE outsider LOGIN PASSWORD 'outsider_password'",
    );
    for (const user of ['root', 'outsider']) assertErrorResponse(await requestSession(app, user), 403);
    assert.deepEqual(await app.sql("SELECT FROM pgarachne.sessions WHERE role IN ('root', 'outsider')"), []);
  });

  test("a provider's token starts a session that has its claims, without its lifetime", async () => {
    const auth = makeProviderToken({ exp: getEpochSeconds(60), iat: getEpochSeconds(), tenant: 7 });
    const response = await app.request('session', { method: 'POST', auth });
    const claims = { iss: 'provider', aud: 'shop', sub: 'u1', tenant: 7, db_role: 'bob', db_name: 'test' };
    assert.deepEqual(response.json, { claims, expires_in: 7 * DAY_SECONDS });
    assert.deepEqual((await callWithCookie(getCookie(response))).result.claims, claims);

    const restricted = await app.withSettings({ JWT_ALLOWED_ROLES: 'alice' });
    assertErrorResponse(await callWithCookie(getCookie(response), {}, restricted), 401);
    await restricted.stop();
  });

  test('a session whose claims are too large to cache still works', async () => {
    const groups = 'x'.repeat(5000);
    const cookie = getCookie(await app.request('session', { method: 'POST', auth: makeProviderToken({ groups }) }));
    assert.equal((await callWithCookie(cookie)).result.claims.groups, groups);
  });

  test("the gateway's own JWTs, API tokens and an existing session cannot start a session", async () => {
    for (const auth of [app.jwt('alice', { iss: 'provider', aud: 'shop', sub: 'alice' }), await app.apiToken()]) {
      assertErrorResponse(await app.request('session', { method: 'POST', auth }), 403, /identity provider's token/);
    }
    assertErrorResponse(await app.request('session', { method: 'POST', ...withCookie(await signIn(app)) }), 401);
  });

  test("DB_LOGIN_FUNCTION supplies a session's claims, and its exp limits the session", async () => {
    const gateway = await app.withSettings({ DB_LOGIN_FUNCTION: 'auth.sign_in', BASIC_AUTH: false });
    await app.sql("UPDATE auth.users SET claims = $1 WHERE username = 'ada'", [
      { tenant: 7, exp: getEpochSeconds(600) },
    ]);
    const response = await requestSession(gateway, 'ada');
    assert.deepEqual(response.json.claims, { sub: '1', tenant: 7, db_role: 'alice', db_name: 'test' });
    assert.ok(response.json.expires_in <= 600);
    assertErrorResponse(await requestSession(gateway, 'alice'), 401);
    await app.sql(`UPDATE auth.users SET claims = '{"sub": null}' WHERE username = 'grace'`);
    assertErrorResponse(await requestSession(gateway, 'grace'), 403, /sub claim/);
    await gateway.stop();
  });

  test('DB_PRE_REQUEST can reject a sign-in and an existing session', async () => {
    const gateway = await app.withSettings({ DB_PRE_REQUEST: 'api.reject_bob' });
    assert.equal((await requestSession(gateway, 'bob')).status, 403);
    assert.equal((await gateway.request('session', withCookie(await signIn(app, 'bob')))).status, 403);
    await gateway.stop();
  });

  test('only failed sign-ins count toward the login limits, and an exhausted limit does not block a session', async () => {
    const gateway = await app.withSettings({
      LOGIN_RATE_LIMIT: 2,
      LOGIN_RATE_LIMIT_PER_IP: 2,
      LOGIN_RATE_WINDOW: '1h',
    });
    const endedCookie = await signIn(gateway);
    await signOut(endedCookie, {}, gateway);
    for (let count = 0; count < 3; count += 1) {
      assertErrorResponse(await callWithCookie(endedCookie, {}, gateway), 401);
      await signIn(gateway);
    }
    for (const status of [401, 401, 429])
      assertErrorResponse(await requestSession(gateway, 'alice', { password: 'wrong' }), status);
    assertErrorResponse(await requestSession(gateway, 'alice'), 429);
    assert.equal((await callWithCookie(await signIn(app), {}, gateway)).result.role, 'alice');

    const getCount = (event, result) => gateway.gateway.getMetric('pgarachne_session_events_total', { event, result });
    const counts = ['success', 'invalid', 'rate_limited'].map((result) => getCount('sign_in', result));
    assert.deepEqual(await Promise.all([...counts, getCount('sign_out', 'success')]), [4, 2, 2, 1]);
    assert.equal(
      await gateway.gateway.getMetric('pgarachne_auth_requests_total', { type: 'session', result: 'expired' }),
      3,
    );
    await gateway.stop();
  });

  test('without JWT_SECRET, /session is 404', async () => {
    const gateway = await app.withSettings({ JWT_SECRET: undefined });
    assertErrorResponse(await requestSession(gateway, 'alice'), 404, /JWT_SECRET/);
    await gateway.stop();
  });

  test('a sign-in never adopts the cookie that it was sent, and revokes it', async () => {
    const plantedCookie = await signIn(app, 'bob');
    assert.equal((await callWithCookie(plantedCookie)).result.role, 'bob');
    const cookie = await signIn(app, 'alice', { headers: { cookie: plantedCookie } });
    assert.equal((await callWithCookie(cookie)).result.role, 'alice');
    assertErrorResponse(await callWithCookie(plantedCookie), 401);

    const madeUpCookie = `pgspindle_session_test=${'A'.repeat(64)}`;
    assert.notEqual(await signIn(app, 'alice', { headers: { cookie: madeUpCookie } }), madeUpCookie);
    assertErrorResponse(await callWithCookie(madeUpCookie), 401, /not valid/);
  });
});

describe('the cookie', () => {
  test('authenticates downloads, listings and event streams, and no response can be cached for another user', async () => {
    const cookie = await signIn(app);
    const download = await app.request('file', { body: { method: 'api.report' }, ...withCookie(cookie) });
    assert.equal(download.text, 'alice');
    const reads = await Promise.all(
      ['session', 'openapi.json', 'openrpc.json', 'file/api.report'].map((path) =>
        app.request(path, withCookie(cookie)),
      ),
    );
    const stream = await openEventStream(app, 'news', withCookie(cookie));
    for (const { status, headers } of [
      download,
      await requestSession(app, 'alice'),
      await callWithCookie(cookie),
      ...reads,
      stream,
    ]) {
      assert.equal(status, 200);
      assert.match(headers['cache-control'], /no-store|private/);
    }
    for (const { headers } of [...reads, stream]) assert.match(headers.vary, /\bCookie\b/);
    await sendNotification(app, 'news', '1');
    assert.deepEqual(await stream.waitForPayloads(1), ['1']);
    stream.close();
  });

  test('does not break sse/session, with or without an Authorization header', async () => {
    const cookie = await signIn(app, 'bob');
    const streamCookie = getCookie(
      await app.request('sse/session', { method: 'POST', auth: makeBasicAuth('alice'), headers: { cookie } }),
    );
    (await openEventStream(app, 'news', withCookie(`${cookie}; ${streamCookie}`))).close();
    assert.equal(
      getCookie(await app.request('sse/session', { method: 'POST', ...withCookie(cookie) })),
      'pgspindle_sse=',
    );
  });

  test('is not a bearer token, and a bearer token is not a cookie', async () => {
    const cookie = await signIn(app);
    for (const token of [cookie, cookie.split('=')[1]]) {
      assertErrorResponse(await app.rpc('api.whoami', {}, { auth: makeBearerAuth(token) }), 401);
    }
    for (const auth of [app.jwt('alice', { iss: 'provider', aud: 'shop' }), await app.apiToken()]) {
      assertErrorResponse(await callWithCookie(`pgspindle_session_test=${auth.split(' ')[1]}`), 401);
    }
    assertErrorResponse(await app.request('token', { method: 'POST', ...withCookie(cookie) }), 401);
  });

  test('is ignored by MCP, and when there is an Authorization header', async () => {
    const cookie = await signIn(app);
    assert.equal((await callMcp(app, 'tools/list', {}, withCookie(cookie))).status, 401);
    assert.equal(
      (await app.rpc('api.whoami', {}, { auth: makeBasicAuth('bob'), headers: { cookie } })).result.role,
      'bob',
    );
    assertErrorResponse(await app.rpc('api.whoami', {}, { auth: 'Bearer invalid', headers: { cookie } }), 401);
  });

  test('never falls back to ANON_ROLE once it has ended, and only GET session deletes it', async () => {
    const gateway = await app.withSettings({ ANON_ROLE: 'visitor' });
    const cookie = await signIn(gateway);
    await signOut(cookie, {}, gateway);
    const lateCall = await callWithCookie(cookie, {}, gateway);
    assertErrorResponse(lateCall, 401, /expired or been revoked/);
    assert.equal(lateCall.headers['set-cookie'], undefined);
    const { status, headers } = await gateway.request('session', withCookie(cookie));
    assert.equal(status, 401);
    assert.match(headers['set-cookie'][0], /^pgspindle_session_test=; Path=\/; Max-Age=0;/);
    assertErrorResponse(await gateway.request('session'), 401);
    assert.equal((await callWithCookie('other=1', {}, gateway)).result.role, 'visitor');
    await gateway.stop();
  });

  test('belongs to one database, even if its row is copied to another', async () => {
    await app.cluster.createDatabase('second');
    await app.cluster.install('second');
    const second = new App({ cluster: app.cluster, database: 'second' }, app.settings, app.gateway);
    const [firstCookie, secondCookie] = [await signIn(app, 'alice'), await signIn(second, 'bob')];
    const getSubject = async (target) =>
      (await target.request('session', withCookie(`${firstCookie}; ${secondCookie}`))).json.claims.sub;
    assert.deepEqual([await getSubject(app), await getSubject(second)], ['alice', 'bob']);

    const rows = await app.value('SELECT json_agg(s)::text FROM pgarachne.sessions s');
    await second.sql(
      'INSERT INTO pgarachne.sessions SELECT * FROM json_populate_recordset(NULL::pgarachne.sessions, $1)',
      [rows],
    );
    assertErrorResponse(await second.request('session', withCookie(firstCookie.replace('_test=', '_second='))), 401);
    await signOut(`${firstCookie}; ${secondCookie}`, {}, second);
    assert.equal(await getSubject(app), 'alice');
  });

  test('has the __Host- prefix over HTTPS, where a cookie without it is ignored', async () => {
    const gateway = await app.withSettings({ PUBLIC_URL: 'https://api.example.com/v1' });
    const response = await requestSession(gateway, 'alice');
    assert.match(response.headers['set-cookie'][0], /^__Host-pgspindle_session_test=.*; Path=\/; .*; Secure$/);
    const plantedCookie = await signIn(app, 'bob');
    assert.equal((await callWithCookie(`${plantedCookie}; ${getCookie(response)}`, {}, gateway)).result.role, 'alice');
    assertErrorResponse(await callWithCookie(plantedCookie, {}, gateway), 401, /Credentials are required/);
    await gateway.stop();
  });

  test('is rejected when the request has two of that name', async () => {
    assertErrorResponse(await callWithCookie(`${await signIn(app, 'bob')}; ${await signIn(app, 'alice')}`), 401);
  });

  test('never appears in the log', async () => {
    const gateway = await app.withSettings({ LOG_LEVEL: 'DEBUG', ACCESS_LOG: 'all' });
    const cookie = await signIn(gateway);
    const { headers } = await callWithCookie(cookie, {}, gateway);
    await waitUntil(() => gateway.gateway.output.includes(headers['x-request-id']));
    await gateway.stop();
    for (const secret of [cookie.split('=')[1], 'alice_password']) assert.ok(!gateway.gateway.output.includes(secret));
  });
});

describe('cross-origin requests', () => {
  const ALLOWED_ORIGIN = 'https://app.example.com';

  /** The statuses of a sign-in, a write, a download and a sign-out with `headers`. */
  async function getStatuses(gateway, headers) {
    const cookie = await signIn(gateway);
    const responses = [
      await requestSession(gateway, 'bob', { headers }),
      await gateway.rpc('api.add_note', {}, withCookie(cookie, headers)),
      await gateway.request('file', { body: { method: 'api.report' }, ...withCookie(cookie, headers) }),
      await signOut(cookie, headers, gateway),
    ];
    return responses.map(({ status }) => status);
  }

  test('cannot sign in, write or sign out, even with ALLOWED_ORIGINS=*', async () => {
    const gateway = await app.withSettings({ ALLOWED_ORIGINS: `*,${ALLOWED_ORIGIN}` });
    for (const headers of [
      { origin: 'https://evil.example' },
      { origin: 'null' },
      { origin: '*' },
      { origin: 'https://sibling.example.com', 'sec-fetch-site': 'same-site' },
      { origin: gateway.url, 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site' },
    ]) {
      assert.deepEqual(await getStatuses(gateway, headers), [403, 403, 403, 403], JSON.stringify(headers));
    }
    assert.deepEqual(await app.sql('TABLE api.notes'), []);

    for (const headers of [
      { origin: gateway.url },
      { origin: 'https://proxy.example', 'sec-fetch-site': 'same-origin' },
      { origin: ALLOWED_ORIGIN, 'sec-fetch-site': 'same-site' },
    ]) {
      assert.deepEqual(await getStatuses(gateway, headers), [200, 200, 200, 204], JSON.stringify(headers));
    }
    const tokenCall = await gateway.rpc(
      'api.whoami',
      {},
      { auth: makeProviderToken(), headers: { origin: 'https://other.example', cookie: await signIn(gateway) } },
    );
    assert.equal(tokenCall.result.role, 'bob');
    await gateway.stop();
  });

  test('can follow a link with the cookie, but get no permission to read the response', async () => {
    const { status, headers } = await app.request(
      'session',
      withCookie(await signIn(app), { origin: 'https://evil.example', 'sec-fetch-site': 'cross-site' }),
    );
    assert.deepEqual([status, headers['access-control-allow-origin']], [200, undefined]);
  });
});
