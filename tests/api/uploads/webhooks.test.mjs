import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { startApp, waitUntil } from '../../support/index.mjs';

const app = await startApp({
  roles: ['alice', 'anon'],
  settings: { ANON_ROLE: 'anon' },
  sql: `
    CREATE TABLE api.events (body bytea);
    CREATE FUNCTION api.echo(request pgarachne.http_request) RETURNS jsonb LANGUAGE sql STABLE
      RETURN to_jsonb(request) || jsonb_build_object('role', current_user, 'body', encode((request).body, 'hex'));
    CREATE FUNCTION api.record(pgarachne.http_request) RETURNS void LANGUAGE sql
      BEGIN ATOMIC INSERT INTO api.events VALUES (($1).body); END;
    CREATE FUNCTION api.respond(request pgarachne.http_request) RETURNS pgarachne.http_response LANGUAGE sql BEGIN ATOMIC
      INSERT INTO api.events VALUES ('respond');
      SELECT ((request).query ->> 'status')::int, ((request).query ->> 'headers')::jsonb, nullif((request).body, '');
    END;
    CREATE FUNCTION api.nothing(request pgarachne.http_request) RETURNS json LANGUAGE sql RETURN NULL::json;
    CREATE FUNCTION api.refuse(request pgarachne.http_request) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
      IF request.method = 'GET' THEN RAISE 'Invalid signature' USING ERRCODE = 'PT400'; END IF;
      RAISE 'cannot parse %', convert_from(request.body, 'UTF8');
    END $$;
    CREATE FUNCTION api.overloaded(request pgarachne.http_request) RETURNS text LANGUAGE sql RETURN 'webhook';
    CREATE FUNCTION api.overloaded(name text) RETURNS text LANGUAGE sql RETURN 'method';
    CREATE FUNCTION api.plain(p jsonb) RETURNS jsonb LANGUAGE sql RETURN p;
    GRANT ALL ON api.events TO anon, alice;
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA api TO anon;
    CREATE FUNCTION api.members_only(request pgarachne.http_request) RETURNS text LANGUAGE sql RETURN current_user;
    ALTER ROLE anon SET bytea_output = 'escape';`,
});

const countEvents = (body) => app.value('SELECT count(*)::int FROM api.events WHERE body = $1', [Buffer.from(body)]);
const respond = (status, headers, body = '') =>
  app.request(`webhook/api.respond?${new URLSearchParams({ status, headers: JSON.stringify(headers) })}`, { body });

test('the function gets the body byte for byte, with the method and the query', async () => {
  for (const body of [
    Buffer.from('\uFEFF{ "b":1e999999,\r\n"b" : "\\u0000" } '),
    randomBytes(300_000),
    Buffer.alloc(0),
  ]) {
    const { status, json } = await app.request('webhook/api.echo?a=1&a=2&b=%C3%A9+x', { body });
    assert.deepEqual(
      [status, json.method, json.query, json.body, json.role],
      [200, 'POST', { a: ['1', '2'], b: 'é x' }, body.toString('hex'), 'anon'],
    );
  }
  const { json } = await app.request('webhook/api.echo');
  assert.deepEqual([json.method, json.query, json.body], ['GET', {}, '']);
  assert.equal(await app.gateway.getMetric('webhook_requests_total', { method: 'api.echo', result: 'success' }), 4);
});

test("credentials select the role, and are never among the function's headers", async () => {
  const headers = { 'X-Signature': ['a', 'b'], cookie: 'c=secret', 'proxy-authorization': 'Basic secret' };
  const { json, text } = await app.request('webhook/api.echo', { headers, auth: app.jwt() });
  assert.deepEqual([json.role, json.headers['x-signature']], ['alice', 'a, b']);
  assert.doesNotMatch(text, /secret|Bearer/);
  assert.equal((await app.request('webhook/api.echo', { auth: 'Bearer a.b.c' })).status, 401);
});

test('a webhook needs EXECUTE by name, like any call', async () => {
  assert.ok([401, 403].includes((await app.request('webhook/api.members_only')).status));
  assert.equal((await app.request('webhook/api.members_only', { auth: app.jwt() })).json, 'alice');
});

