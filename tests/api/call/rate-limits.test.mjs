import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runPgspindle, sleep, startApp, startRelay, waitUntil } from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';
import { WAIT_FOR_LOCK_SQL, callTool, holdAdvisoryLock } from '../../support/mcp.mjs';
import { createClientProject } from '../../support/typescript.mjs';
import { startUpload } from '../../support/uploads.mjs';

// So that no window ends during a test.
const PERIOD_SECONDS = 366 * 86400;
const PERIOD = `'${PERIOD_SECONDS} seconds'`;
/** The documented time within which a change applies, and counts reach other gateways. */
const PROPAGATION_MS = 1000;
const ORIGIN = 'https://app.example';

const app = await startApp({
  roles: [
    'alice',
    'bob',
    'every_protocol',
    'keyed',
    'concurrent',
    'shared',
    'changed',
    'app_member',
    'app_anonymous',
    'reported',
  ],
  sql: `
    CREATE TABLE public.writes (id int);
    GRANT ALL ON public.writes TO PUBLIC;
    CREATE FUNCTION api.read(jsonb) RETURNS int LANGUAGE sql STABLE RETURN 1;
    CREATE FUNCTION api.write(jsonb) RETURNS void LANGUAGE sql AS 'INSERT INTO public.writes VALUES (1)';
    CREATE FUNCTION api.fail(p jsonb) RETURNS int LANGUAGE sql RETURN 1 / (p ->> 'divisor')::int;
    CREATE FUNCTION api.wait(jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN ${WAIT_FOR_LOCK_SQL} END $$;
    CREATE FUNCTION api.get_file(jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql
      AS $$ SELECT 'a.txt', 'a'::bytea $$;
    CREATE FUNCTION api.export_invoices(jsonb) RETURNS text LANGUAGE sql RETURN 'exported';
    CREATE FUNCTION api.store(file pgarachne.upload) RETURNS int LANGUAGE sql RETURN length((file).content);
    CREATE FUNCTION api.receive(request pgarachne.http_request) RETURNS int LANGUAGE sql RETURN 1;
    CREATE ROLE keyed_group ROLE keyed;
    SELECT pgarachne.set_rate_limit('every_protocol', 7, ${PERIOD});
    SELECT pgarachne.set_rate_limit('keyed_group', 2, ${PERIOD}, 'api.r*', 'tenant');
    SELECT pgarachne.set_rate_limit('keyed', 3, ${PERIOD}, 'api.read');
    SELECT pgarachne.set_rate_limit('concurrent', 100, ${PERIOD}, max_concurrency => 1);
    SELECT pgarachne.set_rate_limit('shared', 10, ${PERIOD})`,
  settings: { ALLOWED_ORIGINS: ORIGIN, TRUSTED_PROXIES: '127.0.0.1' },
});

const getRemaining = ({ headers }) => Number(/;r=(\d+)/.exec(headers.ratelimit)[1]);

const getStoredCount = (role) =>
  app.value(
    `SELECT sum(c.call_count)::int FROM pgarachne.rate_limit_counts c
     JOIN pgarachne.rate_limits l ON l.id = c.limit_id WHERE l.role = $1`,
    [role],
  );

/** Returns 'ok' or the error code for each call. */
async function runBatch(instance, auth, methods, path = 'jsonrpc') {
  const { json } = await instance.request(path, { auth, body: methods.map((method, id) => ({ method, id })) });
  return json.map(({ error }) => error?.code ?? 'ok');
}

const countAdmitted = async (instance, auth, callCount) =>
  (await runBatch(instance, auth, Array(callCount).fill('api.read'))).filter((code) => code === 'ok').length;

test('every call counts on every protocol, and each protocol rejects the next one', async () => {
  const auth = app.jwt('every_protocol', { sub: 'first' });
  const requests = [
    () => app.rpc('api.read', {}, { auth, headers: { origin: ORIGIN } }),
    () => app.rpc('api.write', {}, { auth }),
    () => app.rpc('api.fail', { divisor: 0 }, { auth }),
    () => app.rpc('api.missing', {}, { auth }),
    () => app.request('jsonrpc', { auth, body: { jsonrpc: '2.0', method: 'api.read' } }),
    () => app.request('file', { auth, body: { method: 'api.get_file' } }),
    () => callTool(app, 'api_read', {}, { auth }),
  ];
  const remaining = [];
  for (const sendRequest of requests) remaining.push(getRemaining(await sendRequest()));
  assert.deepEqual(remaining, [6, 5, 4, 3, 2, 1, 0]);

  const rejections = [];
  for (const sendRequest of requests) rejections.push(await sendRequest());
  for (const { status, headers } of rejections) {
    assert.equal(status, 429);
    assert.equal(headers.ratelimit, `"1";r=0;t=${headers['retry-after']}`);
    assert.equal(headers['ratelimit-policy'], `"1";q=7;w=${PERIOD_SECONDS}`);
  }
  const [{ error, headers }] = rejections;
  assert.deepEqual([error.code, error.data.retry_after], [-32013, headers['retry-after']]);
  assert.equal(rejections.at(-1).error.code, -31013);
  assert.match(headers['access-control-expose-headers'], /Retry-After, RateLimit, RateLimit-Policy/);
  assert.equal(await app.value('SELECT count(*)::int FROM public.writes'), 1);
  const labels = { limit: 'every_protocol * sub', reason: 'call_count' };
  assert.equal(await app.gateway.getMetric('rate_limit_rejections_total', labels), requests.length);
  await app.gateway.waitForLog(/"method":"api.write".*"status":429.*rate limit every_protocol \* sub/);
  assert.equal((await app.rpc('api.read')).headers.ratelimit, undefined);
});

