// Tests the OpenAPI and OpenRPC documents, and their cache.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { validateOpenRPCDocument } from '@open-rpc/schema-utils-js';
import { Validator } from '@seriousme/openapi-schema-validator';
import openapiTypescript, { astToString } from 'openapi-typescript';
import YAML from 'yaml';
import {
  SPECIAL_CHARACTER_METHOD,
  SPECIAL_CHARACTER_TEXT,
  DESCRIBED_FUNCTIONS_SQL,
  makeEchoFunctionSql,
} from '../../support/described.mjs';
import { waitUntil, sleep, startApp } from '../../support/index.mjs';

/** Duplicate and overlong keys, nested and empty containers, and scalars that YAML could misread. */
const YAML_CASES = String.raw`{"examples": [{"a": {"b": 1}, "c": 2, "\u0061": [3], "c": {}}, [[1, []], [null, {}]],
  {"${'k'.repeat(1100)}": {"x": 1}, "No": "on", "": "", "1": "1", "<<": "a: b # c"}, "\/\t\ud83d\ude00\ufeff\uffff",
  [1e3, -2.5E3, 1e-7, 1.5e+300, true], ${JSON.stringify(String.fromCharCode(...Array(256).keys()).slice(1))}]}`;

const app = await startApp({
  postgres: { config: { jit: false } },
  sql: `${DESCRIBED_FUNCTIONS_SQL}
    CREATE FUNCTION api.export(jsonb) RETURNS TABLE (path text, content bytea)
      LANGUAGE sql AS 'SELECT NULL, NULL::bytea';
    ${makeEchoFunctionSql('api.exact', '', { INPUT: '{"maximum": 9007199254740993}' })}
    ${makeEchoFunctionSql('api.yaml_cases', '', { INPUT: YAML_CASES })}
    CREATE FUNCTION api.pre_request() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
      IF pgarachne.claims() ? 'banned' THEN RAISE 'Banned' USING ERRCODE = 'PT403'; END IF;
    END $$;`,
});

const sendRequest = (path, { auth = app.jwt(), ...options } = {}) => app.request(path, { auth, ...options });
const openapi = (await sendRequest('openapi.json')).json;
const openrpc = (await sendRequest('openrpc.json')).json;
const getOperation = (method) => openapi.paths[`/db/test/rpc/${method}`].post;

/** Resolves a `$ref` within `document`. */
const resolveRef = (document, { $ref }) =>
  $ref
    .split('/')
    .slice(1)
    .reduce((value, segment) => value[segment.replaceAll('~1', '/')], document);

test('the OpenAPI document passes its validator, and openapi-typescript accepts it', async () => {
  assert.deepEqual(await new Validator().validate(structuredClone(openapi)), { valid: true });
  assert.equal(openapi.openapi, '3.1.0');
  assert.match(astToString(await openapiTypescript(structuredClone(openapi), { silent: true })), /api_tree\.Params/);
});

test('the OpenAPI document has the endpoints, and a path with a unique operationId for each method', async () => {
  assert.deepEqual(openapi.servers, [{ url: app.url }]);
  const paths = Object.keys(openapi.paths).map((path) =>
    decodeURIComponent(path.replace('/db/test/', '').replaceAll('~', '%')),
  );
  const methods = (await app.rpc('capabilities')).result.map(({ method }) => `rpc/${method}`);
  assert.deepEqual(paths.filter((path) => path.startsWith('rpc/')).sort(), methods.sort());
  for (const endpoint of ['jsonrpc', 'file', 'token', 'sse', 'session', 'passkey/login', 'passkey/register']) {
    assert.ok(paths.includes(endpoint), endpoint);
  }
  assert.equal(openapi.components.securitySchemes.SessionCookie.name, 'pgspindle_session_test');
  const ids = Object.values(openapi.paths).flatMap((path) => Object.values(path).map(({ operationId }) => operationId));
  assert.equal(new Set(ids).size, ids.length);
  assert.match(getOperation('api.export').description, /POST this to \/db\/test\/file/);
});

test('generate_openapi_spec gives the same document in SQL', async () => {
  const spec = await app.value("SELECT pgarachne.generate_openapi_spec($1, 'test')", [app.url], { user: 'alice' });
  assert.deepEqual(spec, openapi);
});

test("a method's path gets 404 with the JSON-RPC request from its description", async () => {
  const call = '{"jsonrpc":"2.0","method":"api.\\"a.b\\"","params":{},"id":1}';
  assert.ok(getOperation('api.%22a.b%22').description.endsWith(call));
  const { status, error } = await sendRequest('rpc/api.%22a.b%22', { body: {} });
  assert.equal(status, 404);
  assert.ok(error.message.endsWith(call) && error.message.includes('/db/test/jsonrpc'), error.message);
  assert.deepEqual((await sendRequest('jsonrpc', { body: call })).result, {});
  const path = Object.keys(openapi.paths).find((key) => key.includes('/api.%22100'));
  assert.match((await sendRequest(path, { body: {} })).error.message, /"api.\\"100%~25\\""/);
});

