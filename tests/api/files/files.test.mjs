import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { makeBasicAuth, waitUntil, runCommand, startApp, makeTempDirectory } from '../../support/index.mjs';
import { WAIT_FOR_LOCK_SQL, holdAdvisoryLock } from '../../support/mcp.mjs';

const spoolDirectory = makeTempDirectory();
const app = await startApp({
  settings: { TMPDIR: spoolDirectory },
  sql: `
    CREATE TABLE api.runs (tag text);
    CREATE SEQUENCE api.attempts;
    CREATE FUNCTION api.files(p jsonb) RETURNS TABLE (path text, content bytea, mime_type text, store_only boolean)
    LANGUAGE sql AS $$
      INSERT INTO api.runs VALUES (p->>'tag');
      SELECT path, convert_to(text, 'UTF8'), type, stored
      FROM jsonb_to_recordset(p->'rows') AS r (path text, text text, type text, stored boolean) $$;
    CREATE FUNCTION api.generate_files(p jsonb) RETURNS TABLE (content bytea, path text) LANGUAGE sql AS $$
      INSERT INTO api.runs VALUES (p->>'tag');
      SELECT decode(repeat(md5(n::text), (p->>'bytes')::int / 16), 'hex'), n || '.bin' FROM generate_series(1, (p->>'count')::int) n $$;
    CREATE FUNCTION api.conflict_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      IF nextval('api.attempts') = 1 THEN RAISE serialization_failure; END IF; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER conflict AFTER INSERT ON api.runs DEFERRABLE INITIALLY DEFERRED
      FOR EACH ROW WHEN (NEW.tag = 'retried') EXECUTE FUNCTION api.conflict_once();
    CREATE TABLE api.stored AS SELECT n, substr(decode(repeat(md5('1') || '00', 600000), 'hex'), 1, size) AS content
      FROM unnest(ARRAY[524287, 524288, 0, 524289, 1048576, 9000000]) WITH ORDINALITY AS sizes (size, n);
    GRANT SELECT ON api.stored TO alice;
    CREATE FUNCTION api.stored_files(jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql STABLE AS
      $$ SELECT n || '.bin', content FROM api.stored ORDER BY n $$;
    CREATE FUNCTION api.backend_file(size int) RETURNS TABLE (path text, content bytea, media_type text)
      LANGUAGE sql STABLE AS $$ SELECT pg_backend_pid()::text, repeat('x', size)::bytea, 'image/png' $$;
    CREATE FUNCTION api.plain(p jsonb) RETURNS jsonb LANGUAGE sql RETURN p;
    REVOKE ALL ON ALL FUNCTIONS IN SCHEMA api FROM PUBLIC;
    GRANT ALL ON ALL FUNCTIONS IN SCHEMA api TO alice;
    GRANT ALL ON api.runs, api.attempts TO alice;`,
});

const postFileRequest = (body, { via: target = app, auth = app.jwt() } = {}) => target.request('file', { auth, body });
const downloadRows = (rows, options, tag) => postFileRequest({ method: 'api.files', params: { rows, tag }, options });
const downloadGenerated = (params, options, target) =>
  postFileRequest({ method: 'api.generate_files', params, options }, { via: target });
const countCommits = (tag) => app.value('SELECT count(*)::int FROM api.runs WHERE tag = $1', [tag]);
const md5 = (bytes) => createHash('md5').update(bytes).digest();
const makeContent = (n, bytes) => Buffer.alloc(bytes, md5(String(n)));

const LIST_ARCHIVE = `
import hashlib, json, sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as archive:
    print(json.dumps([dict(name=e.filename, stored=e.compress_type == zipfile.ZIP_STORED, mode=e.external_attr >> 16,
                           md5=hashlib.md5(archive.read(e)).hexdigest()) for e in archive.infolist()]))`;

/** Validates the archive with unzip, and returns its entries as read by Python's zipfile. */
async function readZipEntries({ status, headers, bytes }) {
  assert.deepEqual([status, headers['content-type']], [200, 'application/zip']);
  assert.equal(Number(headers['content-length']), bytes.length);
  const path = join(makeTempDirectory(), 'archive.zip');
  writeFileSync(path, bytes);
  await runCommand('unzip', ['-tq', path], { check: true });
  return JSON.parse((await runCommand('python3', ['-c', LIST_ARCHIVE, path], { check: true })).stdout);
}

