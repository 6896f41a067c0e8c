// Tests a client that pgspindle 0.1 generated, unchanged, against this gateway and an upgraded database.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { Client, ErrorCode, RpcError } from '../../fixtures/client-0.1.ts';
import { App } from '../../support/app.mjs';
import { sendNotification } from '../../support/events.mjs';
import { ROOT, findFreePort, getPassword, startCluster } from '../../support/index.mjs';

const readFixture = (name) => readFileSync(join(ROOT, 'tests/fixtures', name), 'utf8');
const { apiTokens } = JSON.parse(readFixture('schema-1.json'));

const cluster = await startCluster();
const database = new App({ cluster, database: 'postgres' });
await database.sql(readFixture('schema-1.sql'));
await database.sql(readFixture('client-0.1.sql'));
await cluster.install('postgres');
const app = await database.withSettings();
const client = new Client({ url: app.base, token: apiTokens.withSubject.token });

const countOrders = (item) => app.value('SELECT count(*)::int FROM api.orders WHERE item = $1', [item]);

async function assertRpcError(promise, expectedStatus, expectedCode) {
  const error = await promise.then(assert.fail, (reason) => reason);
  assert.ok(error instanceof RpcError, error);
  assert.deepEqual([error.status, error.code], [expectedStatus, expectedCode]);
  return error;
}

test('calls work with an API token and a password, and keep large integers exact', async () => {
  assert.deepEqual(await client.call('api.get_caller'), { role: 'alice', tenant_id: null });
  const passwordClient = new Client({ url: app.base, user: 'bob', password: getPassword('bob') });
  assert.deepEqual(await passwordClient.call('api.get_caller'), { role: 'bob', tenant_id: null });
  assert.equal(await client.call('api.increment', { value: 2n ** 60n }), 2n ** 60n + 1n);
});

test('errors have their 0.1 status, code and data', async () => {
  const { message, data } = await assertRpcError(client.call('api.reject'), 402, ErrorCode.raised);
  assert.deepEqual([message, data.detail, data.hint], ['No credit', 'The balance is 0.', 'Top it up.']);
  await assertRpcError(client.call('api.increment', { value: 'one' }), 400, ErrorCode.invalidParams);
  await assertRpcError(client.call('api.missing'), 404, ErrorCode.noSuchMethod);
  const invalidClient = new Client({ url: app.base, token: '0'.repeat(64) });
  await assertRpcError(invalidClient.call('api.get_caller'), 401, ErrorCode.unauthenticated);

  const addOrder = (item) => client.call('api.add_order', { item }, { idempotencyKey: 'client-key' });
  const orderId = await addOrder('first');
  assert.equal((await assertRpcError(addOrder('first'), 409, ErrorCode.repeatedKey)).data.result, orderId);
  await assertRpcError(addOrder('second'), 422, ErrorCode.keyReused);
});

test('a batch has an outcome for each call, and an atomic one rolls back', async () => {
  const calls = [{ method: 'api.add_order', params: { item: 'batched' } }, { method: 'api.reject' }];
  const getErrorCodes = async (options) => (await client.batch(calls, options)).map(({ error }) => error?.code);
  assert.deepEqual(await getErrorCodes({ atomic: true }), [ErrorCode.rolledBack, ErrorCode.raised]);
  assert.equal(await countOrders('batched'), 0);
  assert.deepEqual(await getErrorCodes(), [undefined, ErrorCode.raised]);
  assert.equal(await countOrders('batched'), 1);
});

test('a download has its name and content, as a file or as a ZIP', async () => {
  const file = await client.download('api.export_report');
  assert.deepEqual([file.filename, await file.content.text()], ['résumé.txt', 'All paid']);
  const options = { forceZip: true, filename: 'all.zip', compressionLevel: 0 };
  const archive = await client.download('api.export_report', {}, options);
  assert.equal(archive.filename, 'all.zip');
  assert.match(await archive.content.text(), /^PK.*résumé\.txt.*All paid/s);
});

test('a subscription delivers events, and reconnects with a gap after a restart', async (t) => {
  await assertRpcError(client.subscribe(['not_granted']), 403, undefined);
  const settings = { HTTP_PORT: await findFreePort() };
  const restartedApp = await database.withSettings(settings);
  const subscription = await new Client({ url: restartedApp.base, token: apiTokens.withSubject.token }).subscribe([
    'news',
  ]);
  t.after(() => subscription.close());
  const events = subscription[Symbol.asyncIterator]();
  const assertEventArrives = async (id) => {
    await sendNotification(app, 'news', JSON.stringify({ id }));
    assert.deepEqual((await events.next()).value, { type: 'message', channel: 'news', data: { id } });
  };
  await assertEventArrives(1);
  await restartedApp.stop();
  await database.withSettings(settings);
  assert.deepEqual((await events.next()).value, { type: 'gap' });
  await assertEventArrives(2);
});
