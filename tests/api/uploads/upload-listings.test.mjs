// Upload functions and webhook functions in the listings, the generated client and doctor.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Validator } from '@seriousme/openapi-schema-validator';
import { runPgspindle, startApp } from '../../support/index.mjs';
import { callMcp, callTool, getToolText } from '../../support/mcp.mjs';
import { createClientProject } from '../../support/typescript.mjs';

const app = await startApp({
  sql: `
    CREATE DOMAIN api.photo AS pgarachne.upload;
    CREATE FUNCTION api.attach(files pgarachne.upload[], id bigint, cover api.photo DEFAULT NULL,
                               tags text[] DEFAULT '{}', OUT next_id bigint, OUT summary text) LANGUAGE sql AS $$
      SELECT id + 1, concat_ws(' ', ARRAY(SELECT f.filename || '=' || convert_from(f.content, 'UTF8') FROM unnest(files) f),
                               (cover).media_type, tags) $$;
    CREATE FUNCTION api.import(file pgarachne.upload) RETURNS text LANGUAGE sql RETURN 'file';
    CREATE FUNCTION api.import(url text) RETURNS text LANGUAGE sql RETURN 'url';
    CREATE FUNCTION api.post(title text, photo pgarachne.upload DEFAULT NULL, scans pgarachne.upload[] DEFAULT '{}')
      RETURNS text LANGUAGE sql RETURN concat_ws(' ', title, (photo).filename);
    CREATE FUNCTION api.scan(page pgarachne.upload DEFAULT NULL) RETURNS int RETURN 1;
    COMMENT ON FUNCTION api.scan IS '--- INPUT --- {"required": ["page"]}';
    CREATE FUNCTION api.on_payment(request pgarachne.http_request) RETURNS void LANGUAGE sql AS '';
    COMMENT ON FUNCTION api.on_payment IS 'Records a "payment"';
    CREATE FUNCTION api.ungranted(request pgarachne.http_request) RETURNS void LANGUAGE sql AS '';
    REVOKE ALL ON FUNCTION api.ungranted FROM PUBLIC;`,
});
const auth = app.jwt();

const USAGE = `
  import type { Client } from './api.js';
  export async function attach(client: Client, file: File): Promise<bigint | null | undefined> {
    // @ts-expect-error a file argument takes a Blob
    await client.upload('api.attach', { files: ['text'], id: 1 });
    // @ts-expect-error id is required
    await client.upload('api.attach', { files: [file] });
    // @ts-expect-error a webhook function is not a method
    await client.call('api.on_payment');
    return (await client.upload('api.attach', { files: [file], cover: file, id: 1 }))?.next_id;
  }`;
const token = auth.replace('Bearer ', '');
const generated = await runPgspindle(['client', '--url', app.base], { env: { PGSPINDLE_TOKEN: token }, check: true });
const project = createClientProject(generated.stdout, { 'usage.ts': USAGE });

test('capabilities lists upload functions with their route, and omits webhook functions', async () => {
  assert.deepEqual(
    (await app.rpc('capabilities')).result.map(({ method, kind, endpoint }) => [method, kind, endpoint]),
    [
      ['api.attach', 'upload', '/db/test/upload/api.attach'],
      ['api.import', 'rpc', '/db/test/jsonrpc'],
      ['api.post', 'upload', '/db/test/upload/api.post'],
      ['api.scan', 'upload', '/db/test/upload/api.scan'],
      ['capabilities', 'rpc', '/db/test/jsonrpc'],
    ],
  );
});

test('a webhook function, or one that requires a file, is not an MCP tool or an OpenRPC method', async () => {
  const headers = { accept: 'application/json, text/event-stream' };
  const mcp = await app.request('mcp', { auth, headers, body: { jsonrpc: '2.0', id: 1, method: 'tools/list' } });
  for (const { text } of [mcp, await app.request('openrpc.json', { auth })]) {
    assert.match(text, /import/);
    assert.doesNotMatch(text, /attach|api[._]scan|on_payment/);
  }
});