test('uploads and webhooks count once, and an upload over the limit is rejected before its body', async () => {
  const auth = app.jwt('every_protocol', { sub: 'uploader' });
  const paths = ['upload/api.store', 'upload/api.store', 'upload/api.missing', 'webhook/api.receive'];
  const responses = [];
  for (const path of [...paths, ...paths]) responses.push(await app.request(path, { auth, body: 'content' }));
  assert.deepEqual(responses.map(getRemaining), [6, 5, 4, 3, 2, 1, 0, 0]);
  assert.deepEqual(
    responses.map(({ status }) => status),
    [200, 200, 404, 200, 200, 200, 404, 429],
  );
  const upload = startUpload(app, 'api.store', { auth, headers: { expect: '100-continue' } });
  const { status, error } = await upload.reply;
  assert.deepEqual([status, error.code, upload.hasContinued], [429, -32013, false]);
  upload.abort();
});

test('an upload that is refused for its body counts', async () => {
  const auth = app.jwt('every_protocol', { sub: 'invalid-uploader' });
  const headers = { 'content-type': 'multipart/form-data; boundary=B' };
  const responses = [];
  while (responses.length < 8)
    responses.push(await app.request('upload/api.store', { auth, headers, body: '--B\r\nx' }));
  assert.deepEqual(
    responses.map(({ status }) => status),
    [...Array(7).fill(400), 429],
  );
});

test('each API token without a sub claim has its own count, unless the limit is keyed by another claim', async () => {
  const countForTwoTokens = async (role) => [
    await countAdmitted(app, await app.apiToken(role), 9),
    await countAdmitted(app, await app.apiToken(role), 9),
  ];
  assert.deepEqual(await countForTwoTokens('every_protocol'), [7, 7]);
  assert.deepEqual(await countForTwoTokens('keyed'), [2, 0]);
});

test('each call of a batch counts once, and an atomic batch over the limit commits nothing', async () => {
  const makeAuth = (sub) => app.jwt('every_protocol', { sub });
  assert.deepEqual(await runBatch(app, makeAuth('batch'), Array(9).fill('api.read')), [
    ...Array(7).fill('ok'),
    -32013,
    -32013,
  ]);
  await app.sql('DELETE FROM public.writes');
  assert.deepEqual(await runBatch(app, makeAuth('atomic'), Array(8).fill('api.write'), 'jsonrpc?atomic=true'), [
    ...Array(7).fill(-32011),
    -32013,
  ]);
  assert.equal(await app.value('SELECT count(*)::int FROM public.writes'), 0);
  const auth = makeAuth('parallel');
  const responses = await Promise.all(Array.from({ length: 30 }, () => app.rpc('api.read', {}, { auth })));
  assert.equal(responses.filter(({ status }) => status === 200).length, 7);
});

test('limits combine by role membership, pattern and claim, with the address in place of a missing claim', async () => {
  const getStatus = async (claims, address = '192.0.2.1', method = 'API.Read') =>
    (await app.rpc(method, {}, { auth: app.jwt('keyed', claims), headers: { 'x-forwarded-for': address } })).status;
  for (const [expected, ...args] of [
    [200, { sub: 'a', tenant: 1 }],
    [200, { sub: 'b', tenant: '1' }],
    [429, { sub: 'a', tenant: 1 }],
    [200, { sub: 'a', tenant: 1 }, undefined, 'api.write'],
    // The rejected call did not count towards the three of subject a.
    [200, { sub: 'a', tenant: 2 }],
    [200, { sub: 'a', tenant: 3 }],
    [429, { sub: 'a', tenant: 4 }],
    [200, { sub: 'c' }, '2001:db8::1'],
    [200, { sub: 'd', tenant: null }, '2001:db8::2'],
    [429, { sub: 'e' }, '2001:db8::3'],
    [200, { sub: 'e' }, '2001:db8:1::3'],
  ]) {
    assert.equal(await getStatus(...args), expected, JSON.stringify(args));
  }
});

