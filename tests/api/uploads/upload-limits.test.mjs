import assert from 'node:assert/strict';
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { makeTempDirectory, startApp, startRelay, waitUntil } from '../../support/index.mjs';
import { holdAdvisoryLock } from '../../support/mcp.mjs';
import { IS_SANITIZED } from '../../support/memory-limit.mjs';
import { countOpenFiles, postForm, startUpload } from '../../support/uploads.mjs';
import { BULK_TIMEOUT_MS } from '../../support/wait.mjs';

const MIB = 1 << 20;
const MAX_BYTES = 20 * MIB;
const FILE_NAMES = Array.from({ length: 64 }, (_, index) => `file_${index}`);
const spoolDirectory = makeTempDirectory();
const app = await startApp({
  // On another worker, an evicted upload can fail for the full quota before it learns of its eviction.
  settings: { TMPDIR: spoolDirectory, UPLOAD_MAX_BYTES: MAX_BYTES, DB_MAX_OPEN_CONNS: 3, WORKERS: 1 },
  sql: `
    CREATE TABLE api.stored (size int);
    GRANT ALL ON api.stored TO alice, bob;
    CREATE FUNCTION api.store(file pgarachne.upload, note text DEFAULT '') RETURNS int LANGUAGE sql
      BEGIN ATOMIC INSERT INTO api.stored VALUES (length((file).content)) RETURNING size; END;
    CREATE FUNCTION api.wait_for_lock(file pgarachne.upload) RETURNS int LANGUAGE sql
      BEGIN ATOMIC SELECT pg_advisory_xact_lock_shared(7); SELECT length((file).content); END;
    CREATE FUNCTION api.many(${FILE_NAMES.map((name) => `${name} pgarachne.upload`)}) RETURNS int LANGUAGE sql RETURN 1;
    CREATE FUNCTION api.private(file pgarachne.upload) RETURNS int LANGUAGE sql RETURN 1;
    REVOKE ALL ON FUNCTION api.private FROM PUBLIC;
    CREATE FUNCTION api.ping(jsonb) RETURNS int LANGUAGE sql RETURN 1;`,
});

const countRows = () => app.value('SELECT count(*)::int FROM api.stored');
const getReceivedBytes = (target = app) => target.gateway.getMetric('upload_received_bytes_total');
const waitForUploadCount = (count) =>
  waitUntil(async () => assert.equal(await app.gateway.getMetric('uploads_in_progress'), count) ?? true);
const postBytes = (target, method, size, auth = app.jwt()) =>
  target.request(`upload/${method}`, { auth, body: Buffer.alloc(size) });

async function assertNothingIsLeft(expectedRowCount) {
  await waitForUploadCount(0);
  assert.deepEqual(
    [countOpenFiles(app.gateway, spoolDirectory), readdirSync(spoolDirectory), await countRows()],
    [0, [], expectedRowCount],
  );
}

test('credentials, EXECUTE and the declared size are checked before the body is requested', async () => {
  const receivedBytes = await getReceivedBytes();
  for (const version of [1, 2]) {
    for (const [method, auth, length, expectedStatus, cause] of [
      ['api.store', null, 10, 401, /Credentials are required/],
      ['api.private', app.jwt(), 10, 403, /Permission denied/],
      ['api.missing', app.jwt(), 10, 404, /Method not found/],
      ['api.store', app.jwt(), MAX_BYTES + 1, 413, /UPLOAD_MAX_BYTES \(20971520\)/],
    ]) {
      const headers = { expect: '100-continue', 'content-length': length };
      const upload = startUpload(app, method, { auth, version, headers });
      const { status, error } = await upload.reply;
      assert.deepEqual([status, upload.hasContinued], [expectedStatus, false]);
      assert.match(error.message, cause);
      upload.abort();
    }
  }
  assert.equal(await getReceivedBytes(), receivedBytes);
});

test('an accepted upload gets 100 Continue', async () => {
  for (const version of [1, 2]) {
    const upload = startUpload(app, 'api.store', { version, headers: { expect: '100-continue' } });
    await waitUntil(() => upload.hasContinued);
    upload.stream.end('abc');
    assert.equal((await upload.reply).result, 3);
  }
});

test('a file of exactly UPLOAD_MAX_BYTES is accepted, and a larger one leaves nothing behind', async () => {
  const postFile = (size) => postForm(app, 'api.store', [['file', new File([Buffer.alloc(size)], 'a')]]);
  assert.equal((await postFile(MAX_BYTES)).result, MAX_BYTES);
  const rowCount = await countRows();
  const chunked = startUpload(app, 'api.store');
  chunked.stream.write(Buffer.alloc(MAX_BYTES + 1));
  for (const { status, error } of [await chunked.reply, await postFile(MAX_BYTES + 1)]) {
    assert.deepEqual([status, error.message], [413, 'The upload is larger than UPLOAD_MAX_BYTES (20971520)']);
  }
  const { status, error } = await postForm(app, 'api.store', [['note', 'n'.repeat(2 * MIB)]]);
  assert.deepEqual([status, /MAX_REQUEST_BYTES/.test(error.message)], [413, true]);
  await assertNothingIsLeft(rowCount);
});

test('slow senders hold no database connection, and leave nothing behind when they disconnect', async () => {
  const rowCount = await countRows();
  const uploads = Array.from({ length: 12 }, (_, index) => startUpload(app, 'api.store', { version: 1 + (index % 2) }));
  for (const { stream } of uploads) stream.write(Buffer.alloc(100_000));
  await waitUntil(() => countOpenFiles(app.gateway, spoolDirectory) === uploads.length);
  assert.equal((await app.rpc('api.ping')).result, 1);
  const busyCount = "SELECT count(*)::int FROM pg_stat_activity WHERE usename <> current_user AND state <> 'idle'";
  await waitUntil(async () => (await app.value(busyCount)) === 0);
  for (const { abort } of uploads) abort();
  await assertNothingIsLeft(rowCount);
});

