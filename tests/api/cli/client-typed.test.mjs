// Tests the generated client with typed functions: its named types, its signatures and its numbers.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SPECIAL_CHARACTER_TEXT } from '../../support/described.mjs';
import { quoteLiteral, runPgspindle, startApp } from '../../support/index.mjs';
import { createClientProject } from '../../support/typescript.mjs';

const MAX_BIGINT = 9223372036854775807n;
const LONG_DECIMAL = '123456789012345678901234567890.12345678901234567890';
const AMBIGUOUS_ENUMS = [
  'app.a_b',
  'app_a.b',
  'error.code',
  'readonly."array"',
  'shape."1"',
  'app."用户"',
  'app."*/ \n"',
];

const app = await startApp({
  sql: `
    CREATE SCHEMA app; CREATE SCHEMA app_a; CREATE SCHEMA error; CREATE SCHEMA readonly; CREATE SCHEMA shape;
    GRANT USAGE ON SCHEMA app TO alice;
    CREATE TYPE app.status AS ENUM ('open', 'paid');
    CREATE DOMAIN app.amount AS numeric;
    CREATE TYPE app.line AS (item_id bigint, price app.amount, discounts numeric[], quantity integer);
    CREATE TABLE app.invoices (
      id bigint PRIMARY KEY, status app.status NOT NULL, lines app.line[], total numeric, extra jsonb, note text);
    COMMENT ON TABLE app.invoices IS 'A bill for one order';
    COMMENT ON COLUMN app.invoices.total IS 'Including tax';
    COMMENT ON COLUMN app.invoices.note IS ${quoteLiteral(SPECIAL_CHARACTER_TEXT)};
    GRANT ALL ON app.invoices TO alice;

    CREATE FUNCTION api.add_invoice(id bigint, lines app.line[] DEFAULT '{}', total numeric DEFAULT NULL,
                                    status app.status DEFAULT 'open', extra jsonb DEFAULT NULL)
    RETURNS app.invoices LANGUAGE sql AS 'INSERT INTO app.invoices VALUES (id, status, lines, total, extra) RETURNING *';
    CREATE FUNCTION api.list_invoices() RETURNS SETOF app.invoices LANGUAGE sql STABLE AS 'TABLE app.invoices';
    CREATE FUNCTION api.list_ids(jsonb) RETURNS SETOF bigint LANGUAGE sql STABLE AS 'VALUES (1), (${MAX_BIGINT})';
    CREATE FUNCTION api.echo_numeric(value numeric) RETURNS numeric LANGUAGE sql STABLE RETURN value;
    CREATE FUNCTION api.repeat_text(part text, count int, OUT body text, OUT id bigint) LANGUAGE sql STABLE
      AS 'SELECT repeat(part, count), ${MAX_BIGINT}';
    CREATE FUNCTION api.echo_float(value float8) RETURNS float8 LANGUAGE sql STABLE RETURN value;
    CREATE FUNCTION api.echo_columns(INOUT "__proto__" bigint, INOUT grid bigint[]) LANGUAGE sql STABLE AS 'SELECT $1, $2';
    CREATE FUNCTION api.describe(id bigint, price numeric) RETURNS text LANGUAGE sql STABLE RETURN id || ' ' || price;
    CREATE FUNCTION api.export(id bigint) RETURNS TABLE (path text, content bytea) LANGUAGE sql STABLE
      AS $$ SELECT 'id.txt', id::text::bytea $$;

    CREATE FUNCTION api.find() RETURNS integer LANGUAGE sql STABLE RETURN 7;
    CREATE FUNCTION api.find(id bigint) RETURNS bigint LANGUAGE sql STABLE RETURN id;
    CREATE FUNCTION api.find(email text, scale integer DEFAULT 2) RETURNS numeric LANGUAGE sql STABLE RETURN round(7, scale);

    ${AMBIGUOUS_ENUMS.map((name, index) => `CREATE TYPE ${name} AS ENUM ('label${index}');`).join('\n')}
    CREATE FUNCTION api.take_enums(${AMBIGUOUS_ENUMS.join(', ')}) RETURNS void LANGUAGE sql STABLE AS '';`,
});

