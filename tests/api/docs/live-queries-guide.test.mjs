// Runs the code of docs/how-to/live-queries.md, and tests the generated client's live queries on its schema.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Process, runPgspindle, startApp, startRelay, waitUntil } from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';
import { createClientProject } from '../../support/typescript.mjs';

const { blocks } = readPage('docs/how-to/live-queries.md');
const getCode = (language) => blocks.flatMap((block) => (block.language === language ? block.code : [])).join('\n');

const app = await startApp({
  roles: ['app_member'],
  useCallerGroup: false,
  settings: { LIVE_REFRESH_INTERVAL: '0' },
  sql: `${getCode('sql')}
    CREATE FUNCTION api.get_title(id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN
      IF NOT EXISTS (SELECT FROM app.tasks t WHERE t.id = $1) THEN RAISE 'No such task' USING ERRCODE = 'PT404'; END IF;
      RETURN title FROM app.tasks t WHERE t.id = $1;
    END $$;
    CREATE FUNCTION api.write() RETURNS int LANGUAGE sql RETURN 1;
    GRANT EXECUTE ON FUNCTION api.get_title, api.write TO app_member;`,
});
const token = app.jwt('app_member', { tenant_id: 7 }).replace('Bearer ', '');
const generated = await runPgspindle(['client', '--url', app.base], { env: { PGSPINDLE_TOKEN: token }, check: true });
const project = createClientProject(generated.stdout, {
  'tasks.ts': getCode('ts'),
  'types.ts': `import type { Client } from './api.ts';
    export async function checkTypes(client: Client) {
      // @ts-expect-error: it is not read-only.
      client.live('api.write');
      // @ts-expect-error: it is not read-only.
      client.liveBatch([{ method: 'api.write' }]);
      // @ts-expect-error: id is required.
      client.live('api.get_title');
      for await (const [tasks] of client.liveBatch([{ method: 'api.list_tasks' }])) {
        if (tasks.ok) tasks.result[0]?.id satisfies bigint | undefined;
      }
    }`,
});
const { Client } = await project.importModule('api.ts');
const addTask = (tenantId, title) => app.sql('INSERT INTO app.tasks VALUES (DEFAULT, $1, $2)', [tenantId, title]);

test('the curl command prints the documented replies', async () => {
  const command = getCode('sh').replace('http://localhost:8080/db/my_database', app.base);
  const curl = new Process('bash', ['-c', `exec ${command}`], { env: { PATH: process.env.PATH, TOKEN: token } });
  await curl.waitFor(/data: /);
  await addTask(7, 'Call Ada');
  await waitUntil(() => curl.stdout.includes(getCode('text')));
  await curl.stop();
});

test('the client code compiles, and only read-only methods can be live', async () => {
  const { code, output } = await project.compile('typescript-7', '--noEmit', '--allowImportingTsExtensions');
  assert.equal(code, 0, output);
});

test("the client shows its tenant's tasks, and catches up after a lost connection without repeating a result", async () => {
  const { watchTasks } = await project.importModule('tasks.ts');
  const relay = await startRelay(app.port);
  const client = new Client({ url: `http://127.0.0.1:${relay.port}${app.path}`, token });
  const controller = new AbortController();
  const shownTitles = [];
  const watching = watchTasks(client, (titles) => shownTitles.push(titles), controller.signal);
  await waitUntil(() => shownTitles.length === 1);

  const runCount = await app.gateway.getMetric('live_runs_total');
  relay.disconnect();
  await waitUntil(async () => (await app.gateway.getMetric('live_runs_total')) > runCount);
  await addTask(8, 'Of another tenant');
  relay.disconnect();
  await addTask(7, 'Write to Charles');
  await waitUntil(() => shownTitles.length > 1);
  controller.abort();
  await watching;
  assert.deepEqual(shownTitles, [['Call Ada'], ['Write to Charles', 'Call Ada']]);
  await waitUntil(async () => (await app.gateway.getMetric('live_subscriptions')) === 0);
});

test('a failing call throws from live, and is an outcome that can recover in liveBatch', async () => {
  const client = new Client({ url: app.base, token });
  await assert.rejects(Array.fromAsync(client.live('api.get_title', { id: 4n })), { message: 'No such task' });

  const query = client.liveBatch([{ method: 'api.get_title', params: { id: 4n } }, { method: 'api.list_tasks' }]);
  for await (const [title, tasks] of query) {
    if (!title.ok && tasks.result.length === 2) await addTask(7, 'Fourth');
    if (title.result === 'Fourth' && tasks.result[0].id === 4n) query.close();
  }
  await waitUntil(async () => (await app.gateway.getMetric('live_subscriptions')) === 0);
});