test('a single row is sent as an attachment, with headers that prevent its execution', async () => {
  const { status, headers, text } = await downloadRows(
    [{ path: 'out/page.html', text: '<b>ř</b>', type: 'text/html; charset=utf-8' }],
    {},
    'one',
  );
  assert.deepEqual([status, text, await countCommits('one')], [200, '<b>ř</b>', 1]);
  const expected = {
    'content-type': 'text/html; charset=utf-8',
    'content-length': '9',
    'content-disposition': `attachment; filename="page.html"; filename*=UTF-8''page.html`,
    'x-content-type-options': 'nosniff',
    'content-security-policy': 'sandbox',
    'cache-control': 'no-store',
  };
  for (const [name, value] of Object.entries(expected)) assert.equal(headers[name], value);
  assert.equal(await app.gateway.getMetric('file_requests_total', { method: 'api.files', result: 'success' }), 1);
});

test('binary content is intact, in memory or spooled, and NULL content is an empty file', async () => {
  for (const bytes of [16, 3_000_000])
    assert.ok((await downloadGenerated({ count: 1, bytes })).bytes.equals(makeContent(1, bytes)));
  const empty = await downloadRows([{ path: 'empty.txt' }]);
  assert.deepEqual([empty.status, empty.headers['content-length']], [200, '0']);
});

test('files that PostgreSQL sends in several chunks are intact and in order', async () => {
  const entries = await readZipEntries(await postFileRequest({ method: 'api.stored_files' }));
  const expected = await app.sql("SELECT n || '.bin' AS name, md5(content) FROM api.stored ORDER BY n");
  assert.deepEqual(
    entries.map(({ name, md5 }) => ({ name, md5 })),
    expected,
  );
});

test('a large file does not cost its database connection', async () => {
  const single = await app.withSettings({ DB_MAX_OPEN_CONNS: 1 });
  const download = (size) => postFileRequest({ method: 'api.backend_file', params: { size } }, { via: single });
  const [large, next] = [await download(9_000_000), await download(1)];
  assert.equal(large.bytes.length, 9_000_000);
  assert.equal(next.headers['content-disposition'], large.headers['content-disposition']);
});

test('the media type column can be named media_type, as in an upload', async () => {
  const { headers } = await postFileRequest({ method: 'api.backend_file', params: { size: 1 } });
  assert.equal(headers['content-type'], 'image/png');
});

test('a missing or malformed media type is inferred from the extension', async () => {
  for (const type of [null, '', 'pdf', 'text/plain\r\nX-Evil: 1', 'text/plain, text/html', 'tëxt/plain']) {
    assert.equal((await downloadRows([{ path: 'a.PDF', type }])).headers['content-type'], 'application/pdf');
  }
  assert.equal(
    (await downloadRows([{ path: 'a.unknown-extension' }])).headers['content-type'],
    'application/octet-stream',
  );
});

test('a filename is sent as filename* with an ASCII fallback, and cannot inject a header', async () => {
  const getDisposition = async (path, filename) =>
    (await downloadRows([{ path }], { filename })).headers['content-disposition'];
  assert.equal(
    await getDisposition("Bob's účet (1).pdf"),
    `attachment; filename="Bob's __et (1).pdf"; filename*=UTF-8''Bob%27s%20%C3%BA%C4%8Det%20%281%29.pdf`,
  );
  assert.equal(
    await getDisposition('a.txt', 'x/y\\"\r\nEvil;\u202e.txt'),
    `attachment; filename="xy_Evil_.txt"; filename*=UTF-8''xy%22Evil%3B.txt`,
  );
  assert.match(await getDisposition('a.txt', '../'), /filename="a.txt"/);
});

