import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { EventSource } from 'eventsource';
import { sendNotificationBurst, openEventStream, sendNotification, probeEventStream } from '../../support/events.mjs';
import { waitUntil, startApp } from '../../support/index.mjs';

const app = await startApp({ sql: "SELECT pgarachne.grant_channel('*', 'alice')", settings: { WORKERS: 3 } });
const makeRange = (count) => Array.from({ length: count }, (_, index) => index + 1);
const getSequenceNumbers = (payloads) => payloads.map(({ n }) => n);
const getDropCount = (gateway, reason) => gateway.getMetric('sse_client_drops_total', { reason });

test('a stream starts with a comment and an id, and sends each event without a name on one data line', async () => {
  const stream = await openEventStream(app, 'orders');
  assert.equal(stream.headers['content-type'], 'text/event-stream');
  assert.equal(stream.headers['x-accel-buffering'], 'no');
  assert.match(stream.headers['cache-control'], /no-store/);
  assert.match(stream.frames[0].text, /^: connected\nid: \S+$/);
  await sendNotification(app, 'orders', '{"id": 123}');
  await stream.waitForPayloads(1);
  assert.match(stream.frames[1].text, /^id: \S+\ndata: \{"channel":"orders","data":\{"id":123\}\}$/);
});

test('the eventsource package reads the stream with an Authorization header', async (context) => {
  const source = new EventSource(app.getUrl('sse?channels=package'), {
    fetch: (url, init) => fetch(url, { ...init, headers: { ...init.headers, Authorization: app.jwt() } }),
  });
  context.after(() => source.close());
  await once(source, 'open');
  const [[event]] = await Promise.all([once(source, 'message'), sendNotification(app, 'package', 'hello')]);
  assert.deepEqual(JSON.parse(event.data), { channel: 'package', data: 'hello' });
});

test('an object payload keeps its numeric precision, and any other payload is sent as a string', async () => {
  const stream = await openEventStream(app, 'payloads');
  const digits = '{"a":9007199254740993,"b":0.10000000000000000001,"c":123456789012345678901234567890}';
  const texts = ['one\rtwo\r\n\nevent: x\ndata: y', '', '[1]', '42', '{"broken":', 'žluťoučký 🐎'];
  for (const payload of [digits, '{\r\n  "pretty": [\n\n 1, "a  b" ]\n}', ...texts])
    await sendNotification(app, 'payloads', payload);
  assert.deepEqual((await stream.waitForPayloads(8)).slice(1), [{ pretty: [1, 'a  b'] }, ...texts]);
  assert.equal(stream.frames[1].data, `{"channel":"payloads","data":${digits}}`);
  assert.equal(stream.frames.length, 9);
});

test('channel names are case-sensitive, may be quoted, and are not interpreted as SQL', async () => {
  const names = ['Mixed', 'a,"b"; UNLISTEN *', 'účty', 'x'.repeat(63), 'repeated'];
  const stream = await openEventStream(app, `Mixed, "a,""b""; UNLISTEN *",účty,${names[3]}`, {
    query: '&channels=repeated',
  });
  for (const channel of ['mixed', ...names]) await sendNotification(app, channel, '');
  await stream.waitForPayloads(5);
  assert.deepEqual(
    stream.events.map(({ channel }) => channel),
    names,
  );
});

test('an invalid channel list gets 400 with the cause', async () => {
  const cases = {
    '': /channels is required/,
    '"open': /quotes/,
    ['x'.repeat(64)]: /63 bytes/,
    'a,b,c,d,e,f,g,h,i': /SSE_MAX_CHANNELS \(8\)/,
  };
  for (const [channels, cause] of Object.entries(cases)) {
    const { status, error } = await probeEventStream(app, channels);
    assert.equal(status, 400);
    assert.match(error, cause);
  }
  assert.equal((await app.request('sse?channels=a%00', { auth: app.jwt() })).status, 400);
  assert.equal((await probeEventStream(app, 'a,b,c,d,e,f,g,h')).status, 200);
});