test('user-defined references and anchors resolve to the right schema in both documents', () => {
  for (const document of [openapi, openrpc]) {
    const { properties, $id } = document.components.schemas['api_tree.Params'];
    assert.equal($id, undefined);
    assert.deepEqual(resolveRef(document, properties.label), { type: ['string', 'null'] });
    const node = resolveRef(document, properties.root);
    assert.equal(resolveRef(document, node.properties.children.items), node);
  }
});

test('invalid schema keywords are omitted, so the document stays valid', async () => {
  const { properties } = openapi.components.schemas['api_sloppy.Params'];
  assert.deepEqual(properties, { a: { description: 'in words' }, b: {}, c: { type: 'string' }, d: {} });
  const invalidSchemas = [
    { type: 'text' },
    { type: ['string', 'x'] },
    { required: true },
    { required: ['a', 1] },
    { enum: 'a' },
  ];
  invalidSchemas.push(
    { enum: [] },
    { minimum: '1' },
    { maxLength: -1 },
    { maxLength: 1.5 },
    { description: 1 },
    { properties: [] },
    { anyOf: [] },
    { oneOf: {} },
  );
  const embedded = await app.value(
    "SELECT json_agg(pgarachne.embed_json_schema(json_build_object('items', value), '#/x')) FROM json_array_elements($1)",
    [JSON.stringify(invalidSchemas)],
  );
  assert.deepEqual(embedded, Array(invalidSchemas.length).fill({ items: {} }));
  const embedSchema = (schema) => app.value("SELECT pgarachne.embed_json_schema($1, '#/x')", [schema]);
  assert.deepEqual(await embedSchema({ not: { allOf: [{}, 5] } }), { not: { allOf: [{}, {}] } });
  assert.deepEqual(await embedSchema({ $schema: 'urn:old', anyOf: [{}] }), { anyOf: [{}] });
});

test('a reference under a nested $id resolves against that subschema', async () => {
  const makeResource = ($id) => ({
    $id,
    $defs: { a: { $anchor: 'a' } },
    items: { $ref: '#/$defs/a' },
    not: { $ref: '#a' },
  });
  const schema = {
    ...makeResource('urn:outer'),
    if: makeResource('urn:inner'),
    contains: { $ref: 'urn:inner#/$defs/a' },
  };
  const root = await app.value("SELECT pgarachne.embed_json_schema($1, '#/x')", [schema]);
  assert.deepEqual(
    [root.items, root.not, root.if.items, root.if.not, root.contains].map(({ $ref }) => $ref),
    ['#/x/$defs/a', '#/x/$defs/a', '#/x/if/$defs/a', '#/x/if/$defs/a', '#/x/if/$defs/a'],
  );
});

test('nullable is translated to JSON Schema 2020-12', async () => {
  for (const [schema, expected] of [
    [
      { type: 'string', enum: ['a'], nullable: true },
      { type: ['string', 'null'], enum: ['a', null] },
    ],
    [{ items: { type: ['string', 'null'], nullable: true } }, { items: { type: ['string', 'null'] } }],
    [{ properties: { nullable: true } }, { properties: { nullable: true } }],
    [
      { allOf: [{ type: 'string' }], items: { $ref: '#/allOf/0' }, nullable: true },
      { anyOf: [{ allOf: [{ type: 'string' }] }, { type: 'null' }], items: { $ref: '#/x/anyOf/0/allOf/0' } },
    ],
  ]) {
    assert.deepEqual(await app.value("SELECT pgarachne.embed_json_schema($1, '#/x')", [schema]), expected);
  }
});

test('the YAML document equals the JSON document under YAML 1.1 and 1.2', async () => {
  const { text, headers } = await sendRequest('openapi.yaml');
  assert.equal(headers['content-type'], 'application/yaml');
  for (const version of ['1.1', '1.2']) assert.deepEqual(YAML.parse(text, { version }), openapi);
  assert.match(text, /maximum: 9007199254740993\n/);
  // Unlike this parser, libyaml and PyYAML require the point and the sign, and reject these characters.
  assert.match(text, /- 1\.0e\+3\n +- -2\.5e\+3\n +- 1\.0e-7\n +- 1\.5e\+300\n/);
  assert.doesNotMatch(text.replaceAll('\n', ''), /[\p{Cc}\u2028\ufeff\uffff]/u);
  assert.equal((await sendRequest('openapi.json?format=yaml')).text, text);
  assert.equal((await sendRequest('openapi.json?format=xml')).status, 400);
});

test('special characters in names and comments are escaped', () => {
  const path = Object.keys(openapi.paths).find((key) => decodeURIComponent(key).endsWith(SPECIAL_CHARACTER_METHOD));
  assert.match(path, /^\/db\/test\/rpc\/[\w.~%-]+$/);
  assert.ok(openapi.paths[path].post.description.startsWith(SPECIAL_CHARACTER_TEXT));
  assert.equal(
    openrpc.methods.find(({ name }) => name === SPECIAL_CHARACTER_METHOD).description,
    SPECIAL_CHARACTER_TEXT,
  );
});

