import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runCommand, startApp } from '../../support/index.mjs';

const app = await startApp({
  sql: `
    CREATE TABLE api.exports (id int);
    CREATE SEQUENCE api.attempts;
    GRANT ALL ON api.exports, api.attempts TO alice;
    CREATE FUNCTION api.texts(p jsonb) RETURNS TABLE (n bigint, "=text, ""quoted""" text) LANGUAGE sql STABLE AS
      $$ SELECT n, value FROM jsonb_array_elements_text(p) WITH ORDINALITY AS e (value, n) $$;
    CREATE FUNCTION api.negatives() RETURNS TABLE (a int, b numeric, c float8, d money, e jsonb, f float8, g interval)
      LANGUAGE sql STABLE AS $$ VALUES (-1, -12.50, -1e-20::float8, (-2)::money, '-3'::jsonb, '-inf'::float8, '-1 day'::interval) $$;
    CREATE FUNCTION api.series(count int) RETURNS SETOF int LANGUAGE sql STABLE AS $$ SELECT generate_series(1, count) $$;
    CREATE FUNCTION api.shares(count int, fail_at int DEFAULT 0) RETURNS TABLE (n int, hash text, share int)
      LANGUAGE sql STABLE AS $$ SELECT n, md5(n::text), 0 / (n - fail_at) FROM generate_series(1, count) n $$;
    CREATE FUNCTION api.conflict_once(n int) RETURNS int LANGUAGE plpgsql STABLE AS $$ BEGIN
      IF n = 5000 AND nextval('api.attempts') = 1 THEN RAISE serialization_failure; END IF; RETURN n; END $$;
    CREATE FUNCTION api.export() RETURNS SETOF api.exports LANGUAGE sql AS
      $$ INSERT INTO api.exports SELECT generate_series(1, 20000) RETURNING * $$;
    CREATE FUNCTION api.check_export() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN PERFORM api.conflict_once(NEW.id); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER conflict AFTER INSERT ON api.exports DEFERRABLE INITIALLY DEFERRED
      FOR EACH ROW WHEN (NEW.id = 5000) EXECUTE FUNCTION api.check_export();
    CREATE FUNCTION api.scalar() RETURNS int LANGUAGE sql STABLE RETURN 1`,
});

const post = (method, params, options, extra) =>
  app.request('file', { auth: app.jwt(), body: { method, params, options: { format: 'csv', ...options }, ...extra } });
const get = (path, target = app) => target.request(`file/${path}&format=csv`, { auth: app.jwt() });

const READ_CSV = `
import csv, io, json, sys
print(json.dumps(list(csv.reader(io.StringIO(sys.stdin.buffer.read().decode(), newline=''), strict=True))))`;

/** Returns the text column of the header and of each row, as Python's csv module reads them. */
async function roundTrip(texts) {
  const { bytes } = await post('api.texts', texts);
  const { stdout } = await runCommand('python3', ['-c', READ_CSV], { input: bytes, check: true });
  return JSON.parse(stdout).map(([, text]) => text);
}

test('rows are RFC 4180 with a header, and NULL differs from the empty string', async () => {
  const { status, headers, text } = await post('api.texts', ['plain', null, '', 'a"b']);
  assert.deepEqual([status, text], [200, `n,"'=text, ""quoted"""\r\n1,plain\r\n2,\r\n3,""\r\n4,"a""b"\r\n`]);
  assert.equal(headers['content-type'], 'text/csv; charset=utf-8; header=present');
  assert.match(headers['content-disposition'], /^attachment; filename="texts.csv"/);
  const texts = ['a,b', 'line\nbreak', 'cr\r\nlf', '"', ' padded ', 'a;b', 'účet 😀', "it's", 'a=b', '\\N'];
  assert.deepEqual((await roundTrip(texts)).slice(1), texts);
});

