// The CHECK constraints of domains in the derived schemas of params.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import Ajv from 'ajv/dist/2020.js';
import { startApp, waitUntil } from '../../support/index.mjs';
import { callMcp } from '../../support/mcp.mjs';

/** For each domain: its definition, its expected keywords, and values on both sides of its constraints. */
const TRANSLATED_DOMAINS = {
  percent: ['int CHECK (VALUE BETWEEN 0 AND 100)', { minimum: 0, maximum: 100 }, [-1, 0, 100, 101]],
  small_percent: ['app.percent CHECK (VALUE <= 10 AND VALUE >= -5)', { minimum: 0, maximum: 10 }, [-1, 0, 10, 11]],
  offset_hours: ['smallint CHECK (VALUE >= -12)', { minimum: -12, maximum: 32767 }, [-13, -12]],
  price: ['numeric CHECK (VALUE > -1 AND VALUE < 9.5)', { exclusiveMinimum: -1, exclusiveMaximum: 9.5 }, [-1, 0, 9.5]],
  big_id: ['bigint CHECK (VALUE > 5000000000)', { exclusiveMinimum: 5e9 }, [5e9, 5e9 + 1]],
  priority: ['int CHECK (VALUE IN (1, 2))', { enum: [1, 2, null] }, [0, 1]],
  title: [
    'varchar(4) CHECK (char_length(VALUE) > 1 AND length(VALUE) < 9)',
    { minLength: 2, maxLength: 4 },
    ['a', '😀', '😀😀😀😀', 'abcde'],
  ],
  currency: ['text CHECK (length(VALUE) = 3)', { minLength: 3, maxLength: 3 }, ['EU', 'EUR', 'EURO']],
  slug: [
    `text CHECK (VALUE <> '' AND VALUE ~ '^[a-z0-9-]*(\\.[a-z]{2,3})?$')`,
    { minLength: 1, pattern: '^[a-z0-9-]*(\\.[a-z]{2,3})?$' },
    ['', 'a-1', 'a.org', 'A', 'a\n', 'é'],
  ],
  color: [`text NOT NULL CHECK (VALUE IN ('red', 'it''s, AND'))`, { enum: ['red', "it's, AND"] }, ['red', 'it']],
  size: [`varchar(2) CHECK (VALUE IN ('S', 'XL'))`, { enum: ['S', 'XL', null], maxLength: 2 }, ['S', 'M']],
};

const UNTRANSLATED_DOMAINS = {
  either: 'int CHECK (VALUE > 0 AND VALUE < 5 OR VALUE = 9)',
  rounded: 'numeric CHECK (VALUE::int > 0)',
  rounded_bound: 'int CHECK (VALUE <= 1.5::int)',
  computed: 'int CHECK (VALUE > 1 + 1)',
  fraction: 'real CHECK (VALUE <= 0.1)',
  big_choice: 'bigint CHECK (VALUE IN (1, 2))',
  byte_length: 'text CHECK (octet_length(VALUE) < 5)',
  any_character: `text CHECK (VALUE ~ '^a.b$')`,
  digits: `text CHECK (VALUE ~ '^\\d+$')`,
  posix_class: `text CHECK (VALUE ~ '^[[:alpha:]]+$')`,
  any_case: `text CHECK (VALUE ~* '^a$')`,
  excluded: `text CHECK (VALUE NOT IN ('a', 'b'))`,
};

const makeDomainSql = (name, definition) => `
  CREATE DOMAIN app.${name} AS ${definition};
  CREATE FUNCTION api.take_${name}(value app.${name}) RETURNS int RETURN 1;`;

const app = await startApp({
  sql: `CREATE SCHEMA app;
    ${Object.entries(TRANSLATED_DOMAINS)
      .map(([name, [definition]]) => makeDomainSql(name, definition))
      .join('')}
    ${Object.entries(UNTRANSLATED_DOMAINS)
      .map(([name, definition]) => makeDomainSql(name, definition))
      .join('')}
    COMMENT ON DOMAIN app.percent IS 'A share.';
    CREATE TYPE app.progress AS (done app.percent);
    COMMENT ON COLUMN app.progress.done IS 'What is done.';
    CREATE FUNCTION api.report(progress app.progress, steps app.percent[]) RETURNS app.percent RETURN 1;`,
});
const methods = (await app.rpc('capabilities')).result;

const getValueSchema = (domain) => methods.find(({ name }) => name === `take_${domain}`).parameters.properties.value;
const getConstraintKeywords = (schema) =>
  Object.fromEntries(Object.entries(schema).filter(([keyword]) => /min|max|^pattern$|^enum$/i.test(keyword)));

test('a simple constraint becomes keywords that accept the same values as the domain', async () => {
  const ajv = new Ajv({ strict: false, validateFormats: false });
  for (const [name, [, expectedKeywords, values]] of Object.entries(TRANSLATED_DOMAINS)) {
    const schema = getValueSchema(name);
    assert.deepEqual(getConstraintKeywords(schema), expectedKeywords, name);
    for (const value of [...values, null]) {
      const { status } = await app.rpc(`api.take_${name}`, { value });
      assert.equal(status, ajv.validate(schema, value) ? 200 : 400, `${name}: ${JSON.stringify(value)}`);
    }
  }
});

test('a constraint without an exact translation is only in the description', () => {
  for (const name of Object.keys(UNTRANSLATED_DOMAINS)) {
    assert.deepEqual(getConstraintKeywords(getValueSchema(name)), {}, name);
    assert.match(getValueSchema(name).description, /^Constraint: .*VALUE/, name);
  }
});

test('a pattern is not translated if its ranges follow the order of another encoding', async () => {
  const koi8App = await startApp({
    postgres: { encoding: 'KOI8R' },
    sql: `CREATE SCHEMA app;
      ${makeDomainSql('cyrillic', `text CHECK (VALUE ~ '^[ю-б]$')`)}
      ${makeDomainSql('latin', `text CHECK (VALUE ~ '^[a-z]$')`)}`,
  });
  const { result } = await koi8App.rpc('capabilities');
  assert.equal((await koi8App.rpc('api.take_cyrillic', { value: 'а' })).status, 200);
  assert.deepEqual(
    result.slice(0, 2).map(({ parameters }) => parameters.properties.value.pattern),
    [undefined, '^[a-z]$'],
  );
});

test('the constraints of fields and array elements follow the comment, and results have none', async () => {
  const { tools } = (await callMcp(app, 'tools/list')).result;
  const { progress, steps } = tools.find(({ name }) => name === 'api_report').inputSchema.properties;
  assert.equal(getValueSchema('percent').description, 'A share.\nConstraint: VALUE >= 0 AND VALUE <= 100');
  assert.equal(progress.properties.done.description, 'What is done.\nConstraint: VALUE >= 0 AND VALUE <= 100');
  assert.equal(steps.description, 'Constraint on each element: VALUE >= 0 AND VALUE <= 100');
  assert.deepEqual([progress.properties.done.maximum, steps.items.maximum], [100, 100]);
  assert.deepEqual(getConstraintKeywords(methods.find(({ name }) => name === 'report').result), {});
});

test('an added constraint appears in a cached listing', async () => {
  const getMaximum = async () =>
    (await app.request('openapi.json', { auth: app.jwt() })).json.components.schemas['api_take_percent.Params']
      .properties.value.maximum;
  assert.equal(await getMaximum(), 100);
  await app.sql('ALTER DOMAIN app.percent ADD CHECK (VALUE <= 50)');
  await waitUntil(async () => (await getMaximum()) === 50);
});
