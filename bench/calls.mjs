// Measures one workload on several subjects in interleaved runs: pgspindle, pgbench, and any gateways to compare.
import assert from 'node:assert/strict';
import { startPooler } from '../tests/support/scale-out.mjs';
import { sleep } from '../tests/support/wait.mjs';
import { PGBENCH_ROLE, ROLES, getMixedFunctions, makeClaims } from './dataset.mjs';
import { startDelayRelay } from './delay-relay.mjs';
import { runWrk } from './load.mjs';
import { getCpuSeconds, getResidentMb } from './measure.mjs';
import { startPgbench } from './pgbench.mjs';
import { JSON_RPC, generateCalls, makeRequestEncoder, verifyReplies } from './requests.mjs';

/**
 * @typedef {object} Workload
 * @property {import('./dataset.mjs').WeightedFunction[]} functions
 * @property {string} marker Text that occurs in each successful result, and in no error or empty result.
 * @property {number} markersPerCall
 * @property {number} userCount
 * @property {number} roleCount
 * @property {number} connectionCount
 * @property {number} batchSize
 * @property {number} pgbenchClientCount
 * @property {number} delayMs The round-trip time added to database connections.
 * @property {boolean} usePgBouncer
 * @property {number} warmUpSeconds
 * @property {import('./requests.mjs').Protocol} protocol
 * @property {typeof runWrk} runLoad
 * @property {() => Promise<Record<string, string>> | Record<string, string>} [makeSettings]
 * @property {(database: object) => Promise<string> | string} [makeAuthorization] Replaces the users' JWTs.
 * @property {(app: object, user: number) => Promise<string>} [makeCookie] Gives each user a cookie instead of a JWT.
 *
 * @typedef {object} ScenarioFields
 * @property {string} name
 * @property {string} description
 * @property {string} [method] The only function to call; by default api.lookup.
 * @property {boolean} [isMixed] Calls the functions of the mixed workload instead of `method`.
 * @property {string} [baseline] The name of a scenario to measure in the same interleaved runs.
 *
 * @typedef {Partial<Workload> & ScenarioFields} ScenarioOptions
 * @typedef {{rate: number, p50: number, p99: number, cpuMicros?: number, peakMb?: number}} Sample
 * @typedef {{measure(seconds: number): Promise<void>, getSamples(): Promise<Sample[]> | Sample[]}} Subject
 */

const LOCAL_PGBENCH_CLIENT_COUNT = 8;
export const POOL_SIZE = 25;
/** Lets queued calls finish before the next subject is measured. */
const DRAIN_MS = 100;

/** @type {Map<string, ScenarioOptions>} */
const scenarioOptions = new Map();

/**
 * @param {import('./run.mjs').Bench} bench
 * @param {ScenarioOptions} options
 * @returns {Workload}
 */
export function makeWorkload(bench, { method = 'api.lookup', isMixed, ...options }) {
  const connectionCount = options.connectionCount ?? bench.connectionCount;
  const clientCount = bench.pgbenchClientCount ?? options.pgbenchClientCount ?? LOCAL_PGBENCH_CLIENT_COUNT;
  return {
    functions: isMixed ? getMixedFunctions(bench.functionCount) : [{ name: method, weight: 1 }],
    marker: ' number ',
    markersPerCall: 1,
    userCount: bench.userCount,
    roleCount: 1,
    batchSize: 1,
    delayMs: 0,
    usePgBouncer: false,
    warmUpSeconds: 2,
    protocol: JSON_RPC,
    runLoad: runWrk,
    ...options,
    connectionCount,
    pgbenchClientCount: Math.min(clientCount, connectionCount),
  };
}

/**
 * Verifies and warms up a gateway.
 * @param {object} database
 * @param {{url: string, pid: number, app?: object}} gateway
 * @param {Workload} workload
 * @returns {Promise<Subject>}
 */
