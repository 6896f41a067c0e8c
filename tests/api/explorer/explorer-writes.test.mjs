// The Explorer must neither repeat a write nor misreport whether it has committed.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { withBaseUrl, withExplorer } from '../../support/explorer.mjs';
import { launchBrowser, startApp, startRelay, waitUntil } from '../../support/index.mjs';

const [app, browser] = await Promise.all([
  startApp({
    sql: `
      CREATE TABLE api.orders (params jsonb);
      GRANT INSERT ON api.orders TO alice;
      CREATE FUNCTION api.add_order(jsonb) RETURNS text LANGUAGE sql AS $$
        SELECT pg_advisory_xact_lock(1); INSERT INTO api.orders VALUES ($1) RETURNING 'order saved' $$;
      COMMENT ON FUNCTION api.add_order IS
        E'--- PARAMS ---\\n{"amount": {"type": "number"}, "due": {"type": "string", "format": "date"}}';
      CREATE FUNCTION api.reject_order(jsonb) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN RAISE 'Out of stock' USING ERRCODE = 'PT409'; END $$`,
  }),
  launchBrowser(),
]);
const relay = await startRelay(app.port);

beforeEach(async () => {
  relay.onServerData = undefined;
  await app.sql('TRUNCATE api.orders');
});

const getOrders = async () => (await app.sql('TABLE api.orders')).map(({ params }) => params);

const makeWriteTest = (callback) => () =>
  withExplorer(browser, withBaseUrl(app, `http://127.0.0.1:${relay.port}`), async (ui, page) => {
    await ui.submitPassword();
    await ui.open('api.add_order');
    await callback(ui, page);
  });

/** Calls `interceptReply` with the relay's connection for up to `count` replies that report a commit. */
function interceptReplies(count, interceptReply = (connection) => connection.disconnect()) {
  relay.onServerData = (chunk, connection) => {
    if (chunk.includes('order saved') && count-- > 0) interceptReply(connection);
  };
}

/** Sends a last order, and checks all orders. It waits for any call that is running, so a duplicate would show. */
async function assertOrders(ui, expected) {
  await ui.getField('amount').fill('99');
  await ui.page.getByRole('button', { name: 'Cancel' }).waitFor({ state: 'hidden' });
  await ui.send();
  assert.deepEqual(await getOrders(), [...expected, { amount: 99 }]);
}

test(
  'a double click writes once, even if the reply arrives between its clicks, and a later click writes again',
  makeWriteTest(async (ui, page) => {
    await ui.send();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await assertOrders(ui, [{}]);
    await ui.send();
    assert.equal((await getOrders()).length, 3);
  }),
);

test(
  'holding Enter or Ctrl+Enter writes once',
  makeWriteTest(async (ui, page) => {
    await ui.getField('amount').focus();
    await page.keyboard.down('Enter');
    await ui.waitForText(ui.getCard('Response'), 'order saved');
    await page.keyboard.down('Enter');
    await page.keyboard.down('Control');
    await page.keyboard.down('Enter');
    await page.keyboard.up('Control');
    await page.keyboard.up('Enter');
    await assertOrders(ui, [{}]);
  }),
);

test(
  'a write that the browser resends after a dropped connection runs once, and is reported as committed',
  makeWriteTest(async (ui) => {
    interceptReplies(1);
    await ui.clickButton('Send');
    await ui.waitForText(ui.getCard('Response'), /The call has committed.*order saved/s);
    await assertOrders(ui, [{}]);
  }),
);

test(
  'a write whose reply is lost may have committed, and sending it again after a reload returns its result',
  makeWriteTest(async (ui, page) => {
    interceptReplies(Infinity);
    await ui.getField('amount').fill('5');
    await ui.clickButton('Send');
    await ui.waitForText(ui.getCard('Response'), /Outcome unknown.*may have committed/s);
    interceptReplies(0);
    await page.reload();
    await ui.clickButton('Send');
    await ui.waitForText(ui.getCard('Response'), /The call has committed.*order saved/s);
    await assertOrders(ui, [{ amount: 5 }]);
  }),
);