test('a sender that stalls gets 408, and leaves nothing behind', async () => {
  const rowCount = await countRows();
  const uploads = [1, 2].map((version) => startUpload(app, 'api.store', { version }));
  for (const { stream } of uploads) stream.write('first chunk');
  for (const { reply } of uploads) {
    const { status, error } = await reply;
    assert.deepEqual([status, /slower than 1024 bytes per second/.test(error.message)], [408, true]);
  }
  await assertNothingIsLeft(rowCount);
  for (const { abort } of uploads) abort();
});

test('access that is withdrawn during an upload stops its call', async () => {
  const auth = await app.apiToken('bob');
  const rowCount = await countRows();
  const upload = startUpload(app, 'api.store', { auth });
  upload.stream.write('first chunk');
  await waitUntil(() => countOpenFiles(app.gateway, spoolDirectory) === 1);
  await app.sql('DELETE FROM pgarachne.api_tokens');
  await waitUntil(async () => (await app.rpc('api.ping', {}, { auth })).status === 401);
  upload.stream.end('b');
  assert.equal((await upload.reply).status, 401);
  await assertNothingIsLeft(rowCount);
});

test('a caller who fills the spool is refused, and is evicted for another caller', async (context) => {
  // Each file argument is charged 4 MiB of the 4 GiB, even while it is blank. The last part of each form never ends.
  const formStart = FILE_NAMES.map((name) => `--B\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n`).join(
    '\r\n',
  );
  const options = { auth: app.jwt(), headers: { 'content-type': 'multipart/form-data; boundary=B' } };
  let sentBytes = await getReceivedBytes();
  const uploads = Array.from({ length: 1024 / FILE_NAMES.length }, () => startUpload(app, 'api.many', options));
  const writeToAll = (text) => {
    for (const { stream } of uploads) stream.write(text);
    sentBytes += uploads.length * text.length;
  };
  const padding = 'x'.repeat(2048);
  writeToAll(formStart + padding);
  // Stays above the minimum transfer rate, however long the test takes.
  const timer = setInterval(writeToAll, 1000, padding);
  context.after(() => clearInterval(timer));
  await waitUntil(() => countOpenFiles(app.gateway, spoolDirectory) === uploads.length);
  // An upload reads more only after it has reserved the space for its earlier parts.
  writeToAll(padding);
  await waitUntil(async () => (await getReceivedBytes()) === sentBytes);

  const refused = await postBytes(app, 'api.store', 5);
  const accepted = await postBytes(app, 'api.store', 5, app.jwt('bob'));
  const evicted = await Promise.race(uploads.map(({ reply }) => reply));
  for (const { abort } of uploads) abort();
  await waitForUploadCount(0);
  assert.deepEqual([refused.status, refused.headers['retry-after']], [503, '5']);
  assert.match(refused.error.message, /temporary space quota \(4294967296 bytes\)/);
  assert.equal(accepted.result, 5);
  assert.deepEqual([evicted.status, /fair share/.test(evicted.error.message)], [503, true]);
});

test('memory stays near twice one file while senders wait, and small uploads do not wait for large ones', async () => {
  const target = await app.withSettings({ DB_MAX_OPEN_CONNS: 25, CALL_TIMEOUT: '10m' });
  const getPeakBytes = () =>
    /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${target.gateway.pid}/status`, 'utf8'))[1] * 1024;
  await postBytes(target, 'api.store', 5);
  const initialPeakBytes = getPeakBytes();
  const lock = await holdAdvisoryLock(app);
  const content = Buffer.alloc(MAX_BYTES);
  const uploads = Array.from({ length: 8 }, () => startUpload(target, 'api.wait_for_lock'));
  for (const { stream } of uploads) stream.end(content);
  await waitUntil(async () => (await getReceivedBytes(target)) >= uploads.length * MAX_BYTES, {
    timeout: BULK_TIMEOUT_MS,
  });
  await lock.waitUntilBlocked();
  assert.equal((await postBytes(target, 'api.store', 5)).result, 5);
  assert.equal(await lock.waitUntilBlocked(), 1);

  await lock.release();
  for (const { reply } of uploads) assert.equal((await reply).result, MAX_BYTES);
  const addedBytes = getPeakBytes() - initialPeakBytes;
  assert.ok(IS_SANITIZED || addedBytes < 3 * MAX_BYTES, `The peak grew by ${addedBytes} bytes`);
  await target.stop();
});

test('a database that stops reading a large upload ends the call at CALL_TIMEOUT', async () => {
  const relay = await startRelay(app.cluster.port);
  const target = await app.withSettings({ DB_HOST: '127.0.0.1', DB_PORT: relay.port, CALL_TIMEOUT: '4s' });
  assert.equal((await postBytes(target, 'api.store', 5)).result, 5);
  const rowCount = await countRows();
  relay.onClientData = (chunk, connection) => chunk.includes(Buffer.alloc(1000)) && connection.stall();
  assert.equal((await postBytes(target, 'api.store', MAX_BYTES)).error.code, -32009);
  relay.disconnect();
  assert.equal((await postBytes(target, 'api.store', 5)).result, 5);
  assert.equal(await countRows(), rowCount + 1);
});

test('an unusable TMPDIR fails the upload, and is named', async () => {
  const target = await app.withSettings({ TMPDIR: join(spoolDirectory, 'missing') });
  const { status, error } = await postBytes(target, 'api.store', 5);
  assert.deepEqual([status, /TMPDIR/.test(error.message)], [500, true]);
});