test('the OpenRPC document passes its validator, and rpc.discover returns it', async () => {
  assert.equal(validateOpenRPCDocument(openrpc), true);
  assert.equal(openrpc.servers[0].url, app.getUrl('jsonrpc'));
  assert.deepEqual((await app.rpc('rpc.discover')).result, openrpc);
});

test('OpenRPC lists required params first, resolves references, and omits file functions', () => {
  const getParams = (method) =>
    openrpc.methods.find(({ name }) => name === method)?.params.map(({ name, required }) => `${name} ${required}`);
  assert.deepEqual(getParams('api.tree'), ['root true', 'label false']);
  assert.deepEqual(getParams('api.wrapped'), ['id true']);
  assert.equal(getParams('api.export'), undefined);
});

test('the documents require credentials', async () => {
  for (const path of ['openapi.json', 'openapi.yaml', 'openrpc.json']) {
    assert.equal((await sendRequest(path, { auth: null })).status, 401, path);
  }
});

test("one caller's Host header does not appear in another caller's document", async () => {
  const other = await sendRequest('openapi.json', { headers: { host: 'other.test' } });
  assert.equal(other.json.servers[0].url, 'http://other.test');
  assert.equal((await sendRequest('openapi.json')).json.servers[0].url, app.url);
  assert.match(
    (await sendRequest('openapi.yaml', { headers: { host: '[::1]:1' } })).text,
    /- url: "http:\/\/\[::1\]:1"\n/,
  );
});

test('every listing is filtered by role, and reflects a REVOKE within a second', async () => {
  const getVisibility = async (role) => {
    const auth = app.jwt(role);
    const replies = await Promise.all([
      ...['openapi.json', 'openapi.yaml', 'openrpc.json'].map((path) => sendRequest(path, { auth })),
      ...['capabilities', 'rpc.discover'].map((method) => app.rpc(method, {}, { auth })),
    ]);
    return replies.map(({ status, text }) => (status === 200 ? text.includes('api.private') : text));
  };
  await app.sql(`${makeEchoFunctionSql('api.private')}
    REVOKE ALL ON FUNCTION api.private FROM PUBLIC; GRANT EXECUTE ON FUNCTION api.private TO alice`);
  await waitUntil(async () => (await getVisibility('alice')).every((isVisible) => isVisible === true));
  assert.deepEqual(await getVisibility('bob'), Array(5).fill(false));
  await app.sql('REVOKE ALL ON FUNCTION api.private FROM alice');
  await sleep(1000);
  assert.deepEqual(await getVisibility('alice'), Array(5).fill(false));
});

test('the catalog version changes with every dependency of a listing, but not with table data', async () => {
  const getVersion = () => app.value('SELECT pgarachne.get_catalog_version()', [], { user: 'bob' });
  await app.sql(`CREATE SCHEMA extra; CREATE ROLE team; CREATE TABLE extra.rows (path text, body bytea)`);
  let before = await getVersion();
  await app.sql("INSERT INTO extra.rows VALUES ('a'); CREATE TEMP TABLE scratch ()");
  assert.equal(await getVersion(), before);
  for (const change of [
    "CREATE FUNCTION extra.f(jsonb) RETURNS SETOF extra.rows LANGUAGE sql AS 'TABLE extra.rows'",
    "COMMENT ON FUNCTION extra.f IS 'a'",
    "COMMENT ON FUNCTION extra.f IS 'b'",
    'ALTER FUNCTION extra.f STABLE',
    'GRANT USAGE ON SCHEMA extra TO team',
    'GRANT team TO bob',
    'ALTER TABLE extra.rows RENAME body TO content',
    'ALTER EXTENSION plpgsql ADD FUNCTION extra.f',
    'ALTER EXTENSION plpgsql DROP FUNCTION extra.f',
    'REVOKE team FROM bob',
    'DROP FUNCTION extra.f',
  ]) {
    await app.sql(change);
    const after = await getVersion();
    assert.notEqual(after, before, change);
    before = after;
  }
});

test('a cached document is not rebuilt, and DB_PRE_REQUEST still runs for it', async () => {
  // Replace the document with its build timestamp, so that a rebuild is detectable.
  await app.sql(`ALTER FUNCTION pgarachne.make_openrpc_document RENAME TO original;
    CREATE FUNCTION pgarachne.make_openrpc_document(text) RETURNS json LANGUAGE sql RETURN to_json(clock_timestamp())`);
  const instance = await app.withSettings({ DB_PRE_REQUEST: 'api.pre_request' });
  const readDocument = (claims) => instance.request('openrpc.json', { auth: instance.jwt('alice', claims) });
  const first = await readDocument();
  assert.equal(first.status, 200);
  assert.equal((await readDocument({ banned: true })).error.message, 'Banned');
  assert.equal((await readDocument()).text, first.text);
});
