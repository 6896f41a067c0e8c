import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { makeTempDirectory, openRawSocket, runCommand, sleep, startApp, waitUntil } from '../../support/index.mjs';
import { connectHttp2, hashContent, postForm, startUpload } from '../../support/uploads.mjs';

const app = await startApp({
  sql: `
    CREATE TABLE api.stored (id serial, filename text, content bytea);
    GRANT ALL ON api.stored, api.stored_id_seq TO alice;
    CREATE FUNCTION public.describe(file pgarachne.upload) RETURNS json LANGUAGE sql STABLE STRICT
      RETURN json_build_array((file).filename, (file).media_type, md5((file).content));
    CREATE FUNCTION api.one(note text DEFAULT 'none', file pgarachne.upload DEFAULT NULL) RETURNS json
      LANGUAGE sql RETURN json_build_array(note, public.describe(file));
    CREATE FUNCTION api.many(files pgarachne.upload[], cover pgarachne.upload DEFAULT NULL) RETURNS json
      LANGUAGE sql STABLE
      RETURN json_build_array(ARRAY(SELECT public.describe(f) FROM unnest(files) f), public.describe(cover));
    CREATE FUNCTION api.fields(file pgarachne.upload, count int, is_public boolean DEFAULT false,
                               tags text[] DEFAULT '{}', due date DEFAULT NULL, meta jsonb DEFAULT NULL) RETURNS json
      LANGUAGE sql RETURN json_build_array(count, is_public, tags, due, meta, current_user);
    CREATE FUNCTION api.store(file pgarachne.upload) RETURNS int LANGUAGE sql
      BEGIN ATOMIC INSERT INTO api.stored (filename, content) VALUES ((file).filename, (file).content) RETURNING id; END;
    CREATE FUNCTION api.image(file pgarachne.upload) RETURNS text LANGUAGE sql RETURN (file).media_type;
    COMMENT ON FUNCTION api.image IS '--- INPUT ---
      {"properties": {"file": {"properties": {"media_type": {"enum": ["image/png"]}}}}}';
    CREATE FUNCTION api.overloaded(file pgarachne.upload) RETURNS text LANGUAGE sql RETURN 'file';
    CREATE FUNCTION api.overloaded(url text) RETURNS text LANGUAGE sql RETURN 'url';
    CREATE FUNCTION api.fail(file pgarachne.upload) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
      PERFORM api.store(file);
      RAISE 'cannot parse %', convert_from((file).content, 'UTF8');
    END $$;
    CREATE FUNCTION api.describe_plan(file pgarachne.upload) RETURNS TABLE (mode text, custom_plans bigint)
      LANGUAGE plpgsql AS $$ BEGIN
        RETURN QUERY SELECT current_setting('plan_cache_mode'), s.custom_plans FROM pg_prepared_statements AS s
          WHERE statement = current_query();
      END $$;
    CREATE FUNCTION api.get_mode(file pgarachne.upload DEFAULT NULL) RETURNS text LANGUAGE sql STABLE
      RETURN current_setting('plan_cache_mode');
    CREATE FUNCTION api.get_plain_mode() RETURNS text LANGUAGE sql STABLE RETURN current_setting('plan_cache_mode');
    ALTER ROLE bob SET plan_cache_mode = force_custom_plan;
    GRANT EXECUTE ON FUNCTION api.describe_plan TO bob;
    CREATE FUNCTION api.plain(p jsonb) RETURNS jsonb LANGUAGE sql RETURN p;`,
});

const OCTET_STREAM = 'application/octet-stream';
const makeFile = (content, name = 'a.txt', type = 'text/plain') => new File([content], name, { type });
const describeText = (content, name = 'a.txt') => [name, 'text/plain', hashContent(content)];
const postRaw = (path, body, headers) => app.request(`upload/${path}`, { auth: app.jwt(), body, headers });
const postMultipart = (path, body, boundary = 'B') =>
  postRaw(path, Buffer.from(body, 'latin1'), { 'content-type': `multipart/form-data; boundary=${boundary}` });
const makePart = (parameters, content) => `--B\r\nContent-Disposition: form-data; ${parameters}\r\n\r\n${content}\r\n`;

test('a form reaches the function with every byte of its file', async () => {
  // The second size is sent to PostgreSQL from a thread pool.
  for (const size of [256, 3_000_000]) {
    const content = Buffer.concat([Buffer.from('\r\n--\0\r\n\r\n'), randomBytes(size), Buffer.from('\r\n-')]);
    const reply = await postForm(app, 'api.one', [
      ['file', makeFile(content, 'Žluťoučký "kůň" 写真.png', 'image/png')],
      ['note', 'héllo'],
    ]);
    const result = ['héllo', ['Žluťoučký "kůň" 写真.png', 'image/png', hashContent(content)]];
    assert.deepEqual([reply.status, reply.json], [200, { jsonrpc: '2.0', result, id: null }]);
  }
  assert.equal(await app.gateway.getMetric('upload_requests_total', { method: 'api.one', result: 'success' }), 2);
  assert.ok((await app.gateway.getMetric('upload_received_bytes_total')) > 3_000_000);
});