test('max_concurrency rejects a second request of one key until the first has ended', async () => {
  const auth = app.jwt('concurrent', { sub: 'first' });
  const lock = await holdAdvisoryLock(app);
  const blocked = app.rpc('api.wait', {}, { auth });
  await lock.waitUntilBlocked();
  const { status, headers } = await app.rpc('api.read', {}, { auth });
  assert.deepEqual([status, headers['retry-after']], [429, '1']);
  assert.match(headers.ratelimit, /;r=99;.*-concurrency";r=0$/);
  assert.equal((await app.rpc('api.read', {}, { auth: app.jwt('concurrent', { sub: 'second' }) })).status, 200);
  await lock.release();
  await blocked;
  await app.rpc('api.fail', { divisor: 0 }, { auth });
  assert.deepEqual(await runBatch(app, auth, ['api.read', 'api.write'], 'jsonrpc?atomic=true'), ['ok', 'ok']);
});

test('a new, changed or removed limit applies within a second, and a new window admits calls again', async () => {
  const auth = app.jwt('changed', { sub: 'user' });
  assert.equal(await countAdmitted(app, auth, 5), 5);
  for (const [statement, expected] of [
    [`set_rate_limit('changed', 2, ${PERIOD})`, 2],
    [`set_rate_limit('changed', 3, ${PERIOD})`, 1],
    ["remove_rate_limit('changed')", 5],
  ]) {
    await app.sql(`SELECT pgarachne.${statement}`);
    await sleep(PROPAGATION_MS);
    assert.equal(await countAdmitted(app, auth, 5), expected, statement);
  }
  await app.sql("SELECT pgarachne.set_rate_limit('changed', 1, '1 second')");
  await waitUntil(async () => (await countAdmitted(app, auth, 5)) < 5);
  await sleep(1000);
  assert.equal((await app.rpc('api.read', {}, { auth })).status, 200);
});

test('a removed limit does not outlive the lookup of an unknown method', async () => {
  const getStatus = async (method) => (await app.rpc(method, {}, { auth: app.jwt('bob') })).status;
  assert.equal(await getStatus('api.read'), 200);
  await app.sql(`SELECT pgarachne.set_rate_limit('bob', 1, ${PERIOD})`);
  assert.equal(await getStatus('api.unknown'), 404);
  await app.sql("SELECT pgarachne.remove_rate_limit('bob')");
  await sleep(PROPAGATION_MS);
  assert.deepEqual([await getStatus('api.unknown'), await getStatus('api.unknown')], [404, 404]);
});

test('gateways share a quota, rejected calls send no statement, and an idle gateway sends no query', async () => {
  const auth = app.jwt('shared', { sub: 'user' });
  assert.equal(await countAdmitted(app, auth, 6), 6);
  await waitUntil(async () => (await getStoredCount('shared')) === 6);

  const relay = await startRelay(app.cluster.port);
  const second = await app.withSettings({ DB_PORT: relay.port });
  // Without a call that counts, this waits until the new gateway has opened its connection.
  await second.rpc('api.read');
  assert.equal(await countAdmitted(second, auth, 6), 4);
  await waitUntil(async () => (await getStoredCount('shared')) === 10);
  await sleep(PROPAGATION_MS);
  assert.equal(await countAdmitted(app, auth, 1), 0);

  const initialRoundTrips = relay.counts.roundTrips;
  const methods = Array.from({ length: 500 }, (_, index) => (index % 2 ? 'api.write' : `api.missing_${index}`));
  assert.deepEqual(new Set(await runBatch(second, auth, methods)), new Set([-32013]));
  assert.ok(relay.counts.roundTrips - initialRoundTrips < methods.length / 10);

  await waitUntil(async () => {
    const { roundTrips } = relay.counts;
    await sleep(1000);
    return relay.counts.roundTrips === roundTrips;
  });
  await second.stop();
});

test('counts are shared under SERIALIZABLE, and while a synchronous standby is down', async (context) => {
  await app.sql(`SELECT pgarachne.set_rate_limit('reported', 10, ${PERIOD});
                 ALTER ROLE pgarachne SET default_transaction_isolation = 'serializable'`);
  const serializable = await app.withSettings();
  const setStandbyNames = async (names) => {
    await app.sql(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
    await app.sql('SELECT pg_reload_conf()');
    await waitUntil(async () => (await app.value('SHOW synchronous_standby_names')) === names);
    // The checkpointer publishes the setting. It has reloaded it by the end of a checkpoint that starts afterwards.
    await app.sql('CHECKPOINT');
  };
  context.after(async () => {
    await setStandbyNames('');
    await app.sql('ALTER ROLE pgarachne RESET default_transaction_isolation');
    await serializable.stop();
  });
  const auth = app.jwt('reported', { sub: 'user' });
  const waitForStoredCount = (count) => waitUntil(async () => (await getStoredCount('reported')) === count);
  await serializable.rpc('api.read', {}, { auth });
  await waitForStoredCount(1);

  // This transaction stands for another gateway's report.
  const client = await app.connect();
  await client.query('BEGIN; UPDATE pgarachne.rate_limit_revision SET revision = revision');
  const call = serializable.rpc('api.read', {}, { auth });
  await waitUntil(() => app.value('SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)'));
  await client.query('COMMIT');
  await client.end();
  await call;
  await waitForStoredCount(2);

  await setStandbyNames('missing');
  await serializable.rpc('api.read', {}, { auth });
  await waitForStoredCount(3);
});

test('a gateway that cannot share counts enforces the limit alone, and doctor prints the fix', async () => {
  const runDoctor = async () =>
    JSON.parse((await runPgspindle(['doctor', '--json'], { env: app.cluster.env('test') })).stdout);
  const getFindings = async () => (await runDoctor()).findings.filter(({ check }) => check === 'rate_limit');
  await app.sql(`REVOKE ALL ON FUNCTION pgarachne.exchange_rate_limit_counts FROM pgarachne;
                 SELECT pgarachne.set_rate_limit('bob', 1, '1 hour', 'api.misspelt_*')`);
  assert.equal(await countAdmitted(app, app.jwt('shared', { sub: 'alone' }), 12), 10);
  await app.gateway.waitForLog(/Cannot share rate limit counts.*permission denied/);

  assert.ok((await runDoctor()).rate_limits.includes('bob: 1 calls of api.misspelt_* in 1 hour for each sub'));
  const findings = await getFindings();
  assert.equal(findings.length, 2);
  for (const { fix } of findings) await app.sql(fix);
  assert.deepEqual(await getFindings(), []);
});

test('only an administrator sets limits, only the service login reports counts, and bad arguments fail', async () => {
  for (const statement of [
    "set_rate_limit('bob', 1, '1 hour')",
    "remove_rate_limit('shared')",
    "exchange_rate_limit_counts('[]', 0, 1)",
  ]) {
    await assert.rejects(app.sql(`SELECT pgarachne.${statement}`, [], { user: 'alice' }), { code: '42501' });
  }
  for (const [args, message] of [
    ["'nobody', 1, '1 hour'", /does not exist/],
    ["'bob', 0, '1 hour'", /call_count/],
    ["'bob', 1, '1.5 seconds'", /period/],
    ["'bob', 1, '2 years'", /period/],
    ["'bob', 1, '1 hour', '*.read'", /method_pattern/],
    ["'bob', 1, '1 hour', 'read'", /method_pattern/],
    ["'bob', 1, '1 hour', max_concurrency => 0", /max_concurrency/],
  ]) {
    await assert.rejects(app.sql(`SELECT pgarachne.set_rate_limit(${args})`), { message });
  }
});

test('OpenAPI describes the 429 of a method', async () => {
  const { json } = await app.request('openapi.json', { auth: app.jwt() });
  const [, { post }] = Object.entries(json.paths).find(([path]) => path.endsWith('/api.read'));
  assert.equal(post.responses[429].$ref, '#/components/responses/RateLimited');
  assert.deepEqual(Object.keys(json.components.responses.RateLimited.headers), [
    'Retry-After',
    'RateLimit',
    'RateLimit-Policy',
  ]);
});

test("the how-to's SQL and client code work for an administrator who is not a superuser", async () => {
  const [setLimits, usage, removeLimit] = readPage('docs/how-to/rate-limits.md').blocks.map(({ code }) => code);
  await app.sql('GRANT pgarachne_admin TO bob');
  await app.sql(setLimits, undefined, { user: 'bob' });
  const makeToken = (sub) => app.jwt('app_member', { sub, tenant_id: 'acme' }).split(' ')[1];
  const { stdout } = await runPgspindle(['client', '--url', app.base], {
    env: { PGSPINDLE_TOKEN: makeToken('first') },
    check: true,
  });
  const project = createClientProject(stdout, { 'usage.ts': usage });
  assert.equal((await project.compile('typescript-7')).output, '');
  const [{ Client }, { exportInvoices }] = [
    await project.importModule('api.js'),
    await project.importModule('usage.js'),
  ];
  const runExport = (sub) => exportInvoices(new Client({ url: app.base, token: makeToken(sub) }));
  await sleep(PROPAGATION_MS);
  for (const sub of ['first', 'second', 'third']) assert.equal(await runExport(sub), 'exported');
  assert.match(await runExport('fourth'), /^Try again in \d+ seconds$/);
  await app.sql(removeLimit, undefined, { user: 'bob' });
  await waitUntil(async () => (await runExport('fourth')) === 'exported');
});