const VALID_USAGE = `
  import { Client, type AppInvoices, type AppLine, type AppLineInput, type AppStatus } from "./api.js";
  type IsSame<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
  const expectType = <Expected>() => <Actual>(_: Actual, ..._mismatch: IsSame<Actual, Expected> extends true ? [] : [never]) => {};

  export async function use(client: Client, line: AppLine, status: AppStatus) {
    const lines: AppLineInput[] = [line, { item_id: 1 }];
    expectType<AppInvoices | null>()(await client.call("api.add_invoice", { id: 1n, lines, status, total: null }));
    for (const invoice of await client.call("api.list_invoices")) {
      expectType<bigint>()(invoice.id);
      expectType<"open" | "paid">()(invoice.status);
      expectType<string | null>()(invoice.total);
      expectType<Array<AppLine | null> | null>()(invoice.lines);
    }
    expectType<Array<bigint | null>>()(await client.call("api.list_ids"));
    expectType<number | null>()(await client.call("api.find"));
    expectType<number | null>()(await client.call("api.find", undefined, {}));
    expectType<bigint | null>()(await client.call("api.find", { id: 1 }));
    expectType<string | null>()(await client.call("api.find", { email: "a" }));
    const [added, found, counted] = await client.batch([
      { method: "api.add_invoice", params: { id: 1, lines: [{ discounts: ["0.1"] }] } },
      { method: "api.find", params: { id: 1n } },
      { method: "api.find" },
      { method: "api.list_invoices", params: {}, idempotencyKey: "key" },
    ]);
    if (added.ok) expectType<AppInvoices | null>()(added.result);
    if (found.ok) expectType<bigint | null>()(found.result);
    if (counted.ok) expectType<number | null>()(counted.result);
    await client.download("api.export", { id: 1n });
    await client.call("api.take_enums", { ${AMBIGUOUS_ENUMS.map((_, index) => `arg${index + 1}: "label${index}"`)} });
  }`;

const INVALID_CALLS = {
  'a wrong argument name': 'call("api.add_invoice", { id: 1, totl: "1" })',
  'a missing argument': 'call("api.add_invoice", { total: "1" })',
  'missing params': 'call("api.add_invoice")',
  'a string for a bigint': 'call("api.add_invoice", { id: "one" })',
  'a number for a numeric': 'call("api.add_invoice", { id: 1, total: 0.1 })',
  'an unknown enum label': 'call("api.add_invoice", { id: 1, status: "lost" })',
  'a wrong field name': 'call("api.add_invoice", { id: 1, lines: [{ item_id: 1, prize: "1" }] })',
  'an argument for a function without any': 'call("api.list_invoices", { id: 1 })',
  'a wrong name for an overload': 'call("api.find", { email: "a", scael: 1 })',
  'a wrong type for an overload': 'call("api.find", { email: 1 })',
  'a missing argument of an overload': 'call("api.find", { scale: 1 })',
  'the arguments of two overloads': 'call("api.find", { id: 1, email: "a" })',
  'a wrong name in a batch': 'batch([{ method: "api.add_invoice", params: { id: 1, totl: "1" } }])',
  'a missing argument in a batch': 'batch([{ method: "api.add_invoice", params: {} }])',
  'a wrong type in a batch': 'batch([{ method: "api.add_invoice", params: { id: true } }])',
  'a wrong name in a download': 'download("api.export", { id: 1, name: "a" })',
};
const INVALID_USAGE = [
  'import type { Client } from "./api.js"; declare const client: Client;',
  ...Object.values(INVALID_CALLS).map((call) => `client.${call};`),
].join('\n');

const token = app.jwt().split(' ')[1];
const generated = await runPgspindle(['client', '--url', app.base], { env: { PGSPINDLE_TOKEN: token }, check: true });
const project = createClientProject(generated.stdout, { 'valid.ts': VALID_USAGE, 'invalid.ts': INVALID_USAGE });
const compiled = await project.compile('typescript-7');
const { Client, ErrorCode } = await project.importModule('api.js');
const client = new Client({ url: app.base, token });

function assertRejectsOnlyInvalidCalls({ output }) {
  const errors = [...output.matchAll(/^(\S+)\((\d+),\d+\): error/gm)];
  const descriptions = Object.keys(INVALID_CALLS);
  const rejected = errors.map(([location, file, line]) => (file === 'invalid.ts' ? descriptions[line - 2] : location));
  assert.deepEqual([...new Set(rejected)], descriptions, output);
}

test('TypeScript 7 accepts the valid calls with their exact types, and rejects each invalid call', () => {
  assertRejectsOnlyInvalidCalls(compiled);
});

test('TypeScript 5 accepts the valid calls with their exact types, and rejects each invalid call', async () => {
  assertRejectsOnlyInvalidCalls(await project.compile('typescript', '--noEmit'));
});

test('table and column comments are doc comments', () => {
  assert.match(generated.stdout, /\/\*\* A bill for one order \*\/\nexport type AppInvoices = /);
  assert.match(generated.stdout, /\/\*\* Including tax \*\/\n {2}"total": /);
});

test('a type whose identifier would be ambiguous gets a hash suffix', () => {
  const names = AMBIGUOUS_ENUMS.map(
    (_, index) => new RegExp(`export type (\\w+)_[0-9a-f]{12} = "label${index}";`).exec(generated.stdout)?.[1],
  );
  assert.deepEqual(names, ['AppAB', 'AppAB', 'ErrorCode', 'ReadonlyArray', 'Shape1', 'App', 'App']);
});

