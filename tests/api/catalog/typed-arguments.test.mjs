// Calls of typed functions: how params become arguments, and what is rejected.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { makeBasicAuth, startApp } from '../../support/index.mjs';
import { callTool, getToolText } from '../../support/mcp.mjs';
import { startPooler } from '../../support/scale-out.mjs';

/** For each type: values that it must reject, although PostgreSQL would silently change many of them. */
const REJECTED_VALUES = {
  integer: [1.4, '1.4', 2147483648, 1e30, '', 'abc', 'NaN', true, [1], {}],
  'double precision': ['1e400', '0x10', false],
  boolean: [1, 'yes', {}],
  text: [1, true, {}, ['a'], 'a\0b', '\ud800'],
  uuid: ['nonsense'],
  name: ['n'.repeat(64)],
  '"char"': ['ab', 'é'],
  oid: [-1, '-1', 4294967296, '18446744073709551615'],
  xid: ['-1', 'abc', '4294967296'],
  xid8: ['-1', '18446744073709551616'],
  money: ['1.005', '1,5', '1.000,50', '1.2,345', '$'],
  'app.days': ['1 day 2 hours', '1.5', '1 day 00:00:01', '3 4:05', 'P1DT1M', '1.5 days', 'P0001-02-03T04:00:00'],
  'app.years': ['13 mons', '1-2', 'P1M', '1 week'],
  date: ['2024-02-30', '2024-01-01T10:00:00Z', '20240101T100000', '20240101 100000', 20240101],
  'time without time zone': ['10:00+02', '2024-01-01 10:00', '10:00:00.1234567', '100000-02', '100000.1234567'],
  'timestamp without time zone': [
    '2024-01-01T10:00:00Z',
    '2024-01-01 10:00-05',
    '2024-01-01 10:00 Europe/Prague',
    '2024-01-01+02:00',
    '20240101 100000Z',
    '20240101 100000.1234567',
  ],
  'timestamp with time zone': ['2024-01-01T10:00:00.1234567Z'],
  interval: ['1.1234567 seconds', 'PT1.1234567S'],
  daterange: ['[2024-01-01 10:00,)', '[2024-02-01,2024-01-01)', ['2024-01-01']],
  'integer[]': ['{1}', [1.5], [[1], 2], [1, [2]], [[1], [2, 3]], [[]], [[[[[[[1]]]]]]]],
  'app.status': ['missing', 0],
  'app.code': ['abcd', 'abc ', 'BAD', null],
  'app.item': [
    { label: 'abcdef' },
    { label: 'abcde ' },
    { price: 1.005 },
    { price: 1000 },
    { at: '2024-01-01 10:00:00.5' },
    { unknown: 1 },
    '(a,1,)',
  ],
  'app.item[]': [[{}, { price: '0.001' }]],
};
const ECHO_TYPES = [...Object.keys(REJECTED_VALUES), 'bigint', 'numeric', 'numeric[]', 'hstore'];
const getEchoMethod = (type) => `api.echo_${ECHO_TYPES.indexOf(type)}`;