test('multiple rows, or force_zip, produce a ZIP that unzip and Python accept', async () => {
  const rows = [
    { path: 'účty/březen.txt', text: 'ř'.repeat(999) },
    { path: 'empty' },
    { path: 'a/b/c.txt', text: 'c' },
  ];
  const reply = await downloadRows(rows);
  assert.match(reply.headers['content-disposition'], /^attachment; filename="export-\d{8}-\d{6}\.zip"/);
  assert.deepEqual(
    (await readZipEntries(reply)).map((entry) => [entry.name, entry.md5, entry.mode]),
    rows.map(({ path, text = '' }) => [path, md5(text).toString('hex'), 0o100644]),
  );
  const forced = await downloadRows([rows[2]], { force_zip: true, filename: 'one.zip' });
  assert.match(forced.headers['content-disposition'], /filename="one.zip"/);
  assert.equal((await readZipEntries(forced)).length, 1);
});

test('compression_level is applied, and level 0 stores entries uncompressed', async () => {
  const text = Array.from({ length: 20_000 }, (_, n) => (n * n) % 1009).join(' ');
  const [stored, fast, best] = await Promise.all(
    [0, 1, 9].map((level) => downloadRows([{ path: 'a.txt', text }], { force_zip: true, compression_level: level })),
  );
  assert.ok(stored.bytes.length > fast.bytes.length && fast.bytes.length > best.bytes.length);
  assert.equal((await readZipEntries(stored))[0].stored, true);
});

test('store_only produces the uncompressed first entry that EPUB requires', async () => {
  const reply = await downloadRows([
    { path: 'mimetype', text: 'application/epub+zip', stored: true },
    { path: 'META-INF/container.xml', text: '<container/>'.repeat(50) },
    { path: 'cover.svg', text: '<svg/>'.repeat(50), stored: true },
  ]);
  assert.deepEqual(
    (await readZipEntries(reply)).map(({ stored }) => stored),
    [true, false, true],
  );
  assert.equal(reply.bytes.toString('latin1', 30, 58), 'mimetypeapplication/epub+zip');
  assert.equal(reply.bytes.readUInt16LE(6) & 8, 0, 'no data descriptor');
});

test('more than 65,535 files produce a ZIP64 archive', async () => {
  const instance = await app.withSettings({ FILE_MAX_ENTRIES: 66_000, CALL_TIMEOUT: '10m' });
  const reply = await downloadGenerated({ count: 66_000, bytes: 16 }, { compression_level: 0 }, instance);
  const entries = await readZipEntries(reply);
  assert.deepEqual([entries.length, entries.at(-1).md5], [66_000, md5(makeContent(66_000, 16)).toString('hex')]);
  assert.ok(reply.bytes.subarray(-200).includes('PK\x06\x06'));
  await instance.stop();
});

test('an empty result gets 404, and rolls back', async () => {
  const reply = await downloadRows([], {}, 'none');
  assert.deepEqual(
    [reply.status, reply.error.message, await countCommits('none')],
    [404, 'The function returned no file', 0],
  );
  assert.equal(reply.headers['content-disposition'], undefined);
});

test('the name of a download is cleaned, and a ZIP without an extension gets one', async () => {
  const cases = [
    ['Scan 10:30.pdf', {}, 'Scan 10_30.pdf'],
    ['C:\\Users\\ada\\what?.txt. ', {}, 'what_.txt'],
    ['../nul.txt', {}, '_nul.txt'],
    ['..', {}, 'download'],
    ['a', { force_zip: true, filename: 'report' }, 'report.zip'],
    ['a', { force_zip: true, filename: 'report 2.5' }, 'report 2.5.zip'],
    ['a', { force_zip: true, filename: 'book.epub' }, 'book.epub'],
  ];
  for (const [path, options, expected] of cases) {
    const { status, headers } = await downloadRows([{ path }], options);
    assert.deepEqual([status, /filename="(.*?)"/.exec(headers['content-disposition'])[1]], [200, expected]);
  }
});