test('a function whose files are optional is an OpenRPC method, and an MCP tool without those arguments', async () => {
  const { tools } = (await callMcp(app, 'tools/list')).result;
  const { properties, required } = tools.find(({ name }) => name === 'api_post').inputSchema;
  assert.deepEqual([Object.keys(properties), required], [['title'], ['title']]);
  assert.match(getToolText(await callTool(app, 'api_post', { title: 'Hello' })), /^"?Hello"?$/);
  const { methods } = (await app.request('openrpc.json', { auth })).json;
  assert.ok(methods.some(({ name }) => name === 'api.post'));
});

test('a tool lists no file argument of an overload or of an INPUT alternative', async (context) => {
  context.after(() => app.sql('DROP SCHEMA tools CASCADE'));
  await app.sql(`
    CREATE SCHEMA tools;
    SELECT pgarachne.expose_schema('tools');
    CREATE FUNCTION tools.required(url text) RETURNS int RETURN 1;
    CREATE FUNCTION tools.required(file pgarachne.upload, caption text) RETURNS int RETURN 2;
    CREATE FUNCTION tools.shared(source text) RETURNS int RETURN 1;
    CREATE FUNCTION tools.shared(id int, source api.photo DEFAULT NULL) RETURNS int RETURN 2;
    CREATE FUNCTION tools.empty(photo pgarachne.upload DEFAULT NULL) RETURNS int RETURN 1;
    CREATE FUNCTION tools.empty(scans pgarachne.upload[] DEFAULT NULL) RETURNS int RETURN 2;
    CREATE FUNCTION tools.unlisted(photo pgarachne.upload) RETURNS int RETURN 1;
    CREATE FUNCTION tools.unlisted(scans pgarachne.upload[]) RETURNS int RETURN 2;
    CREATE FUNCTION tools.either(url text DEFAULT NULL, photo pgarachne.upload DEFAULT NULL) RETURNS int RETURN 1;
    COMMENT ON FUNCTION tools.either IS
      '--- INPUT --- {"anyOf": [{"required": ["url"]}, {"required": ["photo"], "properties": {"photo": {"type": "object"}}}]}';
    CREATE FUNCTION tools.always(photo pgarachne.upload DEFAULT NULL) RETURNS int RETURN 1;
    COMMENT ON FUNCTION tools.always IS '--- INPUT --- {"allOf": [{"required": ["photo"]}]}';
    GRANT USAGE ON SCHEMA tools TO alice;
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tools TO alice;`);
  const tools = (await callMcp(app, 'tools/list')).result.tools.filter(({ name }) => name.startsWith('tools_'));
  assert.deepEqual(
    tools.map(({ name, inputSchema: { properties, required } }) => [name, Object.keys(properties).sort(), required]),
    [
      ['tools_either', ['url'], undefined],
      ['tools_empty', [], undefined],
      ['tools_required', ['url'], ['url']],
      ['tools_shared', ['id', 'source'], undefined],
    ],
  );
  assert.doesNotMatch(JSON.stringify(tools), /pgarachne\.upload/);
  assert.equal(getToolText(await callTool(app, 'tools_shared', { id: 1 })), '2');
});

test('OpenAPI describes the form of an upload, and the webhooks that the caller may call', async () => {
  const { json: document } = await app.request('openapi.json', { auth });
  assert.deepEqual(await new Validator().validate(structuredClone(document)), { valid: true });
  assert.deepEqual(
    Object.keys(document.paths).filter((path) => path.includes('/api.')),
    [
      'upload/api.attach',
      'rpc/api.import',
      'upload/api.import',
      'upload/api.post',
      'upload/api.scan',
      'webhook/api.on_payment',
    ].map((path) => `/db/test/${path}`),
  );
  const { schema } = document.paths['/db/test/upload/api.attach'].post.requestBody.content['multipart/form-data'];
  const { files, cover, id } = schema.properties;
  assert.deepEqual(
    [schema.required, files.items.format, cover.format, id.format],
    [['files', 'id'], 'binary', 'binary', 'int64'],
  );
  const { get, post } = document.paths['/db/test/webhook/api.on_payment'];
  assert.deepEqual([get.summary, Object.keys(post.responses)], ['Records a "payment"', ['204', 'default']]);
});