const app = await startApp({
  settings: { SQL_ERROR_DETAIL: true, MAX_REQUEST_BYTES: 100_000 },
  // No caller has USAGE on app, so no statement of the gateway may name a type.
  sql: `CREATE SCHEMA app;
    CREATE EXTENSION hstore;
    CREATE TYPE app.status AS ENUM ('open', 'done');
    CREATE DOMAIN app.code AS varchar(3) NOT NULL CHECK (VALUE = lower(VALUE));
    CREATE DOMAIN app.days AS interval day;
    CREATE DOMAIN app.years AS interval year;
    CREATE TYPE app.item AS (label varchar(5), price numeric(5, 2), at timestamp(0));
    CREATE TABLE app.tasks (id serial PRIMARY KEY, title text NOT NULL CONSTRAINT title_is_unique UNIQUE,
                            due date, tags text[]);
    ${ECHO_TYPES.map(
      (type) =>
        `CREATE FUNCTION ${getEchoMethod(type)}(value ${type}) RETURNS ${type} LANGUAGE sql STABLE RETURN value;`,
    ).join('\n')}

    CREATE FUNCTION api.add_task(title text, due date DEFAULT NULL, tags text[] DEFAULT '{new}') RETURNS app.tasks
      LANGUAGE sql SECURITY DEFINER AS 'INSERT INTO app.tasks (title, due, tags) VALUES (title, due, tags) RETURNING *';
    CREATE FUNCTION api.get_task(task_id int) RETURNS app.tasks LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
      DECLARE task app.tasks; BEGIN SELECT * INTO task FROM app.tasks WHERE id = task_id; RETURN task; END $$;
    CREATE FUNCTION api.list_null_tasks() RETURNS SETOF app.tasks LANGUAGE sql STABLE SECURITY DEFINER
      AS $$ SELECT unnest('{NULL,"(,,,)","(1,a,,)"}'::app.tasks[]) $$;
    CREATE FUNCTION api.list_null_items() RETURNS SETOF app.item LANGUAGE sql STABLE SECURITY DEFINER
      AS $$ SELECT unnest('{NULL,"(,,)"}'::app.item[]) $$;
    CREATE FUNCTION api.get_role() RETURNS text LANGUAGE sql STABLE RETURN current_user;
    CREATE FUNCTION api.divide(a int, OUT quotient int, b int, OUT remainder int) LANGUAGE sql STABLE
      AS 'SELECT a / b, a % b';
    CREATE FUNCTION api.parse(digits text) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN digits; END';
    CREATE FUNCTION api.unnamed(int, text DEFAULT 'default', bigint DEFAULT 3, last int DEFAULT 4) RETURNS text
      LANGUAGE sql STABLE RETURN concat_ws(' ', $1, $2, $3, last);
    CREATE FUNCTION api.join_all(prefix text, glue text DEFAULT '-', VARIADIC parts int[] DEFAULT '{0}') RETURNS text
      LANGUAGE sql STABLE RETURN prefix || array_to_string(parts, glue);
    CREATE FUNCTION api."Odd"("a ""b" jsonb, "select" int) RETURNS jsonb LANGUAGE sql STABLE RETURN "a ""b";

    CREATE FUNCTION api.find(id int) RETURNS text LANGUAGE sql STABLE RETURN 'by id';
    CREATE FUNCTION api.find(email text) RETURNS text LANGUAGE sql VOLATILE
      RETURN 'by email, read-only ' || current_setting('transaction_read_only');
    CREATE FUNCTION api.find(id int, secret boolean) RETURNS text LANGUAGE sql STABLE RETURN 'by secret';
    REVOKE EXECUTE ON FUNCTION api.find(int, boolean) FROM PUBLIC;
    CREATE FUNCTION api.wrapped(id int) RETURNS text LANGUAGE sql STABLE RETURN 'typed';
    CREATE FUNCTION api.wrapped(params jsonb) RETURNS text LANGUAGE sql STABLE RETURN 'jsonb';

    CREATE FUNCTION api.order_items(quantity int, items app.item[] DEFAULT '{}') RETURNS int LANGUAGE sql RETURN quantity;
    COMMENT ON FUNCTION api.order_items IS $$--- INPUT ---
      {"properties": {"quantity": {"minimum": 1}, "items": {"items": {"properties": {"price": {"minimum": 0}}}}}}$$;
    CREATE FUNCTION api.export(name text, copies int DEFAULT 1) RETURNS TABLE (path text, content bytea)
      LANGUAGE sql STABLE AS $$ SELECT name, convert_to(repeat('x', copies), 'UTF8') $$;`,
});

const getResult = async (...args) => (await app.rpc(...args)).result;
const sendText = (body, path = 'jsonrpc') => app.request(path, { auth: app.jwt(), body });
const countTasks = (title) => app.value('SELECT count(*)::int FROM app.tasks WHERE title = $1', [title]);

