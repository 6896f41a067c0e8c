// Tests `pgspindle dev --init`, and data directories of earlier releases.
import assert from 'node:assert/strict';
import { chmodSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { assertStartupFails, startDev, workingDirectory, writeFile } from '../../support/dev.mjs';
import { callMcp } from '../../support/mcp.mjs';
import {
  PG_BIN,
  ROOT,
  callRpc,
  getPassword,
  makeBasicAuth,
  makeBearerAuth,
  openRequest,
  runCommand,
  sendRequest,
  signJwt,
  startCluster,
} from '../../support/index.mjs';

const DATABASE = 'my_database';
const MISSING_GRANT = /only through PUBLIC.*^ {2}GRANT EXECUTE ON FUNCTION api\.public_only\(jsonb\) TO alice, bob;$/ms;
const readFixture = (name) => readFileSync(join(ROOT, 'tests/fixtures', name), 'utf8');
const { apiTokens, usedKeys } = JSON.parse(readFixture('schema-1.json'));

const cluster = await startCluster();
await cluster.createDatabase(DATABASE);
await cluster.sql(readFixture('schema-1.sql'), [], { database: DATABASE });
await cluster.sql('ALTER TABLE api.orders OWNER TO alice', [], { database: DATABASE });
const { stdout: dump } = await runCommand(join(PG_BIN, 'pg_dump'), [], { env: cluster.env(DATABASE), check: true });

async function assertApiTokensWork(dev) {
  for (const { token, role, claims } of Object.values(apiTokens)) {
    const { result } = await dev.rpc('api.get_caller', {}, makeBearerAuth(token));
    assert.deepEqual(result, { role, tenant_id: claims.tenant_id ?? null });
  }
}

test('--init loads unedited pg_dump output once, and is retried after a failure', async () => {
  assert.match(dump, /^CREATE SCHEMA api;$.*^COPY api\.orders /ms);
  const args = ['--data', 'from-dump', '--init', writeFile('roles.sql', ''), '--init', writeFile('dump.sql', dump)];
  await assertStartupFails(args, /dump\.sql:\d+: role "alice" does not exist; create .* --no-owner .* retried/);

  writeFile('roles.sql', 'CREATE ROLE alice ROLE pgarachne; CREATE ROLE bob ROLE pgarachne;');
  const first = await startDev(args);
  assert.match(first.stdout, /Omitting the demo.*Applied dump\.sql/s);
  assert.match(first.stdout, MISSING_GRANT);
  await assertApiTokensWork(first);
  await first.stop();

  writeFile('dump.sql', 'DELETE FROM api.orders;');
  rmSync(join(workingDirectory, 'roles.sql'));
  const second = await startDev(args);
  assert.match(second.stdout, /Skipped --init: .*\/dump\.sql\nTo load a new or changed file, .* --data/s);
  assert.doesNotMatch(second.stdout, /only through PUBLIC/);
  assert.equal(await second.query('SELECT count(*) FROM api.orders'), '6');
  await second.stop();
});

test('--init on an existing data directory loads once, and never replaces a schema', async () => {
  const dataArgs = ['--data', 'existing'];
  await (await startDev(dataArgs)).stop();
  const replacingArgs = [...dataArgs, '--init', writeFile('replace.sql', 'CREATE SCHEMA api;')];
  await assertStartupFails(replacingArgs, /schema "api" already exists; .* new data directory/);

  const seed = writeFile('seed.sql', "INSERT INTO demo.tasks (tenant_id, title) VALUES ('acme', 'Seeded');");
  for (let start = 0; start < 2; start += 1) {
    const dev = await startDev([...dataArgs, '--init', seed]);
    assert.equal((await dev.rpc('api.list_tasks')).result.filter(({ title }) => title === 'Seeded').length, 1);
    await dev.stop();
  }
});

test('a data directory with schema version 1 keeps its data, and its missing grants are printed', async () => {
  // The layout and the state file are those that commit 03b49e0 writes.
  const directory = join(workingDirectory, 'version-1');
  const jwtSecret = 'c'.repeat(64);
  await cluster.stop();
  mkdirSync(directory);
  renameSync(cluster.data, join(directory, 'postgres'));
  chmodSync(directory, 0o700);
  writeFileSync(join(directory, 'pgspindle-dev.lock'), '1\n');
  writeFileSync(
    join(directory, 'pgspindle-dev.state'),
    `FORMAT=1\nADMIN_PASSWORD=${getPassword('postgres')}\nSERVICE_PASSWORD=${getPassword('pgarachne')}\n` +
      `JWT_SECRET=${jwtSecret}\nPOSTGRES_PORT=${cluster.port}\nPREPARED=true\n`,
  );

  const dev = await startDev(['--data', directory]);
  assert.match(dev.stdout, MISSING_GRANT);
  await assertApiTokensWork(dev);
  const makeJwt = ({ role, claims }) =>
    makeBearerAuth(signJwt({ db_role: role, db_name: DATABASE, ...claims }, jwtSecret));
  for (const { apiToken, jwt, basic, method, params, idempotencyKey, result } of usedKeys) {
    const auth =
      (apiToken && makeBearerAuth(apiTokens[apiToken].token)) ??
      (jwt ? makeJwt(jwt) : makeBasicAuth(basic.user, basic.password));
    const { status, error } = await callRpc(`${dev.base}/jsonrpc`, method, params, { auth, idempotencyKey });
    assert.deepEqual([status, error.data.result], [409, result], idempotencyKey);
  }

  const alice = makeJwt({ role: 'alice' });
  const app = { jwt: () => alice, request: (path, options) => sendRequest(`${dev.base}/${path}`, options) };
  const { result } = await callMcp(app, 'prompts/get', { name: 'greet', arguments: { name: 'Ada' } });
  assert.equal(result.messages[0].content.text, 'Hello Ada');

  const bob = makeBearerAuth(apiTokens.withTenant.token);
  for (const [auth, channels, expectedStatus] of [
    [alice, 'orders_new,news', 200],
    [bob, 'tenant_acme', 200],
    [bob, 'orders_new', 403],
  ]) {
    const stream = await openRequest(`${dev.base}/sse?channels=${channels}`, { auth });
    stream.close();
    assert.equal(stream.status, expectedStatus, channels);
  }
  await dev.stop();
});