test('the generated client uploads typed files', async () => {
  const compiled = await project.compile('typescript-7');
  assert.equal(compiled.code, 0, compiled.output);
  const { Client, ErrorCode } = await project.importModule('api.js');
  const client = new Client({ url: app.base, token });
  const params = {
    files: [new File(['1'], 'é.txt'), new File(['2'], 'b.txt')],
    cover: new Blob(['3'], { type: 'image/png' }),
    id: 2n ** 60n,
    tags: ['x'],
  };
  const expected = { next_id: 2n ** 60n + 1n, summary: '{é.txt=1,b.txt=2} image/png {x}' };
  assert.deepEqual(await client.upload('api.attach', params, { idempotencyKey: 'k' }), expected);
  await assert.rejects(client.upload('api.attach', params, { idempotencyKey: 'k' }), { code: ErrorCode.repeatedKey });
  assert.equal((await client.upload('api.attach', { files: [], cover: null, id: 1 })).summary, '{} {}');
  assert.equal(await client.upload('api.import', { file: new Blob(['x']) }), 'file');
  assert.equal(await client.call('api.import', { url: 'x' }), 'url');
});

test('the generated client keeps line breaks and JSON elements, and rejects values that a form cannot express', async (t) => {
  await app.sql(`
    CREATE FUNCTION api.annotate(file pgarachne.upload, note text, items jsonb[], tags text[] DEFAULT NULL)
      RETURNS jsonb LANGUAGE sql RETURN jsonb_build_array(note, items);
    GRANT EXECUTE ON FUNCTION api.annotate TO alice`);
  t.after(() => app.sql('DROP FUNCTION api.annotate'));
  const { stdout } = await runPgspindle(['client', '--url', app.base], {
    env: { PGSPINDLE_TOKEN: token },
    check: true,
  });
  const { Client } = await createClientProject(stdout, {}).importModule('api.ts');
  const client = new Client({ url: app.base, token });
  const params = { file: null, note: 'a\nb\rc\r\n', items: ['1', 1, 'text', { a: null }] };
  assert.deepEqual(await client.upload('api.annotate', params), [params.note, params.items]);
  await assert.rejects(client.upload('api.annotate', { ...params, note: null }), /TypeError.*note is null/);
  await assert.rejects(client.upload('api.annotate', { ...params, tags: [''] }), /TypeError.*tags is \[""\]/);
});

test('doctor explains a webhook function, and finds signatures that the routes do not recognize', async () => {
  const runDoctor = async () => (await runPgspindle(['doctor'], { env: app.cluster.env('test') })).stdout;
  const before = await runDoctor();
  assert.match(before, /api\.on_payment\S* is a webhook function/);
  assert.doesNotMatch(before, /is not a webhook function|cannot receive a file/);
  await app.sql(`
    CREATE TYPE api.captioned AS (file pgarachne.upload, caption text);
    CREATE FUNCTION api.by_composite(photo api.captioned) RETURNS void LANGUAGE sql AS '';
    CREATE FUNCTION api.two_inputs(request pgarachne.http_request, n int DEFAULT 0) RETURNS void LANGUAGE sql AS ''`);
  const after = (await runDoctor()).replace(/\s+/g, ' ');
  assert.match(after, /api\.by_composite\S* cannot receive a file/);
  assert.match(after, /api\.two_inputs\S* is not a webhook function/);
});