async function assertInvalidParams(method, params, pattern, data = {}) {
  const { status, error, text } = await app.rpc(method, params);
  const context = `${method} ${JSON.stringify(params)} gave ${text}`;
  assert.deepEqual([status, error?.code], [400, -32602], context);
  assert.match(error.message, pattern, context);
  assert.partialDeepStrictEqual(error.data, data, context);
}

test('params are an object by name or an array by position, and an omitted argument takes its default', async () => {
  for (const [params, expected] of [
    [{ title: 'a' }, { title: 'a', due: null, tags: ['new'] }],
    [
      { tags: ['x'], title: 'b' },
      { title: 'b', due: null, tags: ['x'] },
    ],
    [
      { title: 'c', tags: null },
      { title: 'c', tags: null },
    ],
    [['d', '2030-01-02'], { title: 'd', due: '2030-01-02', tags: ['new'] }],
  ]) {
    assert.partialDeepStrictEqual(await getResult('api.add_task', params), expected);
  }
});

test('a function without arguments takes empty or absent params', async () => {
  for (const params of [{}, [], null]) assert.equal(await getResult('api.get_role', params), 'alice');
  assert.equal(await getResult('api.get_role', {}, { auth: makeBasicAuth('bob') }), 'bob');
});

test('OUT arguments are the result, and do not count as positions', async () => {
  assert.deepEqual(await getResult('api.divide', [7, 2]), { quotient: 3, remainder: 1 });
});

test('an unnamed argument is called argN, and names need no quoting', async () => {
  assert.equal(await getResult('api.unnamed', [1, 'b']), '1 b 3 4');
  assert.equal(await getResult('api.unnamed', { arg1: 1, arg3: 9 }), '1 default 9 4');
  assert.equal(await getResult('api.unnamed', { arg1: 1, last: 9 }), '1 default 3 9');
  assert.deepEqual(await getResult('api."Odd"', { 'a "b': ["'); --"], select: 1 }), ["'); --"]);
});

test('a VARIADIC argument takes an array, or the remaining positional values', async () => {
  for (const [params, expected] of [
    [{ prefix: '>', parts: [1, 2] }, '>1-2'],
    [{ prefix: '>' }, '>0'],
    [['>', '+', 1, 2, 3], '>1+2+3'],
    [['>', '+', 1], '>1'],
    [['>', '+', [1, 2]], '>1+2'],
  ]) {
    assert.equal(await getResult('api.join_all', params), expected);
  }
});