test('a NOTIFY sent immediately after a stream opens is delivered, in 1,000 attempts', async () => {
  const runAttempts = async (clientIndex) => {
    const client = await app.connect();
    for (const round of makeRange(100)) {
      const stream = await openEventStream(app, `instant_${clientIndex}_${round}`);
      await client.query(`NOTIFY instant_${clientIndex}_${round}, 'now'`);
      assert.deepEqual(await stream.waitForPayloads(1), ['now']);
      stream.close();
    }
  };
  await Promise.all(makeRange(10).map(runAttempts));
});

test('readers on all workers share one LISTEN connection, and receive events in commit order', async () => {
  const streams = await Promise.all(makeRange(9).map(() => openEventStream(app, 'even,odd')));
  await app.sql(
    "SELECT pg_notify(CASE n % 2 WHEN 0 THEN 'even' ELSE 'odd' END, n::text) FROM generate_series(1, 600) n",
  );
  for (const stream of streams) assert.deepEqual(await stream.waitForPayloads(600), makeRange(600).map(String));
  const listenerCountSql =
    "SELECT count(*)::int FROM pg_stat_activity WHERE query ~ '^(LISTEN|UNLISTEN|SELECT pg_catalog.pg_is_in_rec)'";
  assert.equal(await app.value(listenerCountSql), 1);
});

test('a burst of 50,000 notifications reaches every reader', async () => {
  const streams = await Promise.all(makeRange(3).map(() => openEventStream(app, 'burst')));
  await sendNotificationBurst(app, 'burst', 50_000);
  for (const stream of streams)
    assert.deepEqual(getSequenceNumbers(await stream.waitForPayloads(50_000)), makeRange(50_000));
});

test('a sole reader that reconnects receives exactly the missed events, even if it had received none', async () => {
  const clients = await app.gateway.getMetric('sse_clients');
  const first = await openEventStream(app, 'replay');
  first.close();
  await waitUntil(async () => (await app.gateway.getMetric('sse_clients')) <= clients);
  await sendNotificationBurst(app, 'replay', 5);

  const second = await openEventStream(app, 'replay', { lastEventId: first.lastId });
  assert.deepEqual(getSequenceNumbers(await second.waitForPayloads(5)), makeRange(5));
  const fromFirstFrame = await openEventStream(app, 'replay', { lastEventId: second.frames[0].id });
  assert.deepEqual(getSequenceNumbers(await fromFirstFrame.waitForPayloads(5)), makeRange(5));

  const third = await openEventStream(app, 'replay', { query: `&lastEventId=${second.frames[3].id}` });
  await sendNotification(app, 'replay', '{"n":6}');
  assert.deepEqual(getSequenceNumbers(await third.waitForPayloads(3)), [4, 5, 6]);
  assert.ok(!second.hasGap && !third.hasGap);
});

test('event ids reveal neither the number of events on other channels nor whether there were any', async () => {
  const stream = await openEventStream(app, 'opaque');
  const { lastId: idAtSamePosition } = await openEventStream(app, 'opaque');
  assert.notEqual(idAtSamePosition, stream.lastId);
  await sendNotificationBurst(app, 'opaque', 200);
  await stream.waitForPayloads(200);
  const ids = stream.frames.map(({ id }) => id);
  for (const index of [...ids[0]].keys())
    assert.ok(new Set(ids.map((id) => id[index])).size > 1, `character ${index} is the same in every id`);
});

test('a resumed stream starts with a gap event if the missed events cannot be replayed', async () => {
  const other = await app.withSettings();
  const { lastId } = await openEventStream(app, 'gap');
  const resumes = [
    [other, 'gap', lastId],
    [app, 'gap', 'invalid'],
    [app, 'gap,never_listened_to', lastId],
  ];
  for (const [gateway, channels, lastEventId] of resumes) {
    const stream = await openEventStream(gateway, channels, { lastEventId });
    // The gap must be in the first frame, because the end of any frame sets the client's Last-Event-ID.
    assert.match(stream.frames[0].text, /^: connected\nevent: gap\nid: \S+\ndata: \{.*\}$/);
  }
  await other.stop();
});