test('void is 204 after the commit, and a NULL of JSON is 200', async () => {
  const { status, text } = await app.request('webhook/api.record', { body: 'event' });
  assert.deepEqual([status, text, await countEvents('event')], [204, '', 1]);
  const nothing = await app.request('webhook/api.nothing');
  assert.deepEqual([nothing.status, nothing.text], [200, 'null']);
});

test('an http_response sets the status, the headers and the body', async () => {
  const body = randomBytes(1000);
  const reply = await respond(202, { 'Content-Type': 'image/png', 'X-Count': 3, 'X-Absent': null }, body);
  assert.deepEqual(
    [reply.status, reply.headers['content-type'], reply.headers['x-count'], reply.headers['x-absent'], reply.bytes],
    [202, 'image/png', '3', undefined, body],
  );
  assert.equal((await respond(200, {}, 'x')).headers['content-type'], 'application/octet-stream');
  assert.equal((await respond(303, { location: '/done' })).headers.location, '/done');
  assert.equal((await app.request('webhook/api.respond')).status, 204);
});

test('an http_response cannot set framing headers or cookies, nor lift the sandbox', async () => {
  const { headers, text } = await respond(
    200,
    {
      'Content-Type': 'text/html',
      'Content-Length': '1',
      'Transfer-Encoding': 'chunked',
      'SET-COOKIE': 'a=b',
      'Content-Security-Policy': 'sandbox allow-scripts allow-same-origin',
      'Access-Control-Allow-Origin': '*',
      'Cache-Control': 'public',
      'X-Injected': 'a\r\nSet-Cookie: c=d',
    },
    '<script></script>',
  );
  assert.deepEqual(
    [text, headers['content-security-policy'], headers['cache-control'], headers['x-content-type-options']],
    ['<script></script>', 'sandbox', 'no-store', 'nosniff'],
  );
  for (const name of ['set-cookie', 'transfer-encoding', 'access-control-allow-origin']) assert.ok(!(name in headers));
  await app.gateway.waitForLog(/reserved header.*set-cookie/);
});

test('the warnings about reserved headers are sampled', async () => {
  await respond(200, Object.fromEntries(Array.from({ length: 400 }, (_, index) => [`proxy-${index}`, 'x'])), '');
  assert.ok((await app.gateway.getMetric('log_lines_suppressed_total', { kind: 'warning' })) > 0);
  await waitUntil(async () => {
    await respond(200, { 'proxy-last': 'x' }, '');
    return /reserved header.*suppressed/.test(app.gateway.output);
  });
});

test('an invalid http_response rolls the call back', async () => {
  const eventCount = await countEvents('respond');
  for (const [status, headers] of [
    [101, {}],
    [200, []],
    [200, { 'a: b': 'c' }],
    [200, { a: ['b'] }],
    [200, { a: 'b'.repeat(17_000) }],
  ]) {
    assert.equal((await respond(status, headers)).status, 500);
  }
  assert.equal(await countEvents('respond'), eventCount);
});

test("errors are mapped as for any call, and the body's text stays out of the log", async () => {
  const refused = await app.request('webhook/api.refuse');
  assert.deepEqual([refused.status, refused.error.message], [400, 'Invalid signature']);
  assert.equal((await app.request('webhook/api.refuse', { body: 'confidential' })).status, 500);
  await app.gateway.waitForLog(/cannot parse/);
  assert.doesNotMatch(app.gateway.output, /confidential/);
  const oversized = await app.request('webhook/api.record', { body: Buffer.alloc((2 << 20) + 1) });
  assert.deepEqual([oversized.status, /MAX_REQUEST_BYTES/.test(oversized.error.message)], [413, true]);
});

test('only the webhook route calls a webhook function, and it calls nothing else', async () => {
  const auth = app.jwt();
  const params = [{ method: 'POST', body: 'forged' }];
  const statuses = [
    await app.rpc('api.record', params),
    await app.request('file', { auth, body: { method: 'api.record', params } }),
    await app.request('webhook/api.plain', { auth, body: {} }),
    await app.request('webhook/capabilities', { auth }),
  ].map(({ status }) => status);
  assert.deepEqual(statuses, [404, 404, 404, 404]);
  assert.equal((await app.request('upload/api.record', { auth, body: 'forged' })).status, 400);
  assert.equal(await countEvents('forged'), 0);
  assert.equal((await app.request('webhook/api.overloaded')).json, 'webhook');
  assert.equal((await app.rpc('api.overloaded', ['x'])).result, 'method');
});
