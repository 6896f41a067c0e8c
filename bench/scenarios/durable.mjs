import { registerCleanup } from '../../tests/support/cleanup.mjs';
import { waitUntil } from '../../tests/support/wait.mjs';
import { POOL_SIZE, makeWorkload, prepareGateway, runRounds } from '../calls.mjs';
import { CALLER_GROUP } from '../dataset.mjs';
import { measureFanOut, openStream, startWithChannels } from '../event-streams.mjs';
import { startPgbench } from '../pgbench.mjs';

/** api.write, and copies of it with one more statement. `channel` is what their reader requests. */
const WRITERS = [
  { method: 'api.write' },
  {
    method: 'api.write_publish',
    statement: "PERFORM pgarachne.publish_event('bench', params);",
    channel: 'bench&durable=true',
  },
  { method: 'api.write_notify', statement: "PERFORM pg_notify('bench', params::text);", channel: 'bench' },
];

/**
 * Measures one run with a reader, so that the rate includes the cost of delivery, and waits for every event.
 * @param {object} app
 * @param {string} channel
 * @param {() => Promise<void>} runWrites
 */
async function runWithReader(app, channel, runWrites) {
  let eventCount = 0;
  const socket = await openStream(app, channel, 0, (bytes) => {
    // Each frame has two closing braces.
    for (let index = bytes.indexOf(0x7d); index >= 0; index = bytes.indexOf(0x7d, index + 1)) eventCount += 0.5;
  });
  const lastNoteId = await app.value('SELECT max(id) FROM api.notes');
  await runWrites();
  await waitUntil(
    async () => eventCount === (await app.value('SELECT count(*)::int FROM api.notes WHERE id > $1', [lastNoteId])),
  );
  socket.destroy();
}

/**
 * @param {import('../run.mjs').Bench} bench
 * @param {'gateway' | 'pgbench'} writer What sends the writes to PostgreSQL. The reader always uses the gateway.
 */
async function measureWrites(bench, writer) {
  const { database } = bench;
  const app = await startWithChannels(bench);
  const source = await database.value("SELECT pg_get_functiondef('api.write'::regproc)");
  const writers = [];
  for (const { method, statement, channel } of WRITERS) {
    if (statement) {
      await database.sql(`${source.replace('api.write(', `${method}(`).replace('RETURN ', `${statement} RETURN `)};
                          GRANT EXECUTE ON FUNCTION ${method} TO ${CALLER_GROUP}`);
      registerCleanup({ close: () => database.sql(`DROP FUNCTION ${method}`) });
    }
    const gateway = { url: app.getUrl('jsonrpc'), pid: app.gateway.pid, app };
    const workload = makeWorkload(bench, { method, pgbenchClientCount: POOL_SIZE });
    const subject = await (writer === 'gateway'
      ? prepareGateway(database, gateway, workload)
      : startPgbench(database, database.cluster.port, workload));
    writers.push({ channel, subject });
  }

  await runRounds(
    bench,
    writers.map(({ channel, subject }) => (seconds) => {
      const runWrites = () => subject.measure(seconds);
      return channel ? runWithReader(app, channel, runWrites) : runWrites();
    }),
  );
  const samples = await Promise.all(writers.map(({ subject }) => subject.getSamples()));
  const [plain, published, notified] = samples.map((runs) => runs.slice(1).map(({ rate }) => rate));
  return {
    figures: {
      'without an event, calls/s': plain,
      'with publish_event, calls/s': published,
      'with pg_notify, calls/s': notified,
      'publish_event, % of the rate without an event': published.map((rate, round) => (rate / plain[round]) * 100),
      'publish_event, times the rate with pg_notify': published.map((rate, round) => rate / notified[round]),
    },
  };
}

/**
 * Makes each flush of the WAL take a millisecond longer.
 * @param {import('../run.mjs').Bench} bench
 */
async function measureWritesWithFlushDelay(bench) {
  const alterSystem = async (...clauses) => {
    for (const clause of clauses) await bench.database.sql(`ALTER SYSTEM ${clause}`);
    await bench.database.sql('SELECT pg_reload_conf()');
  };
  await alterSystem('SET commit_delay = 1000', 'SET commit_siblings = 0');
  try {
    return await measureWrites(bench, 'gateway');
  } finally {
    await alterSystem('RESET commit_delay', 'RESET commit_siblings');
  }
}

export default [
  {
    name: 'durable-writes',
    description: 'write, with a durable event and with NOTIFY',
    run: (bench) => measureWrites(bench, 'gateway'),
  },
  {
    name: 'durable-writes-pgbench',
    description: 'the same writes from 25 pgbench connections',
    run: (bench) => measureWrites(bench, 'pgbench'),
  },
  {
    name: 'durable-writes-1ms',
    description: 'durable-writes with a commit_delay of 1 ms before each flush of the WAL',
    run: measureWritesWithFlushDelay,
  },
  {
    name: 'durable-latency',
    description: 'ten readers of durable events, with a commit every 7 ms',
    run: (bench) => measureFanOut(bench, { readers: 10, intervalMs: 7, isDurable: true }),
  },
  {
    name: 'durable-fan-out',
    description: '1,000 readers of durable events, with 1,250 commits a second',
    // The measured rate cannot reach the offered rate, so that must exceed a million deliveries a second.
    run: (bench) => measureFanOut(bench, { intervalMs: 0.8, isDurable: true }),
  },
];