test('a stalled reader is dropped, and does not delay other readers', async () => {
  const instance = await app.withSettings({ SSE_SEND_TIMEOUT: '1s', SSE_IDLE_TIMEOUT: '10m' });
  const stalled = await openEventStream(instance, 'flood');
  stalled.body.pause();
  const active = await openEventStream(instance, 'flood');
  // Send small batches, so that the write that stalls starts with a small backlog.
  let sentCount = 0;
  const client = await app.connect();
  await waitUntil(
    async () => {
      if (sentCount < 4000) {
        await client.query("SELECT pg_notify('flood', n || repeat('x', 7000)) FROM generate_series(1, 16) n");
        await active.waitForPayloads((sentCount += 16));
      }
      return (await getDropCount(instance.gateway, 'slow_client')) === 1;
    },
    { interval: 1 },
  );
  assert.equal(active.isClosed, false);
  stalled.body.resume();
  await stalled.waitForClose();
  assert.ok(stalled.events.length < sentCount);
  await instance.stop();
});

test('a reader that pauses for less than SSE_SEND_TIMEOUT loses nothing of a large burst', async () => {
  const instance = await app.withSettings({ SSE_SEND_TIMEOUT: '5m' });
  const [paused, active] = [await openEventStream(instance, 'large'), await openEventStream(instance, 'large')];
  paused.body.pause();
  await sendNotificationBurst(app, 'large', 2500, 7000);
  await active.waitForPayloads(2500);
  paused.body.resume();
  assert.deepEqual(getSequenceNumbers(await paused.waitForPayloads(2500)), makeRange(2500));
  await instance.stop();
});

test('pings carry an id from which a client can resume', async () => {
  const instance = await app.withSettings({ SSE_HEARTBEAT: '100ms' });
  const stream = await openEventStream(instance, 'pings');
  await stream.waitUntil(() => stream.frames.length >= 3);
  assert.match(stream.frames[2].text, /^: ping\nid: \S+$/);
  await sendNotification(app, 'pings', 'later');
  assert.deepEqual(
    await (await openEventStream(instance, 'pings', { lastEventId: stream.frames[2].id })).waitForPayloads(1),
    ['later'],
  );
  await instance.stop();
});

test('SSE_IDLE_TIMEOUT closes a stream without writes', async () => {
  const instance = await app.withSettings({ SSE_IDLE_TIMEOUT: '200ms' });
  assert.equal(await (await openEventStream(instance, 'quiet')).waitForClose(), 'idle_timeout');
  await instance.stop();
});

test('streams beyond SSE_MAX_CLIENTS get 429 until one closes, and the metrics track them', async () => {
  const instance = await app.withSettings({ SSE_MAX_CLIENTS: 2 });
  const getMetric = (name) => instance.gateway.getMetric(name, { database: app.database });
  const streams = [await openEventStream(instance, 'one'), await openEventStream(instance, 'one,two')];
  const { status, error, headers } = await probeEventStream(instance, 'one');
  assert.equal(status, 429);
  assert.match(error, /SSE_MAX_CLIENTS \(2\)/);
  assert.ok(headers['retry-after']);

  await sendNotification(app, 'one', 'x');
  for (const stream of streams) await stream.waitForPayloads(1);
  await waitUntil(async () => (await getMetric('sse_events_forwarded_total')) === 2);
  const bytes = streams.flatMap(({ frames }) => frames).reduce((sum, { text }) => sum + text.length + 2, 0);
  assert.equal(await getMetric('sse_bytes_sent_total'), bytes);
  assert.deepEqual([await getMetric('sse_clients'), await getMetric('sse_channels')], [2, 2]);

  streams[0].close();
  await waitUntil(async () => (await getMetric('sse_clients')) === 1);
  assert.equal((await probeEventStream(instance, 'one')).status, 200);
  await instance.stop();
});

test('shutdown closes streams immediately', async () => {
  const instance = await app.withSettings({ SHUTDOWN_TIMEOUT: '10m' });
  const stream = await openEventStream(instance, 'orders');
  await instance.stop();
  assert.equal(await stream.waitForClose(), 'shutdown');
});