test('an unknown, missing or repeated argument is named in the error', async () => {
  await assertInvalidParams('api.add_task', { titel: 'a' }, /unknown argument "titel".*\(title text, \[due date\]/, {
    argument: 'titel',
  });
  await assertInvalidParams('api.add_task', {}, /title expects text: .*missing/, {
    argument: 'title',
    expected_type: 'text',
  });
  await assertInvalidParams('api.divide', [1, 2, 3], /too many values/);
  await assertInvalidParams('api.divide', 'text', /an object or an array/);
  const { error } = await sendText('{"method":"api.divide","params":{"a":1,"b":1,"a":2}}');
  assert.match(error.message, /"a" is given twice/);
});

for (const [type, values] of Object.entries(REJECTED_VALUES)) {
  test(`${type} rejects invalid values, and values that it would round or truncate`, async () => {
    for (const value of values) {
      await assertInvalidParams(getEchoMethod(type), { value }, /^Invalid params: value\S* expects /, {
        argument: 'value',
        expected_type: type,
      });
    }
  });
}

test('values at the limits of those checks are accepted unchanged', async () => {
  for (const [type, value, expected] of [
    ['oid', 4294967295, '4294967295'],
    ['xid8', '18446744073709551615', '18446744073709551615'],
    ['money', '-$1,234.50', '-$1,234.50'],
    ['app.days', '1 year 2 mons 3 days 00:00:00', '1 year 2 mons 3 days'],
    ['app.days', 'P1M2DT0H', '1 mon 2 days'],
    ['app.days', '3.0', '3 days'],
    ['app.years', '2-0', '2 years'],
    ['app.years', '1 decade ago', '-10 years'],
  ]) {
    assert.equal((await app.rpc(getEchoMethod(type), { value })).result, expected, `${type}: ${value}`);
  }
});

test('a set omits NULL rows, and rows of NULLs that its table cannot hold', async () => {
  assert.deepEqual((await app.rpc('api.list_null_tasks')).result, [{ id: 1, title: 'a', due: null, tags: null }]);
  assert.deepEqual((await app.rpc('api.list_null_items')).result, [{ label: null, price: null, at: null }]);
});

test('the error locates an invalid value inside an argument, and never repeats it', async () => {
  await assertInvalidParams(
    getEchoMethod('app.item[]'),
    [[{}, { price: 0.001 }]],
    /value\[1\]\.price expects numeric\(5,2\)/,
  );
  // Neither part of the value can occur in a port, a timestamp or a request id.
  const params = { title: 'x', due: 'confidential-4111111111111111' };
  await assertInvalidParams('api.add_task', params, /due expects date/, { argument: 'due' });
  // By default, the line of a repeated error may be suppressed.
  const logging = await app.withSettings({ ACCESS_LOG: 'all' });
  const { error } = await logging.rpc('api.add_task', params);
  await logging.gateway.waitForLog(({ sqlstate }) => sqlstate === '22007');
  await logging.stop();
  assert.doesNotMatch(error.message + logging.gateway.output + app.gateway.output, /confidential|4111111111111111/);
});

test('a value that loses nothing is accepted in any notation', async () => {
  for (const [type, json, expected] of [
    ['integer', '1.0', '1'],
    ['integer', '12e2', '1200'],
    ['integer', '"-7"', '-7'],
    ['boolean', '"false"', 'false'],
    ['time without time zone', '"103015.5"', '"10:30:15.5"'],
    ['timestamp without time zone', '"20240101 103015"', '"2024-01-01T10:30:15"'],
    ['bigint', '"9007199254740993"', '9007199254740993'],
    ['numeric', '"0.100000000000000000000000000001"', '0.100000000000000000000000000001'],
    ['integer[]', '[[1,2],[3,null]]', '[[1,2],[3,null]]'],
    [
      'app.item',
      '{"price":1.500,"at":"2024-01-01 10:00:00.000 PM"}',
      '{"label":null,"price":1.50,"at":"2024-01-01T22:00:00"}',
    ],
    ['hstore', '"a=>1"', '{"a": "1"}'],
  ]) {
    const { text } = await sendText(`{"method":"${getEchoMethod(type)}","params":[${json}]}`);
    assert.ok(text.includes(`"result":${expected},`), `${json} gave ${text}`);
  }
});

test('numbers in strings count at their expanded size', async () => {
  for (const number of ['1e131071', '0e-16383']) {
    const { status, error } = await app.rpc(getEchoMethod('numeric[]'), [Array(100).fill(number)]);
    assert.equal(status, 413, number);
    assert.match(error.message, /MAX_REQUEST_BYTES/);
  }
});

test('the names select the overload, which runs with its own volatility', async () => {
  assert.equal(await getResult('api.find', { id: 1 }), 'by id');
  assert.equal(await getResult('api.find', { email: 'a' }), 'by email, read-only off');
  await assertInvalidParams('api.find', { id: 'x' }, /id expects integer/);
});

test('a call that matches several overloads, or none, lists those that the caller may call', async () => {
  await assertInvalidParams('api.find', [1], /ambiguous.*api\.find\(id integer\), api\.find\(email text\)$/);
  await assertInvalidParams('api.find', { name: 1 }, /no overload.*api\.find\(id integer\), api\.find\(email text\)$/);
  const { status, error } = await app.rpc('api.find', { id: 1, secret: true });
  assert.equal(status, 403);
  assert.match(error.data.debug, /GRANT EXECUTE ON FUNCTION api\.find\(integer, ?boolean\) TO alice/);
});

test('f(jsonb) takes every call of its name', async () => {
  assert.equal(await getResult('api.wrapped', { id: 1 }), 'jsonb');
});

test('a data error inside a typed function is 500', async () => {
  for (const [method, params, sqlstate] of [
    ['api.divide', [1, 0], '22012'],
    ['api.parse', ['abc'], '22P02'],
  ]) {
    const { status, error } = await app.rpc(method, params);
    assert.deepEqual([status, error.code, error.data.sqlstate], [500, -32603, sqlstate]);
  }
});

test('a constraint violation names its constraint or column', async () => {
  await getResult('api.add_task', ['unique']);
  const duplicate = await app.rpc('api.add_task', ['unique']);
  assert.deepEqual([duplicate.status, duplicate.error.data.constraint], [409, 'title_is_unique']);
  const missing = await app.rpc('api.add_task', [null]);
  assert.deepEqual([missing.status, missing.error.data.column], [409, 'title']);
});

test('the all-NULL row of a SELECT INTO that found nothing is null', async () => {
  assert.equal(await getResult('api.get_task', [-1]), null);
});

test('INPUT constrains arguments however they are written', async () => {
  assert.equal(await getResult('api.order_items', ['2']), 2);
  for (const params of [{ quantity: 0 }, { quantity: '0' }, [0], [1, [{ price: '-1' }]]]) {
    await assertInvalidParams('api.order_items', params, /\/(quantity|items\/0\/price) must be/);
  }
});

test('NaN and the infinities do not bypass a numeric keyword of INPUT', async () => {
  for (const price of ['NaN', 'Infinity', '-Infinity']) {
    await assertInvalidParams('api.order_items', [1, [{ price }]], /\/items\/0\/price must be a finite number/);
  }
  assert.equal(await getResult('api.order_items', [1, [{ label: 'NaN' }]]), 1);
});

test('each call of a batch has its own arguments and errors', async () => {
  const calls = [
    [6, 3],
    ['x', 3],
    [9, 3],
    [2 ** 31, 1],
    [1, 1],
  ].map((params, id) => ({ method: 'api.divide', params, id }));
  const { json } = await sendText(calls);
  assert.deepEqual(
    json.map((reply) => reply.result?.quotient ?? reply.error.code),
    [2, -32602, 3, -32602, 1],
  );
});

test('an invalid argument rolls an atomic batch back', async () => {
  const calls = [['atomic'], ['other', 'no date']].map((params, id) => ({ method: 'api.add_task', params, id }));
  const { json } = await sendText(calls, 'jsonrpc?atomic=true');
  assert.deepEqual(
    json.map((reply) => reply.error.code),
    [-32011, -32602],
  );
  assert.equal(await countTasks('atomic'), 0);
});

test('an idempotency key replays the first result, and a rejected call does not use it up', async () => {
  const options = { idempotencyKey: 'typed-key' };
  assert.equal((await app.rpc('api.add_task', ['once', 'no date'], options)).status, 400);
  const first = await getResult('api.add_task', ['once'], options);
  const { status, error } = await app.rpc('api.add_task', ['once'], options);
  assert.deepEqual([status, error.data.result], [409, first]);
  assert.equal(await countTasks('once'), 1);
});

test('a file function takes typed arguments', async () => {
  const download = await sendText({ method: 'api.export', params: { name: 'a.txt', copies: 3 } }, 'file');
  assert.deepEqual([download.status, download.text], [200, 'xxx']);
  const rejected = await sendText({ method: 'api.export', params: { name: 'a.txt', copies: 2 ** 31 } }, 'file');
  assert.equal(rejected.status, 400);
  assert.match(rejected.text, /copies expects integer/);
});

test('an MCP tool takes typed arguments, and tells the model which one is invalid', async () => {
  assert.deepEqual((await callTool(app, 'api_divide', { a: 7, b: 2 })).result.structuredContent, {
    quotient: 3,
    remainder: 1,
  });
  const rejected = await callTool(app, 'api_divide', { a: 1.5, b: 2 });
  assert.equal(rejected.result.isError, true);
  assert.match(getToolText(rejected), /a expects integer/);
});

test('typed calls work behind a transaction pooler', async () => {
  const pooled = await app.withSettings({ DB_PORT: await startPooler(app.cluster, 2) });
  assert.equal((await pooled.rpc(getEchoMethod('app.item'), [{ label: 'a' }])).result.label, 'a');
  assert.equal((await pooled.rpc(getEchoMethod('app.status'), ['missing'])).error.data.argument, 'value');
  await pooled.stop();
});

test('a conversion error is recognized when the server logs parameters', async () => {
  await app.sql('ALTER DATABASE test SET log_parameter_max_length_on_error = -1');
  const logging = await app.withSettings({});
  assert.equal((await logging.rpc('api.add_task', ['a', 'no\ndate'])).error.data.argument, 'due');
  assert.equal((await logging.rpc('api.divide', [1, 0])).status, 500);
  await logging.stop();
  await app.sql('ALTER DATABASE test RESET log_parameter_max_length_on_error');
});

test('the error for an unknown enum label locates the value, and lists at most 20 labels', async () => {
  const labels = Array.from({ length: 23 }, (_, index) => `size ${23 - index}`);
  await app.sql(`
    CREATE TYPE app."Shoe size" AS ENUM (${labels.map((label) => `'${label}'`)});
    CREATE DOMAIN app.order_status AS app.status;
    CREATE TYPE app.shoe_order AS (size app."Shoe size", status app.order_status);
    CREATE FUNCTION api.count_orders(orders app.shoe_order[]) RETURNS int RETURN cardinality(orders)`);
  const getMessage = async (...args) => (await app.rpc(...args)).error.message;
  const validOrder = { size: 'size 1', status: 'done' };
  assert.equal(await getResult('api.count_orders', [[validOrder, {}]]), 2);
  assert.equal(
    await getMessage(getEchoMethod('app.status'), ['Open']),
    'Invalid params: value expects app.status: the value is not one of "open", "done"',
  );
  assert.equal(
    await getMessage('api.count_orders', [[validOrder, { status: '' }]]),
    'Invalid params: orders[1].status expects app.order_status: the value is not one of "open", "done"',
  );
  assert.match(await getMessage('api.count_orders', [[{ size: 'XL' }]]), /one of "size 23", .*"size 4" and 3 more$/);
});

test('a changed signature, enum or composite applies to the next call', async () => {
  const createFunction = (signature) =>
    app.sql(`CREATE FUNCTION api.changing(${signature}) RETURNS json LANGUAGE sql STABLE AS 'SELECT to_json($1)'`);
  await app.sql(`CREATE TYPE app.size AS ENUM ('s'); CREATE TABLE app.pair (a text, b text)`);
  await createFunction('size app.size');
  assert.equal(await getResult('api.changing', ['s']), 's');
  await app.sql(`ALTER TYPE app.size ADD VALUE 'm'`);
  assert.equal(await getResult('api.changing', ['m']), 'm');

  await app.sql('DROP TYPE app.size CASCADE');
  await createFunction('pair app.pair');
  assert.equal((await app.rpc('api.changing', ['m'])).error.data.expected_type, 'app.pair');
  for (let count = 0; count < 8; count += 1) {
    assert.deepEqual(await getResult('api.changing', [{ b: 'B' }]), { a: null, b: 'B' });
  }
  // With the old field order, the value of b would arrive in c.
  await app.sql('ALTER TABLE app.pair DROP a, ADD c text');
  assert.deepEqual(await getResult('api.changing', [{ b: 'B' }]), { b: 'B', c: null });
  await app.sql('ALTER TABLE app.pair ADD d int');
  assert.deepEqual(await getResult('api.changing', [{ b: 'B' }]), { b: 'B', c: null, d: null });

  await app.sql('ALTER TABLE app.pair ALTER d TYPE numeric(3, 1)');
  assert.equal((await getResult('api.changing', [{ d: 1.5 }])).d, 1.5);
  await app.sql('ALTER TABLE app.pair ALTER d TYPE numeric(3, 0)');
  assert.equal((await app.rpc('api.changing', [{ d: 1.5 }])).status, 400);
});