test("no custom plan copies the file, and the function runs under its caller's plan_cache_mode", async () => {
  for (const [role, mode] of [
    ['alice', 'auto'],
    ['bob', 'force_custom_plan'],
  ]) {
    const { result } = await postForm(app, 'api.describe_plan', [['file', makeFile('x')]], { auth: app.jwt(role) });
    assert.deepEqual(result, [{ mode, custom_plans: 0 }]);
  }
});

test("each call of a batch with an upload function runs under its caller's plan_cache_mode", async () => {
  const body = ['api.get_mode', 'api.get_plain_mode', 'api.get_mode'].map((method, id) => ({ method, id }));
  for (const path of ['jsonrpc', 'jsonrpc?atomic=true']) {
    const { json: replies } = await app.request(path, { auth: app.jwt('bob'), body });
    assert.deepEqual(
      replies.map(({ result }) => result),
      body.map(() => 'force_custom_plan'),
    );
  }
});

test('files of several arguments keep their order, and may be empty', async () => {
  const { result } = await postForm(app, 'api.many', [
    ['files', makeFile('first')],
    ['cover', makeFile('cover')],
    ['files', makeFile('', 'empty.txt')],
    ['files', makeFile('third')],
  ]);
  const files = [describeText('first'), describeText('', 'empty.txt'), describeText('third')];
  assert.deepEqual(result, [files, describeText('cover')]);
});

test('text fields and the query are converted to the types of their arguments', async () => {
  const { result } = await postForm(app, 'api.fields?count=3', [
    ['file', makeFile('x')],
    ['is_public', 'on'],
    ['tags', 'a,b'],
    ['tags', 'c'],
    ['due', ''],
    ['meta', makeFile('{"k": [1]}', 'meta.json')],
  ]);
  assert.deepEqual(result, [3, true, ['a,b', 'c'], null, { k: [1] }, 'alice']);
  const { status, error } = await postForm(app, 'api.fields?count=1.4', [['file', makeFile('x')]]);
  assert.deepEqual([status, error.code, error.data.argument], [400, -32602, 'count']);
});

test('the name of a part may end in [], as Axios writes it for an array', async () => {
  const files = await postForm(app, 'api.many', [
    ['files[]', makeFile('first')],
    ['files[]', makeFile('second')],
  ]);
  assert.deepEqual(files.result, [[describeText('first'), describeText('second')], null]);
  const fields = await postForm(app, 'api.fields?count=1', [
    ['file', makeFile('x')],
    ['tags[]', 'a'],
  ]);
  assert.deepEqual(fields.result[2], ['a']);
});

test('a body that is not a form is the one file', async () => {
  const content = randomBytes(1000);
  const headers = { 'content-type': 'image/png', 'content-disposition': "attachment; filename*=UTF-8''%C3%A9.png" };
  const named = await postRaw('api.one?note=a+b', content, headers);
  assert.deepEqual(named.result, ['a b', ['é.png', 'image/png', hashContent(content)]]);
  const empty = await postRaw('api.one', '', { 'content-type': null });
  assert.deepEqual(empty.result, ['none', [null, OCTET_STREAM, hashContent('')]]);
  assert.match((await postRaw('api.many', 'x')).error.message, /several file arguments/);
});

test('a blank file input gives no file, and a file without a name has a NULL name', async () => {
  const blank = (name) => makePart(`name="${name}"; filename=""`, '');
  assert.deepEqual((await postMultipart('api.one', `${blank('file')}--B--`)).result, ['none', null]);
  assert.deepEqual((await postMultipart('api.many', `${blank('files')}--B--`)).result, [[], null]);
  const unnamed = makePart('name="files"; filename=""', 'x');
  const { result } = await postMultipart('api.many', `${blank('files')}${unnamed}${blank('cover')}--B--`);
  assert.deepEqual(result, [[[null, OCTET_STREAM, hashContent('x')]], null]);
});

test('file names are read as browsers, curl, Go and .NET write them', async () => {
  for (const [parameters, expected] of [
    [String.raw`name="file"; filename="a%22b%0D%0A%20;c\d\"`, 'a"b\r\n%20;c\\d\\'],
    [String.raw`filename="a\"b\\c"; name="file"`, 'a"b\\c'],
    ['name=file; filename="=?utf-8?B?w6k=?="; filename*=utf-8\'\'%C3%A9', 'é'],
    ['NAME = file ; FILENAME = plain.txt', 'plain.txt'],
    ['name="file"; filename="caf\xE9"', 'caf\uFFFD'],
  ]) {
    const body = `preamble\r\n${makePart(parameters, 'x')}--B--\r\nepilogue`;
    assert.equal((await postMultipart('api.one', body, '"B"')).result[1][0], expected);
  }
});

