import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { sendNotificationBurst, sendNotification } from '../../support/events.mjs';
import {
  ROOT,
  waitUntil,
  launchBrowser,
  makeSelfSignedCertificate,
  startApp,
  startRelay,
  makeTempDirectory,
} from '../../support/index.mjs';

const staticDirectory = makeTempDirectory();
writeFileSync(join(staticDirectory, 'index.html'), '<!doctype html><title>Streams</title>');
const app = await startApp({
  settings: { STATIC_FILES_PATH: staticDirectory },
  sql: `
    SELECT pgarachne.grant_channel('orders*', 'alice');
    CREATE FUNCTION api.invoice(p jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql STABLE
      AS $$ SELECT 'Bob''s účet (1).pdf', 'paid'::bytea $$;`,
});
const browser = await launchBrowser();

/** Opens a page at `origin` and obtains the SSE session cookie. */
async function openSignedInPage(origin, authorization = app.jwt()) {
  const page = await (await browser.newContext({ ignoreHTTPSErrors: true })).newPage();
  await page.goto(origin);
  const signIn = (headers) => fetch('/db/test/sse/session', { method: 'POST', headers }).then(({ status }) => status);
  assert.equal(await page.evaluate(signIn, { authorization }), 200);
  return page;
}

/** Opens an EventSource for each channel, and appends payloads and gaps to `window.received`. */
const openSources = (page, channels) =>
  page.evaluate(async (names) => {
    window.received = [];
    const openSource = (name) =>
      new Promise((resolve, reject) => {
        const source = new EventSource(`/db/test/sse?channels=${name}`);
        source.onmessage = ({ data }) => window.received.push(JSON.parse(data).data);
        source.addEventListener('gap', () => window.received.push('gap'));
        source.onopen = resolve;
        source.onerror = () => reject(new Error('EventSource failed'));
      });
    await Promise.all(names.map(openSource));
  }, channels);

async function waitForEvents(page, count) {
  await page.waitForFunction((expectedCount) => window.received.length >= expectedCount, count);
  return page.evaluate(() => window.received);
}

test('an EventSource authenticates by cookie, and receives exactly the missed events after a disconnect', async () => {
  const relay = await startRelay(app.port);
  const page = await openSignedInPage(`http://127.0.0.1:${relay.port}`);
  assert.equal(await page.evaluate(() => document.cookie), '');
  await openSources(page, ['orders']);
  await sendNotification(app, 'orders', 'before');
  await waitForEvents(page, 1);

  relay.mode = 'refuse';
  relay.disconnect();
  await waitUntil(async () => (await app.gateway.getMetric('sse_clients')) === 0);
  await sendNotificationBurst(app, 'orders', 2);
  relay.mode = 'pass';
  await waitForEvents(page, 3);
  await sendNotification(app, 'orders', 'after');
  assert.deepEqual(await waitForEvents(page, 4), ['before', { n: 1, pad: '' }, { n: 2, pad: '' }, 'after']);
});

test("the guide's script receives its tenant's events, recovers from a 401 and a token error, and stops on abort", async () => {
  const guide = readFileSync(join(ROOT, 'docs/how-to/live-updates.md'), 'utf8');
  const getCodeBlocks = (language) =>
    [...guide.matchAll(new RegExp(`\`{3}${language}\n(.*?)\`{3}`, 'gs'))].map(([, code]) => code);
  await app.createRole('app_member');
  await app.sql(`CREATE SCHEMA app; CREATE TABLE app.orders (id int, tenant_id int); ${getCodeBlocks('sql').join('')}`);
  const instance = await app.withSettings();
  const relay = await startRelay(instance.port);
  const page = await (await browser.newContext()).newPage();
  await page.goto(`http://127.0.0.1:${relay.port}`);
  await page.addScriptTag({ content: getCodeBlocks('js')[0].replace('my_database', 'test').replace('5000', '50') });
  await page.evaluate(
    (token) => {
      Object.assign(window, { received: [], session: new AbortController() });
      let tokenRequestCount = 0;
      return window.subscribeToChannel('orders_7', {
        getToken: () => (++tokenRequestCount === 2 ? Promise.reject(new Error('offline')) : token),
        reload: () => window.received.push('reload'),
        onEvent: ({ id }) => window.received.push(id),
        signal: window.session.signal,
      });
    },
    app.jwt('app_member', { tenant_id: 7 }).split(' ')[1],
  );
  await waitForEvents(page, 1);
  await app.sql('INSERT INTO app.orders VALUES (1, 8), (2, 7)');
  await waitForEvents(page, 2);

  await page.context().clearCookies();
  relay.disconnect();
  await waitForEvents(page, 3);
  await app.sql('INSERT INTO app.orders VALUES (3, 7)');
  assert.deepEqual(await waitForEvents(page, 4), ['reload', 2, 'reload', 3]);
  await page.evaluate(() => window.session.abort());
  await waitUntil(async () => (await instance.gateway.getMetric('sse_clients')) === 0);
});

test('the browser stores the cookies of a large JWT, and removes them on DELETE', async () => {
  const page = await openSignedInPage(app.url, app.jwt('alice', { groups: 'g'.repeat(5000) }));
  await openSources(page, ['orders']);
  await page.evaluate(() => fetch('/db/test/sse/session', { method: 'DELETE' }).then(() => {}));
  assert.deepEqual(await page.context().cookies(), []);
  await assert.rejects(openSources(page, ['orders']), /EventSource failed/);
});

test('200 streams share one HTTP/2 connection', async () => {
  const { cert, key } = await makeSelfSignedCertificate();
  const secure = await app.withSettings({ TLS_CERT_FILE: cert, TLS_KEY_FILE: key });
  const relay = await startRelay(secure.port);
  const page = await openSignedInPage(`https://127.0.0.1:${relay.port}`);
  assert.equal((await page.context().cookies())[0].secure, true);
  const connectionCount = relay.counts.connections;
  await openSources(
    page,
    Array.from({ length: 200 }, (_, n) => `orders_${n}`),
  );
  await app.sql("SELECT pg_notify('orders_' || n, n::text) FROM generate_series(0, 199) n");
  assert.equal(new Set(await waitForEvents(page, 200)).size, 200);
  assert.equal(relay.counts.connections, connectionCount);
});

test('a download is saved with its filename', async () => {
  const page = await openSignedInPage(app.url);
  // With a form the browser handles Content-Disposition itself, but a form cannot set Authorization.
  await page.setExtraHTTPHeaders({ authorization: app.jwt() });
  await page.setContent(`<form method="post" action="/db/test/file" enctype="text/plain">
    <input name='{"method":"api.invoice","params":{"a":"' value='"}}'><button>Save</button></form>`);
  const [download] = await Promise.all([page.waitForEvent('download'), page.click('button')]);
  assert.equal(download.suggestedFilename(), "Bob's účet (1).pdf");
  assert.equal(readFileSync(await download.path(), 'utf8'), 'paid');
});
