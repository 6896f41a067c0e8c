// A Server-Sent Events client that records every frame, including comments.
import { BULK_TIMEOUT_MS, waitUntil } from './wait.mjs';

function parseFrame(text) {
  const frame = { text };
  for (const line of text.split('\n')) {
    const [, field, value] = /^([^:]*): ?(.*)$/s.exec(line);
    frame[field || 'comment'] = value;
  }
  return frame;
}

/** Opens `sse` as alice, unless `auth` has other credentials or is null, and waits for the first frame. */
export async function openEventStream(
  app,
  channels,
  { auth = app.jwt(), lastEventId, headers, query = '', ...options } = {},
) {
  const response = await app.open(`sse?channels=${encodeURIComponent(channels)}${query}`, {
    ...options,
    auth,
    headers: { 'last-event-id': lastEventId, ...headers },
  });
  return recordEventStream(response);
}

/** Records the frames of `response`, which is from `app.open`, and waits for the first. */
export async function recordEventStream(response) {
  const stream = {
    ...response,
    frames: [],
    /** The unnamed events, parsed: `{channel, data}`. */
    events: [],
    isClosed: false,
    get payloads() {
      return stream.events.map(({ data }) => data);
    },
    get lastId() {
      return stream.frames.findLast(({ id }) => id)?.id;
    },
    get hasGap() {
      return stream.frames.some(({ event }) => event === 'gap');
    },
    /** Waits until `check` is truthy, and fails at once if the stream ends first. */
    async waitUntil(check, { timeout } = {}) {
      await waitUntil(() => check() || stream.isClosed, { interval: 5, timeout });
      if (!check()) throw new Error(`The stream ended with ${stream.frames.at(-1)?.text}`);
    },
    /** Waits until `count` events have arrived in total, and returns all payloads. */
    async waitForPayloads(count) {
      await stream.waitUntil(() => stream.events.length >= count, { timeout: BULK_TIMEOUT_MS });
      return stream.payloads;
    },
    /** Waits for the stream to close, and returns the reason from its last comment. */
    async waitForClose() {
      await waitUntil(() => stream.isClosed, { interval: 5 });
      return /^closed, (.*)/.exec(stream.frames.at(-1).comment)?.[1];
    },
  };
  let buffered = '';
  response.body.setEncoding('utf8').on('data', (text) => {
    const parts = (buffered + text).split('\n\n');
    buffered = parts.pop();
    for (const frame of parts.map(parseFrame)) {
      stream.frames.push(frame);
      if (frame.data && !frame.event) stream.events.push(JSON.parse(frame.data));
    }
  });
  const markClosed = () => (stream.isClosed = true);
  response.body.on('end', markClosed).on('close', markClosed);
  await waitUntil(() => stream.frames.length > 0 || stream.isClosed, { interval: 1 });
  if (response.status !== 200) {
    throw Object.assign(new Error(`The stream request failed: ${response.status} ${buffered}`), {
      status: response.status,
    });
  }
  return stream;
}

/** Requests a stream and returns the error response. If the stream opens instead, it is closed immediately. */
export async function probeEventStream(app, channels, { auth = app.jwt(), ...options } = {}) {
  const response = await app.open(`sse?channels=${encodeURIComponent(channels)}`, { ...options, auth });
  if (response.status === 200) {
    response.close();
    return response;
  }
  return { ...response, ...JSON.parse(Buffer.concat(await response.body.toArray())) };
}

export const sendNotification = (app, channel, payload) => app.sql('SELECT pg_notify($1, $2)', [channel, payload]);

/** `count` notifications in one transaction: `{n}` counts from 1, and `paddingBytes` adds that many bytes. */
export const sendNotificationBurst = (app, channel, count, paddingBytes = 0) =>
  app.sql(
    `SELECT count(pg_notify($1, json_build_object('n', n, 'pad', repeat('x', $3))::text)) FROM generate_series(1, $2) n`,
    [channel, count, paddingBytes],
  );

export const openDurableStream = (app, channels, options) =>
  openEventStream(app, channels, { query: '&durable=true', ...options });

export const publishEvent = (app, channel, payload, options) =>
  app.sql('SELECT pgarachne.publish_event($1, $2)', [channel, JSON.stringify(payload)], options);

/** `count` durable events in one transaction: `{n}` counts from 1, and `paddingBytes` adds that many bytes. */
export const publishEventBurst = (app, channel, count, paddingBytes = 0) =>
  app.sql(
    `SELECT count(pgarachne.publish_event($1, jsonb_build_object('n', n, 'pad', repeat('x', $3))))
     FROM generate_series(1, $2) n`,
    [channel, count, paddingBytes],
  );