const makeInvoice = (id) => ({
  id,
  status: 'paid',
  lines: [
    { item_id: -MAX_BIGINT - 1n, price: LONG_DECIMAL, discounts: ['1.50', '2', null, 'NaN'], quantity: 3 },
    { item_id: 5n, price: '0.00000000000000000001', discounts: null, quantity: null },
    null,
  ],
  total: '9007199254740993',
  extra: { large: 9007199254740993n, small: 1, fraction: 0.5, text: '"9007199254740993"' },
});

test('PostgreSQL receives every digit of a bigint and a numeric', async () => {
  const description = await client.call('api.describe', { id: MAX_BIGINT, price: LONG_DECIMAL });
  assert.equal(description, `${MAX_BIGINT} ${LONG_DECIMAL}`);
  const { content } = await client.download('api.export', { id: MAX_BIGINT });
  assert.equal(await content.text(), String(MAX_BIGINT));
});

test('a bigint is returned as a bigint and a numeric as a string, also in arrays and composites', async () => {
  const invoice = makeInvoice(MAX_BIGINT);
  assert.deepEqual(await client.call('api.add_invoice', invoice), { ...invoice, note: null });
  assert.deepEqual(await client.call('api.list_ids'), [1n, MAX_BIGINT]);
  for (const value of ['0', '-0.10', '0.0000001', `1${'0'.repeat(400)}`, '-Infinity', null]) {
    assert.equal(await client.call('api.echo_numeric', { value }), value);
  }
  const columns = { ['__proto__']: 1n, grid: [[1n], [MAX_BIGINT]] };
  assert.deepEqual(await client.call('api.echo_columns', columns), columns);
});

test('a bigint keeps its digits after a string of digits, of backslashes, or of millions of escapes', async () => {
  for (const [part, count] of [
    ['"12345678901234567890', 1],
    ['\\', 1],
    ['\\"', 2_000_000],
  ]) {
    const { body, id } = await client.call('api.repeat_text', { part, count });
    assert.ok(body === part.repeat(count), part);
    assert.equal(id, MAX_BIGINT);
  }
});

test('each result of a batch has the number types of its method', async () => {
  for (const atomic of [false, true]) {
    const invoice = makeInvoice(atomic ? 1n : 2n);
    const calls = [
      { method: 'api.echo_float', params: { value: 1.5 } },
      { method: 'api.add_invoice', params: invoice },
      { method: 'api.echo_numeric', params: { value: '1.5' } },
    ];
    const results = (await client.batch(calls, { atomic })).map(({ result }) => result);
    assert.deepEqual(results, [1.5, { ...invoice, note: null }, '1.5']);
  }
});

test('the error for a repeated idempotency key has the first result with the same number types', async () => {
  const params = makeInvoice(3n);
  const first = await client.call('api.add_invoice', params, { idempotencyKey: 'once' });
  const repeated = await client.call('api.add_invoice', params, { idempotencyKey: 'once' }).catch((error) => error);
  const [{ error }] = await client.batch([{ method: 'api.add_invoice', params, idempotencyKey: 'once' }]);
  for (const { code, data } of [repeated, error]) assert.deepEqual([code, data.result], [ErrorCode.repeatedKey, first]);
});

test('the result of an overloaded method has the number type of the selected overload', async () => {
  const paramsList = [undefined, { id: 7 }, { email: 'a' }, { id: undefined, email: 'a', scale: 0 }];
  const results = await Promise.all(paramsList.map((params) => client.call('api.find', params)));
  assert.deepEqual(results, [7, 7n, '7.00', '7']);
});

test('an unsafe integer for a bigint is rejected before it is sent', async () => {
  const offline = new Client({ url: app.base, fetch: () => assert.fail('The request was sent') });
  const params = { id: 4, lines: [{ item_id: 2 ** 53 }] };
  await assert.rejects(offline.call('api.add_invoice', params), RangeError);
  await assert.rejects(offline.batch([{ method: 'api.add_invoice', params }]), RangeError);
  await assert.rejects(offline.download('api.export', { id: 2 ** 53 }), RangeError);
  assert.equal(await client.call('api.echo_float', { value: 2 ** 53 }), 2 ** 53);
  assert.equal(await client.call('api.echo_float', { value: 1e100 }), 1e100);
});

test('NaN and the infinities are not sent as null', async () => {
  assert.equal(await client.call('api.echo_float', { value: -Infinity }), '-Infinity');
  const error = await client.call('api.find', { id: NaN }).catch((rejection) => rejection);
  assert.deepEqual([error.code, error.data.argument], [ErrorCode.invalidParams, 'id']);
});