test('an unsafe path in a ZIP fails the call with the violated rule, and rolls back', async () => {
  const cases = [
    [[null], /row 1 .* NULL/],
    [['/etc/passwd', 'ok'], /row 1 .* not relative/],
    [['ok', '../up'], /row 2 .* empty, \. or \.\./],
    [['ok', 'nul.txt'], /Windows device/],
    [['Účet', 'účet'], /letter case/],
    [['a/b', 'a'], /file and a directory/],
  ];
  for (const [paths, rule] of cases) {
    const reply = await downloadRows(
      paths.map((path) => ({ path })),
      {},
      'unsafe',
    );
    assert.deepEqual([reply.status, reply.error.code], [500, -32603]);
    assert.match(reply.error.message, rule);
  }
  assert.equal(await countCommits('unsafe'), 0);
});

test('FILE_MAX_BYTES and FILE_MAX_ENTRIES are exact, and exceeding either rolls back', async () => {
  const instance = await app.withSettings({ FILE_MAX_BYTES: 4800, FILE_MAX_ENTRIES: 3 });
  assert.equal((await downloadGenerated({ count: 3, bytes: 1600 }, {}, instance)).status, 200);
  const cases = [
    [4, 16, /FILE_MAX_ENTRIES \(3\)/],
    [3, 1616, /FILE_MAX_BYTES \(4800\)/],
    [1, 48_000, /FILE_MAX_BYTES \(4800\)/],
  ];
  for (const [count, bytes, limit] of cases) {
    const reply = await downloadGenerated({ count, bytes, tag: 'over' }, {}, instance);
    assert.deepEqual([reply.status, reply.error.code], [413, -32008]);
    assert.match(reply.error.message, limit);
  }
  assert.equal(await countCommits('over'), 0);
  await instance.stop();
});

test('a bad request gets a JSON-RPC error with its cause', async () => {
  const call = { method: 'api.files', params: { rows: [{ path: 'a' }] } };
  const cases = [
    ['{', 400, /JSON/],
    [[call], 400, /object/],
    [{ ...call, options: 'zip' }, 400, /"options"/],
    [{ ...call, options: { compression_level: 10 } }, 400, /0 to 9/],
    [{ ...call, options: { force_zip: 'yes' } }, 400, /force_zip/],
    [{ ...call, options: { filename: 5 } }, 400, /filename/],
    [{ method: 'api.plain' }, 400, /not a file function/],
    [{ method: 'api.missing' }, 404, /api.missing/],
  ];
  for (const [body, status, cause] of cases) {
    const reply = await postFileRequest(body);
    assert.equal(reply.status, status);
    assert.match(reply.error.message, cause);
  }
  const statuses = [null, app.jwt('bob'), makeBasicAuth('alice')].map(
    async (auth) => (await postFileRequest(call, { auth })).status,
  );
  assert.deepEqual(await Promise.all(statuses), [401, 403, 200]);
});

test('a successful download consumes its idempotency key, and a failed one does not', async () => {
  const downloadWithKey = (path, idempotencyKey) =>
    postFileRequest({ method: 'api.files', params: { rows: [{ path }], tag: 'keyed' }, idempotencyKey });
  const replies = [await downloadWithKey(null, 'k'), await downloadWithKey('a', 'k'), await downloadWithKey('a', 'k')];
  assert.deepEqual([...replies.map(({ status }) => status), await countCommits('keyed')], [500, 200, 409, 1]);
});

test('a call retried after a serialization failure at commit sends its rows once', async () => {
  const entries = await readZipEntries(await downloadRows([{ path: 'a' }, { path: 'b' }], {}, 'retried'));
  assert.deepEqual(
    [entries.length, await countCommits('retried'), await app.value('SELECT last_value::int FROM api.attempts')],
    [2, 1, 2],
  );
});