export async function prepareGateway(database, { url, pid, app }, workload) {
  const { userCount, roleCount, batchSize, connectionCount, protocol } = workload;
  const authorization = await workload.makeAuthorization?.(database);
  const authorizations = Array.from(
    { length: userCount },
    (_, user) => authorization ?? database.jwt(ROLES[user % roleCount], makeClaims(user)),
  );
  const calls = generateCalls(workload);
  const cookies = [];
  while (workload.makeCookie && cookies.length < userCount)
    cookies.push(await workload.makeCookie(app, cookies.length));
  const encodeRequest = workload.makeCookie
    ? makeRequestEncoder(url, protocol, cookies, 'cookie')
    : makeRequestEncoder(url, protocol, authorizations);
  const minBytes = await verifyReplies(database, calls, encodeRequest, protocol);
  const expected = { marker: workload.marker, markerCount: workload.markersPerCall * batchSize, minBytes };
  const requests = calls.map(encodeRequest);
  const client = await database.connect();
  const queryNumber = async (...query) => Number((await client.query(...query)).rows[0].value);

  async function runLoad(seconds) {
    const lastNoteId = await queryNumber('SELECT coalesce(max(id), 0) AS value FROM api.notes');
    const result = await workload.runLoad({ requests, expected, connectionCount, seconds });
    await sleep(DRAIN_MS);
    const { writeCount = 0 } = result;
    const insertCount = await queryNumber('SELECT count(*) AS value FROM api.notes WHERE id > $1', [lastNoteId]);
    assert.ok(insertCount >= writeCount, `${url} acknowledged ${writeCount} writes but committed ${insertCount}`);
    return result;
  }

  await runLoad(workload.warmUpSeconds);
  const samples = [];
  return {
    async measure(duration) {
      const initialCpuSeconds = getCpuSeconds(pid);
      const { requestCount, seconds, p50, p99 } = await runLoad(duration);
      const callCount = requestCount * batchSize;
      const cpuMicros = ((getCpuSeconds(pid) - initialCpuSeconds) * 1e6) / callCount;
      samples.push({ rate: callCount / seconds, p50, p99, cpuMicros, peakMb: getResidentMb(pid).peak });
    },
    getSamples: () => samples,
  };
}

/**
 * Runs each measurement once in each round. The order is constant, so that each run follows a pause of equal length.
 * The first round is an extra one, for the caller to discard: subjects have waited for each other's set-up.
 * @param {import('./run.mjs').Bench} bench
 * @param {((seconds: number) => Promise<void>)[]} measurements
 */
export async function runRounds({ repeats, duration }, measurements) {
  for (let round = 0; round <= repeats; round += 1) {
    for (const measure of measurements) await measure(duration);
  }
}

/**
 * @param {object} cluster
 * @param {Workload} workload
 * @returns {Promise<number>} The port through which every subject connects to PostgreSQL.
 */
async function startDatabaseRoute(cluster, { delayMs, usePgBouncer }) {
  if (delayMs > 0) return startDelayRelay(cluster.port, delayMs);
  return usePgBouncer ? startPooler(cluster, POOL_SIZE, [PGBENCH_ROLE, ROLES[0]]) : cluster.port;
}

/**
 * @param {import('./run.mjs').Bench} bench
 * @param {ScenarioOptions} options
 * @returns {Promise<{samples: Record<string, Sample[]>}>} One sample for each subject and round.
 */
async function measureCalls(bench, options) {
  const { database } = bench;
  const workload = makeWorkload(bench, options);
  const port = await startDatabaseRoute(database.cluster, workload);
  const startPgspindle = async (startGateway, gatewayWorkload) => {
    const app = await startGateway({ ...(await gatewayWorkload.makeSettings?.()), DB_PORT: port });
    const url = app.getUrl(gatewayWorkload.protocol.path);
    return prepareGateway(database, { url, pid: app.gateway.pid, app }, gatewayWorkload);
  };

  /** @type {Map<string, Subject>} */
  const subjects = new Map();
  for (const [label, startGateway] of Object.entries(bench.variants)) {
    subjects.set(label, await startPgspindle(startGateway, workload));
  }
  if (options.baseline) {
    const baselineWorkload = makeWorkload(bench, scenarioOptions.get(options.baseline));
    subjects.set(`pgspindle on ${options.baseline}`, await startPgspindle(bench.startGateway, baselineWorkload));
  } else if (bench.peer && (workload.roleCount === 1 || bench.peer.supportsRoles)) {
    const { protocol, warmUpSeconds, ...server } = await bench.peer.getServer(port, workload);
    const peerWorkload = { ...workload, protocol, warmUpSeconds, batchSize: 1 };
    subjects.set('peer', await prepareGateway(database, server, peerWorkload));
  }
  subjects.set('pgbench', await startPgbench(database, port, workload));

  await runRounds(
    bench,
    [...subjects.values()].map((subject) => subject.measure),
  );
  const samples = {};
  for (const [label, subject] of subjects) samples[label] = (await subject.getSamples()).slice(1);
  return { samples };
}

/**
 * @param {ScenarioOptions} options
 * @returns {import('./run.mjs').Scenario} A scenario for the table of calls.
 */
export function makeCallScenario(options) {
  scenarioOptions.set(options.name, options);
  return { name: options.name, description: options.description, run: (bench) => measureCalls(bench, options) };
}