test('text that a spreadsheet would evaluate gets an apostrophe', async () => {
  const formulas = ['=1+1', '+1', '-1+1', '-', '@A1', '\tx', '\rx', '  =1', '＝1', '=A1&",x"', '-1e5+A1'];
  assert.deepEqual(
    await roundTrip(formulas),
    ['=text, "quoted"', ...formulas].map((text) => `'${text}`),
  );
});

test('a formula inside a value stays text for an import that splits only at semicolons or tabs', async () => {
  const expected = [
    "x;'=1+1",
    "x\t'=1",
    "x\r\n'=1\n' =2",
    `x;'"=1`,
    "x;'＝1",
    "x;'@SUM(1;2)",
    "x;'-2+cmd|' /C a'!A0",
    "x;'-1+",
  ];
  const texts = expected.map((text) => text.replaceAll(/(?<=[;\t\n])'/g, ''));
  assert.deepEqual((await roundTrip(texts)).slice(1), expected);
});

test('lists, phone numbers and handles inside a value are unchanged', async () => {
  const texts = [
    'To do:\n- milk (2 l)\n- eggs!',
    'home;+420 123;+1 (555) 0100',
    '1;-2;-3.5',
    'cc; @ada ;-)',
    'a=1;b=2;',
  ];
  assert.deepEqual((await roundTrip(texts)).slice(1), texts);
});

test('a value that is encoded outside the event loop keeps its position', async () => {
  const texts = ['first', 'a"b,'.repeat(70_000), 'last'];
  assert.ok((await post('api.texts', texts)).text.endsWith(`first\r\n2,"${'a""b,'.repeat(70_000)}"\r\n3,last\r\n`));
});

test('negative numbers stay numbers', async () => {
  assert.equal((await get('api.negatives?')).text.split('\r\n')[1], "-1,-12.50,-1e-20,-$2.00,-3,'-Infinity,'-1 days");
});

test('a set of scalars is one column, and an empty set is only the header', async () => {
  assert.equal((await get('api.series?count=2')).text, 'series\r\n1\r\n2\r\n');
  assert.equal((await get('api.shares?count=0')).text, 'n,hash,share\r\n');
});

test('a result that is spooled to disk is complete', async () => {
  const { text, headers } = await get('api.shares?count=30000');
  const expected = await app.value(
    "SELECT string_agg(concat_ws(',', n, hash, share) || E'\\r\\n', '' ORDER BY n) FROM api.shares(30000)",
  );
  assert.ok(text === `n,hash,share\r\n${expected}`);
  assert.equal(Number(headers['content-length']), text.length);
});

test('a failure after many rows is an error response with no rows', async () => {
  const failed = await get('api.shares?count=30000&fail_at=29999');
  assert.deepEqual([failed.status, failed.error.code, failed.headers['content-disposition']], [500, -32603, undefined]);
  const limited = await app.withSettings({ FILE_MAX_BYTES: 500_000 });
  const tooLarge = await get('api.shares?count=30000', limited);
  assert.equal(tooLarge.status, 413);
  assert.match(tooLarge.error.message, /FILE_MAX_BYTES/);
  await limited.stop();
});

test('a write that is retried commits once, and sends its rows once', async () => {
  const exportRows = () => post('api.export', {}, { filename: 'all' }, { idempotencyKey: 'once' });
  const { text, headers } = await exportRows();
  assert.equal(text.split('\r\n').length, 20_002);
  assert.match(headers['content-disposition'], /filename="all.csv"/);
  assert.equal((await exportRows()).status, 409);
  const counts = await app.sql('SELECT count(*)::int, (SELECT last_value::int FROM api.attempts) FROM api.exports');
  assert.deepEqual(counts, [{ count: 20_000, last_value: 2 }]);
});

test('a request that has no CSV form is rejected with its cause', async () => {
  for (const [reply, message] of [
    [await post('api.scalar'), /SETOF or TABLE/],
    [await post('api.series', [1], { format: 'xlsx' }), /must be "csv"/],
    [await post('api.series', [1], { force_zip: true }), /force_zip/],
  ]) {
    assert.equal(reply.status, 400);
    assert.match(reply.error.message, message);
  }
});