test("curl's forms, chunked bodies and HTTP/2 requests arrive whole", async () => {
  const content = randomBytes(1_500_000);
  const path = join(makeTempDirectory(), 'účet 1.pdf');
  writeFileSync(path, content);
  const runCurl = async (...args) => {
    const options = ['-sS', '--noproxy', '*', '-H', `Authorization: ${app.jwt()}`];
    const { stdout } = await runCommand('curl', [...options, ...args, app.getUrl('upload/api.one')], { check: true });
    return JSON.parse(stdout).result;
  };
  for (const options of [[], ['-H', 'Transfer-Encoding: chunked'], ['--http2-prior-knowledge']]) {
    const result = await runCurl(...options, '-F', 'note=hi', '-F', `file=@${path}`);
    assert.deepEqual(result, ['hi', ['účet 1.pdf', 'application/pdf', hashContent(content)]]);
  }
  assert.equal((await runCurl('--data-binary', `@${path}`))[1][2], hashContent(content));
});

test('a form may arrive in chunks of any size', async () => {
  const body = `${makePart('name="file"; filename="a"', '\r\n--\r\r\n-B')}${makePart('name="note"', 'n')}--B--`;
  const upload = startUpload(app, 'api.one', { headers: { 'content-type': 'multipart/form-data; boundary=B' } });
  for (const character of body) {
    upload.stream.write(character);
    await sleep(2);
  }
  upload.stream.end();
  assert.deepEqual((await upload.reply).result, ['n', ['a', OCTET_STREAM, hashContent('\r\n--\r\r\n-B')]]);
});

