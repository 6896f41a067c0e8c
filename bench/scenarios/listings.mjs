import assert from 'node:assert/strict';
import { sleep } from '../../tests/support/wait.mjs';
import { ROLES } from '../dataset.mjs';
import { getMedian } from '../measure.mjs';

const COMMENT = `Changes one thing about a task, and returns the task.
--- INPUT ---
{"type": "object", "required": ["id"], "properties": {"id": {"type": "integer", "minimum": 1},
 "title": {"type": "string", "maxLength": 200, "description": "What is to be done"},
 "tags": {"type": "array", "items": {"type": "string"}}}}
--- RESULT ---
{"type": "object", "properties": {"id": {"type": "integer"}, "done": {"type": "boolean"}}}`;

/**
 * @param {number} from The first function number.
 * @param {number} to The last function number, inclusive.
 */
const makeFunctionsSql = (from, to) => `
  DO $do$ BEGIN FOR n IN ${from}..${to} LOOP
    EXECUTE format('CREATE FUNCTION listed.f%s(params jsonb) RETURNS jsonb LANGUAGE sql STABLE RETURN params', n);
    EXECUTE format('GRANT EXECUTE ON FUNCTION listed.f%s TO ${ROLES[0]}', n);
    EXECUTE format('COMMENT ON FUNCTION listed.f%s IS %L', n, $$${COMMENT}$$);
  END LOOP; END $do$`;

const TYPED_FUNCTION_COUNT = 2000;
/** Each function takes four arguments and returns one of 100 tables, each with an enum of its own. */
const TYPED_FUNCTIONS_SQL = `
  SELECT pgarachne.expose_schema('listed');
  DO $do$ BEGIN
    FOR n IN 0..99 LOOP
      EXECUTE format($$CREATE TYPE listed.status%1$s AS ENUM ('new', 'open', 'done');
        CREATE TABLE listed.tasks%1$s (id bigint PRIMARY KEY, title varchar(200) NOT NULL, status listed.status%1$s,
          due date, tags text[], price numeric(10, 2), created_at timestamptz NOT NULL, is_urgent boolean);
        COMMENT ON COLUMN listed.tasks%1$s.title IS 'What is to be done'$$, n);
    END LOOP;
    FOR n IN 1..${TYPED_FUNCTION_COUNT} LOOP
      EXECUTE format($$CREATE FUNCTION listed.f%1$s(id bigint, title text, status listed.status%2$s DEFAULT 'new',
          tags text[] DEFAULT '{}') RETURNS %3$s listed.tasks%2$s LANGUAGE plpgsql STABLE AS 'BEGIN END';
        GRANT EXECUTE ON FUNCTION listed.f%1$s TO ${ROLES[0]};
        COMMENT ON FUNCTION listed.f%1$s IS 'Changes one thing about a task, and returns the task.'$$,
        n, n % 100, CASE WHEN n % 2 = 0 THEN 'SETOF' END);
    END LOOP;
  END $do$`;

/** Each function fetches all pages of a listing and returns their text. */
const LISTINGS = {
  capabilities: async (app, auth) => (await app.request('jsonrpc', { auth, body: { method: 'capabilities' } })).text,
  'openapi.json': async (app, auth) => (await app.request('openapi.json', { auth })).text,
  'openapi.yaml': async (app, auth) => (await app.request('openapi.yaml', { auth })).text,
  async 'tools/list'(app, auth, cursor) {
    const reply = await app.request('mcp', {
      auth,
      body: { jsonrpc: '2.0', id: 1, method: 'tools/list', params: { cursor } },
    });
    const nextCursor = /"nextCursor":"([^"]+)"/.exec(reply.text)?.[1];
    return nextCursor ? reply.text + (await LISTINGS['tools/list'](app, auth, nextCursor)) : reply.text;
  },
};

/**
 * @param {import('../run.mjs').Bench} bench
 * @param {(app: object, auth: string) => Promise<string>} fetchListing
 * @param {number} functionCount The expected number of listed functions.
 * @returns {Promise<[string, number][]>} The median latency in ms for each cache state.
 */
async function measureListing(bench, fetchListing, functionCount) {
  const times = { first: [], repeat: [], 'repeat after a second': [] };
  for (let round = 0; round < bench.repeats; round += 1) {
    const app = await bench.startGateway();
    for (const [name, samples] of Object.entries(times)) {
      if (name === 'repeat after a second') await sleep(1100);
      const startTime = performance.now();
      const text = await fetchListing(app, app.jwt(ROLES[0]));
      samples.push(performance.now() - startTime);
      assert.equal(new Set(text.match(/(?<=listed[._]f)\d+/g)).size, functionCount, text.slice(0, 300));
    }
    await app.stop();
  }
  return Object.entries(times).map(([name, samples]) => [name, getMedian(samples)]);
}

/**
 * @param {import('../run.mjs').Bench} bench
 * @param {[number, string][]} steps For each step, the total number of functions after its SQL has run.
 * @returns {Promise<{figures: Record<string, number>}>}
 */
async function measureListings(bench, steps) {
  const figures = {};
  await bench.database.sql(`CREATE SCHEMA listed; GRANT USAGE ON SCHEMA listed TO ${ROLES[0]}`);
  try {
    for (const [functionCount, sql] of steps) {
      await bench.database.sql(sql);
      for (const [listing, fetchListing] of Object.entries(LISTINGS)) {
        for (const [name, time] of await measureListing(bench, fetchListing, functionCount)) {
          figures[`${listing}, ${functionCount} functions, ${name}, ms`] = time;
        }
      }
    }
  } finally {
    await bench.database.sql('DROP SCHEMA listed CASCADE');
  }
  return { figures };
}

export default [
  {
    name: 'listings',
    description: 'capabilities, OpenAPI and tools/list from a fresh gateway, with 2,000 and 4,000 documented functions',
    run: (bench) =>
      measureListings(
        bench,
        [2000, 4000].map((count) => [count, makeFunctionsSql(count - 1999, count)]),
      ),
  },
  {
    name: 'typed-listings',
    description: 'the same with 2,000 typed functions over 100 tables and 100 enums',
    run: (bench) => measureListings(bench, [[TYPED_FUNCTION_COUNT, TYPED_FUNCTIONS_SQL]]),
  },
];
