// Runs the code of docs/how-to/webhooks.md.
import assert from 'node:assert/strict';
import { createHmac, randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { runCommand, startApp } from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';

const { blocks } = readPage('docs/how-to/webhooks.md');
const getCode = (language) => blocks.flatMap((block) => (block.language === language ? block.code : [])).join('\n');
const app = await startApp({
  database: 'my_database',
  roles: ['app_anonymous'],
  useCallerGroup: false,
  sql: getCode('sql'),
  settings: { ANON_ROLE: 'app_anonymous' },
});
const listEventIds = () => app.value('SELECT array_agg(id ORDER BY id) FROM app.payment_events');

test('the HMAC in SQL equals that of OpenSSL, for short and long keys', async () => {
  for (const key of [1, 64, 65].map((size) => randomBytes(size))) {
    const message = randomBytes(200);
    const expected = createHmac('sha256', key).update(message).digest();
    assert.deepEqual(await app.value('SELECT app.hmac_sha256($1, $2)', [message, key]), expected);
  }
});

test('a signed event is stored once, however often it is delivered', async () => {
  const script = getCode('sh').replaceAll('http://localhost:8080', app.url);
  assert.equal((await runCommand('bash', ['-ec', script + script], { check: true })).stdout, '204204');
  assert.deepEqual(await listEventIds(), ['evt_1']);
});

test('the signature covers the exact bytes of the body', async () => {
  const body = '{ "id":"evt_2",\r\n"payer": "Zoë \\u00eb", "amount": 1.50 }';
  const signature = `sha256=${createHmac('sha256', 'the secret from your provider').update(body).digest('hex')}`;
  const deliver = async (sentBody, header) =>
    (await app.request('webhook/api.receive_payment', { body: sentBody, headers: { 'x-hub-signature-256': header } }))
      .status;
  assert.deepEqual([await deliver(`${body} `, signature), await deliver(body, undefined)], [403, 403]);
  assert.deepEqual(await listEventIds(), ['evt_1']);
  assert.equal(await deliver(body, signature), 204);
  assert.deepEqual(await listEventIds(), ['evt_1', 'evt_2']);
});