test('a malformed form is refused, with its cause', async () => {
  const file = makePart('name="file"; filename="a"', 'x');
  for (const [body, expectedStatus, cause, boundary] of [
    [file, 400, /ends before its closing boundary/],
    [`${file}--B--`, 400, /needs a boundary/, '""'],
    [`${file}--Bx\r\n\r\n`, 400, /followed by other text/],
    ['--B\r\n\r\nx\r\n--B--', 400, /Content-Disposition header with a name/],
    [`${makePart('name="file', 'x')}--B--`, 400, /unbalanced quotes/],
    [`${makePart('name="file"; filename="\0"', 'x')}--B--`, 400, /NUL/],
    [`${makePart('name="file"\r\nContent-Transfer-Encoding: base64', 'eA==')}--B--`, 400, /Content-Transfer-Encoding/],
    [`${file}${file}--B--`, 400, /"file" takes one file/],
    [`${makePart('name="photo"', 'x')}--B--`, 400, /"photo" is not an argument of api.one\(/],
    [`${makePart('name="note"', '\xFF')}--B--`, 400, /not UTF-8/],
    [`${makePart(`name="${'n'.repeat(9000)}"`, 'x')}--B--`, 413, /header section.*8192/],
    [`${makePart('name="note"', 'x').repeat(1001)}--B--`, 413, /number of parts.*1000/],
  ]) {
    const { status, error } = await postMultipart('api.one', body, boundary);
    assert.match(error.message, cause);
    assert.equal(status, expectedStatus, error.message);
  }
});

test('the route calls only upload functions, and selects their overloads', async () => {
  assert.match((await postRaw('api.plain', 'x')).error.message, /not an upload function/);
  assert.equal((await postRaw('api.missing', 'x')).status, 404);
  assert.equal((await postRaw('api.overloaded', 'x')).result, 'file');
  assert.equal((await app.request('upload/api.one', { auth: app.jwt() })).status, 405);
});

test('an upload overload without a grant gets 403', async () => {
  await app.sql(`
    CREATE FUNCTION api.private_file(file pgarachne.upload) RETURNS text LANGUAGE sql RETURN 'file';
    CREATE FUNCTION api.private_file(url text) RETURNS text LANGUAGE sql RETURN 'url';
    CREATE FUNCTION api.private_scan(file pgarachne.upload) RETURNS text LANGUAGE sql RETURN 'file';
    CREATE FUNCTION api.private_scan(scan pgarachne.upload, dpi int) RETURNS text LANGUAGE sql RETURN 'scan';
    REVOKE ALL ON FUNCTION api.private_file(pgarachne.upload), api.private_scan(pgarachne.upload, int) FROM PUBLIC`);
  assert.equal((await postRaw('api.private_file', 'x')).status, 403);
  assert.equal((await postForm(app, 'api.private_scan?dpi=1', [['scan', makeFile('x')]])).status, 403);
  assert.equal((await postRaw('api.private_scan', 'x')).result, 'file');
  assert.doesNotMatch((await postForm(app, 'api.private_scan', [['other', 'x']])).error.message, /dpi/);
});

test('a domain over an upload or an array of uploads takes files, and its constraints apply', async () => {
  await app.sql(`
    CREATE DOMAIN api.small AS pgarachne.upload CHECK (length((VALUE).content) <= 3);
    CREATE DOMAIN api.small_text AS api.small CHECK ((VALUE).media_type = 'text/plain');
    CREATE DOMAIN api.pair AS api.small[] CHECK (cardinality(VALUE) = 2);
    CREATE FUNCTION api.by_domain(one api.small_text, many api.small[], pair api.pair) RETURNS bytea LANGUAGE sql
      RETURN (one).content || (many[1]).content || (pair[2]).content`);
  const post = (files) =>
    postForm(
      app,
      'api.by_domain',
      Object.entries({ one: ['a'], many: ['b'], pair: ['c', 'd'], ...files }).flatMap(([name, contents]) =>
        contents.map((content) => [name, makeFile(content)]),
      ),
    );
  assert.equal((await post({})).result, `\\x${Buffer.from('abd').toString('hex')}`);
  for (const files of [{ one: ['long'] }, { many: ['long'] }, { pair: ['c'] }]) {
    const { status, error } = await post(files);
    assert.deepEqual([status, error.data.argument], [400, Object.keys(files)[0]]);
  }
  const { result: methods } = await app.rpc('capabilities');
  assert.equal(methods.find(({ method }) => method === 'api.by_domain').kind, 'upload');
});

test("an INPUT block constrains a file's media type", async () => {
  assert.equal((await postRaw('api.image', 'x', { 'content-type': 'image/png' })).result, 'image/png');
  assert.equal((await postRaw('api.image', 'x', { 'content-type': 'text/html' })).error.code, -32602);
  const path = `api.image?file=${encodeURIComponent('{"media_type":"image/png"}')}`;
  assert.match((await postRaw(path, 'x', { 'content-type': 'text/html' })).error.message, /given twice/);
});

test('an idempotency key covers the content of the file, but not the boundary', async () => {
  const store = (content) =>
    postForm(app, 'api.store', [['file', makeFile(content, 'keyed')]], { headers: { 'idempotency-key': 'k1' } });
  const { result: id } = await store('same');
  const repeated = await store('same');
  assert.deepEqual([repeated.status, repeated.error.data.result], [409, id]);
  assert.equal((await store('sane')).status, 422);
  assert.equal(await app.value("SELECT count(*)::int FROM api.stored WHERE filename = 'keyed'"), 1);
});

test("a failed call stores nothing, and the file's content stays out of the log", async () => {
  assert.equal((await postForm(app, 'api.fail', [['file', makeFile('confidential', 'failed')]])).status, 500);
  assert.equal(await app.value("SELECT count(*)::int FROM api.stored WHERE filename = 'failed'"), 0);
  await app.gateway.waitForLog(/cannot parse/);
  assert.doesNotMatch(app.gateway.output, /confidential/);
});

test('an HTTP/1.1 connection serves another request after an upload, but not after an unread body', async () => {
  const makeHead = (auth, length) =>
    `POST ${app.path}/upload/api.one HTTP/1.1\r\nHost: x\r\nAuthorization: ${auth}\r\nContent-Length: ${length}\r\n\r\n`;
  const nextRequest = 'GET /health HTTP/1.1\r\nHost: x\r\n\r\n';
  const reused = await openRawSocket(app.port);
  await reused.write(makeHead(app.jwt(), 300_000) + 'x'.repeat(300_000) + nextRequest);
  await reused.readUntil(/^HTTP\/1.1 200 .*HTTP\/1.1 200 /s);

  const refused = await openRawSocket(app.port);
  await refused.write(makeHead('Bearer a.b.c', nextRequest.length));
  await refused.readUntil(/^HTTP\/1.1 401 .*Connection: close.*}$/s);
  await refused.write(nextRequest);
  assert.doesNotMatch(await refused.readToEnd(), /HTTP\/1.1 200/);
});

test('a stalled HTTP/2 upload does not block the other streams of its connection', async () => {
  const session = connectHttp2(app);
  const stalled = startUpload(app, 'api.one', { session });
  stalled.stream.write('a');
  const content = randomBytes(5_000_000);
  const other = startUpload(app, 'api.one', { session });
  other.stream.end(content);
  assert.equal((await other.reply).result[1][2], hashContent(content));
  stalled.stream.end('b');
  assert.equal((await stalled.reply).result[1][2], hashContent('ab'));
  await waitUntil(async () => (await app.gateway.getMetric('uploads_in_progress')) === 0);
});
