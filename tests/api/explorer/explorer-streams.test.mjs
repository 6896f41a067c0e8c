// Tests the Live switch, durable channels, the list of channels, and how a stream recovers.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withBaseUrl, withExplorer } from '../../support/explorer.mjs';
import { launchBrowser, startApp, startRelay } from '../../support/index.mjs';

const HTML = '<img src=x onerror=alert(1)>';

const [app, browser] = await Promise.all([
  startApp({
    sql: `
      CREATE TABLE api.notes (topic text, body text);
      GRANT SELECT ON api.notes TO alice;
      SELECT pgarachne.track_table('api.notes');
      CREATE FUNCTION api.list_notes(topic text) RETURNS SETOF api.notes LANGUAGE sql STABLE
        AS 'SELECT * FROM api.notes WHERE topic = $1';
      CREATE FUNCTION api.get_nested() RETURNS json LANGUAGE sql STABLE
        RETURN (repeat('[', 8000) || repeat(']', 8000))::json;
      CREATE FUNCTION api.get_quotes() RETURNS text LANGUAGE sql STABLE RETURN repeat('"', 60000);
      CREATE FUNCTION api.write_nothing() RETURNS int LANGUAGE sql RETURN 1;
      SELECT pgarachne.grant_channel(pattern, 'alice') FROM unnest(ARRAY['news', 'a,b', '${HTML}', 'log_*', 'tenant_{tenant}']) pattern`,
  }),
  launchBrowser(),
]);

const withSignedInExplorer = (target, callback) =>
  withExplorer(browser, target, async (ui, page) => {
    await ui.signIn(app.jwt('alice', { tenant: 7 }));
    await callback(ui, page);
  });

async function listenToNews(ui) {
  await ui.clickButton('Events', 'link');
  await ui.clickButton('news');
  await ui.clickButton('Listen');
}

test("the Live switch shows each change of a read's result, until it is turned off or another method is opened", () =>
  withSignedInExplorer(app, async (ui, page) => {
    const liveSwitch = page.getByRole('switch', { name: 'Live' });
    const response = ui.getCard('Response');
    const waitForClose = (action) =>
      Promise.all([page.waitForEvent('requestfailed', (request) => request.url().endsWith('/live')), action()]);
    await ui.open('api.list_notes');
    await liveSwitch.check();
    await ui.waitForText(response, /Live.*topic.*-32602/s);
    await ui.getField('topic').fill('a');
    await waitForClose(() => ui.clickButton('Send'));
    await ui.waitForText(response, /Live.*0 items/s);
    await app.sql("INSERT INTO api.notes VALUES ('a', $1), ('b', 'other')", [HTML]);
    await ui.waitForText(response.locator('tbody'), HTML);
    await ui.clickButton('Raw', 'tab');
    await app.sql("INSERT INTO api.notes VALUES ('a', 'second')");
    await ui.waitForText(response, /2 items.*"body":"second"/s);

    await waitForClose(() => liveSwitch.uncheck());
    await ui.waitForText(response, /Stopped.*second/s);
    await liveSwitch.check();
    await ui.waitForText(response, /Live.*2 items/s);
    await waitForClose(() => ui.open('api.write_nothing'));
    assert.equal(await liveSwitch.count(), 0);
  }));

test('a live result that is too deeply nested to parse, or too long to show, is shown as text', () =>
  withSignedInExplorer(app, async (ui, page) => {
    const response = ui.getCard('Response');
    await ui.open('api.get_nested');
    await page.getByRole('switch', { name: 'Live' }).check();
    await ui.waitForText(response, /Live.*"result":\[{8000}/s);

    await ui.open('api.get_quotes');
    await page.getByRole('switch', { name: 'Live' }).check();
    await ui.clickButton('Raw', 'tab');
    await ui.waitForText(response, 'Copy includes the full text');
    // The truncated string is one token.
    assert.ok((await response.locator('.string').last().textContent()).length > 99_000);
  }));

test("the caller's channels are listed as text, and their durable events are shown", () =>
  withSignedInExplorer(app, async (ui, page) => {
    await ui.clickButton('Events', 'link');
    for (const name of ['tenant_7', 'a,b']) await ui.clickButton(name);
    const buttons = page.getByRole('group', { name: 'Your channels' }).getByRole('button');
    assert.deepEqual(await buttons.allInnerTexts(), ['log_*', HTML, 'a,b', 'news', 'tenant_7']);
    await ui.getField('Durable events').check();
    await ui.clickButton('Listen');
    await ui.waitForText(ui.getCard('Stream'), 'Live');
    await app.sql("SELECT pgarachne.publish_event('tenant_7', '[1]'), pgarachne.publish_event('a,b', 'null')");
    await ui.waitForText(ui.getCard('Received'), /2 events.*a,b\s+null.*tenant_7\s+\[1\]/s);
  }));

test('a stream that gets 429 shows the reason, and connects once there is room', async () => {
  const limited = await app.withSettings({ SSE_MAX_CLIENTS: 1 });
  const other = await limited.open('sse?channels=news', { auth: app.jwt() });
  await withSignedInExplorer(limited, async (ui) => {
    await listenToNews(ui);
    await ui.waitForText(ui.getCard('Stream'), /Reconnecting.*HTTP 429: .*SSE_MAX_CLIENTS/s);
    other.close();
    await ui.waitForText(ui.getCard('Stream'), 'Live');
  });
});

test('a silent connection is noticed after two heartbeats, a 503 shows its reason, and the stream recovers', async () => {
  const gateway = await app.withSettings({ SSE_HEARTBEAT: '1s' });
  const relay = await startRelay(gateway.port);
  await withSignedInExplorer(withBaseUrl(gateway, `http://127.0.0.1:${relay.port}`), async (ui) => {
    await listenToNews(ui);
    await ui.waitForText(ui.getCard('Stream'), 'Live');
    relay.mode = 'blackhole';
    relay.blackhole();
    await ui.waitForText(ui.getCard('Stream'), /Reconnecting.*no ping arrived for 2 s/s);

    const body = '{"error":"Down for maintenance"}';
    const reply = `HTTP/1.1 503 Unavailable\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
    relay.onClientData = (_, connection) => connection.end(reply);
    await ui.waitForText(ui.getCard('Stream'), 'HTTP 503: Down for maintenance');
    Object.assign(relay, { mode: 'pass', onClientData: undefined });
    relay.disconnect();
    await ui.waitForText(ui.getCard('Stream'), 'Live');
  });
});