function listSpoolFiles(pid) {
  const targets = readdirSync(`/proc/${pid}/fd`).map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`));
  return targets.filter((target) => target.startsWith(spoolDirectory));
}

test('a slow reader holds an unlinked spool file, but no database connection', async () => {
  const instance = await app.withSettings({ DB_MAX_OPEN_CONNS: 1 });
  const body = {
    method: 'api.generate_files',
    params: { count: 24, bytes: 1 << 20, tag: 'slow' },
    options: { compression_level: 0 },
  };
  const reader = await instance.open('file', { auth: app.jwt(), body });
  const abortedReader = await instance.open('file', { auth: app.jwt(), body });
  assert.equal(await countCommits('slow'), 2);
  assert.deepEqual((await instance.rpc('api.plain', { a: 1 })).result, { a: 1 });
  await waitUntil(() => listSpoolFiles(instance.gateway.pid).length === 2, { retryOn: { code: 'ENOENT' } });
  assert.deepEqual(readdirSync(spoolDirectory), []);

  abortedReader.close();
  const entries = await readZipEntries({ ...reader, bytes: await buffer(reader.body) });
  assert.equal(entries[23].md5, md5(makeContent(24, 1 << 20)).toString('hex'));
  await waitUntil(() => listSpoolFiles(instance.gateway.pid).length === 0, { retryOn: { code: 'ENOENT' } });
  await instance.stop();
});

test('an unusable TMPDIR fails the call before commit, and the cause is logged', async () => {
  const instance = await app.withSettings({ TMPDIR: join(spoolDirectory, 'missing') });
  assert.equal((await downloadGenerated({ count: 1, bytes: 1 << 20, tag: 'no tmpdir' }, {}, instance)).status, 500);
  assert.equal(await countCommits('no tmpdir'), 0);
  await instance.gateway.waitForLog(/missing \(TMPDIR\)/);
  await instance.stop();
});

const setFileSizeLimit = ({ gateway }, bytes) =>
  runCommand('prlimit', [`--pid=${gateway.pid}`, `--fsize=${bytes}`], { check: true });

test('a spool or a ZIP that exceeds the file size limit fails only its own call, which is rolled back', async () => {
  const instance = await app.withSettings();
  // Two files of 1 MiB fit exactly, but their uncompressed ZIP does not.
  await setFileSizeLimit(instance, 2 << 20);
  for (const count of [3, 2]) {
    const { status, error } = await downloadGenerated(
      { count, bytes: 1 << 20, tag: 'too large' },
      { compression_level: 0 },
      instance,
    );
    assert.deepEqual([status, error.code, await countCommits('too large')], [500, -32603, 0]);
    assert.match(error.message, /temporary file .* rolled back/);
  }
  await instance.gateway.waitForLog(/File too large/);
  assert.equal((await downloadGenerated({ count: 1, bytes: 1 << 20 }, {}, instance)).status, 200);
  await instance.stop();
});

test('the space for a ZIP is allocated before commit, and a later write error states that the call has committed', async () => {
  await app.sql(`
    CREATE FUNCTION api.wait_for_lock() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${WAIT_FOR_LOCK_SQL} RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER wait_for_lock AFTER INSERT ON api.runs DEFERRABLE INITIALLY DEFERRED
      FOR EACH ROW WHEN (NEW.tag = 'blocked') EXECUTE FUNCTION api.wait_for_lock()`);
  const tempDirectory = makeTempDirectory();
  const instance = await app.withSettings({ TMPDIR: tempDirectory });
  async function downloadWithFaultDuringCommit(injectFault) {
    const lock = await holdAdvisoryLock(app);
    const reply = downloadGenerated({ count: 2, bytes: 1 << 20, tag: 'blocked' }, { compression_level: 0 }, instance);
    await lock.waitUntilBlocked();
    await injectFault();
    await lock.release();
    return reply;
  }

  const reply = await downloadWithFaultDuringCommit(() => rmSync(tempDirectory, { recursive: true }));
  assert.equal((await readZipEntries(reply)).length, 2);

  mkdirSync(tempDirectory);
  const { status, error } = await downloadWithFaultDuringCommit(() => setFileSizeLimit(instance, 4096));
  assert.deepEqual([status, error.code, await countCommits('blocked')], [502, -32009, 2]);
  assert.match(error.message, /has committed, but .* ZIP/);
  await instance.gateway.waitForLog(/after its call had committed.*TMPDIR/);
  await instance.stop();
});

test('a media type of up to 255 bytes is preserved', async () => {
  const isTypePreserved = async (type) =>
    (await downloadRows([{ path: 'a.pdf', type }])).headers['content-type'] === type;
  assert.deepEqual(await Promise.all([255, 256, 2550].map((size) => isTypePreserved('text/'.padEnd(size, 'x')))), [
    true,
    false,
    false,
  ]);
});
