// Tests eviction when one client exhausts the quota of response memory, streams or static downloads.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import http2 from 'node:http2';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { openEventStream, sendNotification, probeEventStream } from '../../support/events.mjs';
import { waitUntil, startApp, makeTempDirectory } from '../../support/index.mjs';
import { makePlpgsqlFunctionSql, openMcpStream as mcpStream } from '../../support/mcp.mjs';
import { makeCallBody } from '../../support/transport.mjs';

const MIB = 1024 * 1024;
const OTHER_CLIENT = { localAddress: '127.0.0.2' };
const staticDirectory = makeTempDirectory();
writeFileSync(join(staticDirectory, 'large.bin'), Buffer.alloc(100_000));
const app = await startApp({
  settings: { STATIC_FILES_PATH: staticDirectory, MAX_RESPONSE_BYTES: 32 * MIB, SSE_MAX_CLIENTS: 4, WORKERS: 3 },
  sql: `
    SELECT pgarachne.grant_channel('*', 'alice');
    -- Stored, because an unread response is aborted after 30 s, and building nine values can take that long.
    CREATE TABLE documents AS SELECT ('"' || repeat('0123456789abcdef', ${30 * MIB} / 16) || '"')::json AS body;
    GRANT SELECT ON documents TO alice;
    CREATE FUNCTION api.text(jsonb) RETURNS json LANGUAGE sql STABLE RETURN (SELECT body FROM documents);
    CREATE FUNCTION api.file(jsonb) RETURNS TABLE (path text, content bytea) LANGUAGE sql IMMUTABLE
      AS $$ SELECT 'a.txt', convert_to(repeat('0123456789abcdef', $1::int / 16), 'UTF8') $$;
    ${makePlpgsqlFunctionSql('api.report', `RAISE NOTICE USING ERRCODE = 'PM001', DETAIL = '{"progress":1}'; RETURN to_jsonb(repeat('x', 50000));`)}
    GRANT EXECUTE ON FUNCTION api.report TO alice;`,
});
const getDisplacedCount = (instance) => instance.gateway.getMetric('http_replies_displaced_total');
const openTextResponse = (instance, options) =>
  instance.open('jsonrpc', { auth: app.jwt(), body: makeCallBody('api.text'), ...options });

/** Sends `count` HTTP/2 requests, `concurrency` at a time. A zero flow-control window blocks each response body. */
async function openStalledStreams(instance, count, concurrency, headers, body) {
  const sessions = Array.from({ length: 5 }, () => http2.connect(instance.url, { settings: { initialWindowSize: 0 } }));
  await Promise.all(sessions.map((session) => once(session, 'localSettings')));
  const streams = [];
  while (streams.length < count) {
    const group = Array.from({ length: Math.min(concurrency, count - streams.length) }, (_, index) => {
      const stream = sessions[(streams.length + index) % 5].request(headers).on('error', () => {});
      return body ? stream.end(body) : stream;
    });
    for (const [responseHeaders] of await Promise.all(group.map((stream) => once(stream, 'response'))))
      assert.equal(responseHeaders[':status'], 200);
    streams.push(...group);
  }
  return {
    getCancelledCount: () => streams.filter((stream) => stream.rstCode === http2.constants.NGHTTP2_CANCEL).length,
    close: () => sessions.forEach((session) => session.destroy()),
  };
}

test('when buffered responses exceed the memory quota, the slowest response of the largest consumer is evicted', async () => {
  const instance = await app.withSettings();
  const other = await openTextResponse(instance, OTHER_CLIENT);
  const [active, ...stalled] = [await openTextResponse(instance)];
  while (stalled.length < 6) stalled.push(await openTextResponse(instance));
  // Read more than the socket buffers hold, so that the gateway records progress on this response.
  let bytesRead = 0;
  for await (const chunk of active.body.iterator({ destroyOnReturn: false }))
    if ((bytesRead += chunk.length) > 16 * MIB) break;
  assert.equal(await getDisplacedCount(instance), 0);

  const last = await openTextResponse(instance);
  await waitUntil(async () => (await getDisplacedCount(instance)) === 1);
  const contentLength = Number(last.headers['content-length']);
  const readBodySize = async ({ body }) => (await buffer(body).catch(() => '')).length;
  assert.ok((await readBodySize(stalled[0])) < contentLength);
  assert.equal(bytesRead + (await readBodySize(active)), contentLength);
  for (const reply of [other, last, ...stalled.slice(1)]) assert.equal(await readBodySize(reply), contentLength);
  await instance.stop();
});

test('in-memory downloads and streamed MCP results count toward the response memory quota', async () => {
  const instance = await app.withSettings();
  const headers = { ':method': 'POST', ':path': `${instance.path}/file`, authorization: instance.jwt() };
  const stalledStreams = await openStalledStreams(instance, 520, 8, headers, makeCallBody('api.file', MIB / 4));
  await waitUntil(() => stalledStreams.getCancelledCount() === 8);
  const report = await mcpStream(instance, 'tools/call', { name: 'api_report' }, { meta: { progressToken: 1 } });
  assert.equal((await report.waitForEnd()).length, 2);
  await waitUntil(() => stalledStreams.getCancelledCount() === 9);
  stalledStreams.close();
  await instance.stop();
});

test('a client that holds every static download slot loses one to another client', async () => {
  const stalledStreams = await openStalledStreams(app, 1024, 1024, { ':path': '/large.bin' });
  assert.equal((await app.request('/large.bin')).status, 503);
  assert.equal((await app.request('/large.bin', OTHER_CLIENT)).bytes.length, 100_000);
  await waitUntil(() => stalledStreams.getCancelledCount() === 1);
  stalledStreams.close();
});

test('a client that holds every stream slot loses slots to another client until their shares are equal', async () => {
  const streams = [];
  while (streams.length < 4) streams.push(await openEventStream(app, 'news'));
  assert.equal((await probeEventStream(app, 'news')).status, 429);

  streams.push(await openEventStream(app, 'news', OTHER_CLIENT), await openEventStream(app, 'news', OTHER_CLIENT));
  for (const oldest of streams.splice(0, 2)) assert.equal(await oldest.waitForClose(), 'displaced');
  assert.equal((await probeEventStream(app, 'news', OTHER_CLIENT)).status, 429);
  assert.equal((await probeEventStream(app, 'news')).status, 429);
  await sendNotification(app, 'news', 'x');
  for (const stream of streams) assert.deepEqual(await stream.waitForPayloads(1), ['x']);
});