test(
  'a write that may have committed keeps its key across other writes, and in any order of its members',
  makeWriteTest(async (ui) => {
    interceptReplies(Infinity);
    await ui.typeParams('{"amount": 5, "due": "2027-01-01"}');
    await ui.clickButton('Send');
    await ui.waitForText(ui.getCard('Response'), 'may have committed');
    interceptReplies(0);
    await ui.send('{"amount": 6}');
    await ui.waitForText(ui.getCard('Response'), 'HTTP 200');
    await ui.typeParams('{"due": "2027-01-01", "amount": 5}');
    await ui.clickButton('Send');
    await ui.waitForText(ui.getCard('Response'), 'The call has committed');
    assert.deepEqual(await getOrders(), [{ amount: 5, due: '2027-01-01' }, { amount: 6 }]);
  }),
);

test(
  "a write that gets a proxy's 504 may have committed, but one that the function rejects has not",
  makeWriteTest(async (ui) => {
    interceptReplies(1, (connection) => connection.end('HTTP/1.1 504 Timeout\r\nContent-Length: 0\r\n\r\n'));
    await ui.send();
    await ui.waitForText(ui.getCard('Response'), 'may have committed');
    await ui.open('api.reject_order');
    await ui.send();
    await ui.waitForText(ui.getCard('Response'), 'Out of stock');
    assert.doesNotMatch(await ui.getCard('Response').innerText(), /committed/);
  }),
);

test(
  'a cancelled write may have committed',
  makeWriteTest(async (ui) => {
    const lockHolder = await app.connect();
    await lockHolder.query('SELECT pg_advisory_lock(1)');
    await ui.clickButton('Send');
    await waitUntil(() => app.value('SELECT count(*)::int FROM pg_locks WHERE NOT granted'));
    await ui.clickButton('Cancel');
    await ui.waitForText(ui.getCard('Response'), 'may have committed');
    await lockHolder.query('SELECT pg_advisory_unlock(1)');
    await waitUntil(async () => (await getOrders()).length === 1);
    await ui.clickButton('Send');
    await ui.waitForText(ui.getCard('Response'), 'The call has committed');
    await assertOrders(ui, [{}]);
  }),
);

test(
  'Ctrl+Enter in the search box or the list does not send the open write',
  makeWriteTest(async (ui, page) => {
    await ui.getField('Search methods').fill('reject');
    await page.keyboard.press('Control+Enter');
    await page.keyboard.press('ArrowDown');
    await page.keyboard.press('Control+Enter');
    await ui.open('api.add_order');
    await assertOrders(ui, []);
  }),
);

test(
  'text that is not a number is kept and flagged in both tabs, and is not sent',
  makeWriteTest(async (ui) => {
    await ui.getField('amount').fill('12,50');
    await ui.clickButton('JSON', 'tab');
    await ui.waitForText(ui.getCard('Params'), 'amount: Enter a number');
    await ui.clickButton('Send');
    await ui.clickButton('Form', 'tab');
    assert.equal(await ui.getField('amount').inputValue(), '12,50');
    await ui.waitForText(ui.getCard('Params'), 'Enter a number');
    await ui.clickButton('Send');
    await assertOrders(ui, []);
  }),
);

test(
  'a partly entered date is flagged in both tabs, and is not sent',
  makeWriteTest(async (ui) => {
    await ui.getField('due').pressSequentially('12');
    await ui.clickButton('JSON', 'tab');
    await ui.waitForText(ui.getCard('Params'), 'due: Complete the date');
    await ui.clickButton('Send');
    await ui.clickButton('Form', 'tab');
    await ui.getField('due').press('Backspace');
    await assertOrders(ui, []);
  }),
);
