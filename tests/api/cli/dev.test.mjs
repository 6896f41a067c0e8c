import assert from 'node:assert/strict';
import {
  chmodSync,
  copyFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import {
  DEMO_AUTH,
  assertStartupFails,
  runInShell,
  startDev,
  workingDirectory,
  writeFile,
} from '../../support/dev.mjs';
import { recordEventStream } from '../../support/events.mjs';
import {
  BIN,
  openRequest,
  PG_BIN,
  makeBasicAuth,
  makeBearerAuth,
  waitUntil,
  sendRequest,
  callRpc,
  runCommand,
  makeTempDirectory,
} from '../../support/index.mjs';
import { makeLiveBatch } from '../../support/live.mjs';

const NOBODY_UID = 65534;
const dataDirectory = join(workingDirectory, "Bob's data");

const getPostgresPid = () =>
  Number(readFileSync(join(dataDirectory, 'postgres/postmaster.pid'), 'utf8').split('\n')[0]);
const isPostgresStopped = () => !existsSync(join(dataDirectory, 'postgres/postmaster.pid'));

test('dev initializes a data directory, and reuses it on the second run', async (t) => {
  const conflictingEnv = {
    DB_HOST: '127.0.0.2',
    PGHOSTADDR: '127.0.0.2',
    PGPASSWORD: 'other',
    PGOPTIONS: '-c nonsense=1',
  };
  const env = { ...conflictingEnv, PUBLIC_URL: 'https://App.example/api' };
  const first = await startDev(['--data', dataDirectory], { env, detached: true });

  await t.test("the printed curl command works regardless of the user's PG* variables", async () => {
    const { stdout } = await runCommand('sh', ['-c', /curl .*/.exec(first.stdout)[0]], { check: true });
    assert.deepEqual(JSON.parse(stdout).result, { message: 'Hello, Ada!' });
    const [explorer] = /\/explorer\/\?database=my_database$/m.exec(first.stdout);
    assert.equal((await sendRequest(first.url + explorer)).status, 200);
  });

  await t.test(
    'psql and doctor work with the printed environment, and doctor has no findings for the demo',
    async () => {
      const listening = await runInShell(first, `${PG_BIN}/psql -Atc 'SHOW listen_addresses'`);
      assert.equal(listening.output, '127.0.0.1\n');
      const doctor = await runInShell(first, '"$0" doctor');
      assert.equal(doctor.code, 0, doctor.output);
      assert.match(doctor.stdout, /api\.hello_world.*\n\nNo findings/s);
      assert.doesNotMatch(doctor.stdout, /Not checked/);
    },
  );

  await t.test("a live query of the demo's tasks follows a write, and reads no untracked table", async () => {
    const request = { auth: DEMO_AUTH, body: makeLiveBatch(['api.list_tasks']) };
    const stream = await recordEventStream(await openRequest(`${first.base}/live`, request));
    await stream.waitUntil(() => stream.events.length === 1);
    await first.rpc('api.add_task', { title: 'Live' });
    await stream.waitUntil(() => stream.events.at(-1).result.at(-1).title === 'Live');
    stream.close();
    assert.equal(await first.query('TABLE pgarachne.untracked_reads'), '');
  });

  await t.test('each call is printed', async () => {
    await first.rpc('api.hello_world', {});
    await first.waitFor(/"msg":"Call".*"method":"api\.hello_world".*"status":200/);
  });

  await t.test('passwords are checked, and only the owner can read the secrets', async () => {
    assert.equal((await first.rpc('api.hello_world', {}, makeBasicAuth('postgres', 'postgres'))).status, 401);
    assert.match((await runInShell(first, `PGPASSFILE=none ${PG_BIN}/psql -w`)).stderr, /no password supplied/);
    for (const name of ['.', 'pgspindle-dev.state', 'pgpass', 'env.sh']) {
      assert.equal(statSync(join(dataDirectory, name)).mode & 0o077, 0, name);
    }
  });

  await t.test('a request with an unknown Host header is rejected, which prevents DNS rebinding', async () => {
    const callWithHost = (host) =>
      callRpc(`${first.base}/jsonrpc`, 'api.hello_world', {}, { auth: DEMO_AUTH, headers: { host } });
    for (const host of [
      'LocalHost',
      'localhost:3000',
      '127.0.0.2:80',
      '[::1]:8080',
      'app.example',
      'app.example:8443',
    ]) {
      assert.equal((await callWithHost(host)).status, 200, host);
    }
    for (const host of [
      'other.example:8080',
      'localhost.other.example',
      '127.0.0.1.other.example',
      'app.example.net',
    ]) {
      const { status, error } = await callWithHost(host);
      assert.equal(status, 403, host);
      assert.match(error.message, /Host localhost .* set PUBLIC_URL/);
    }
  });

  await t.test("the response for the root path gives the Explorer's path", async () => {
    assert.match((await sendRequest(`${first.url}/`)).json.error.message, /Explorer is at \/api\/explorer\//);
  });

  await t.test('a second dev process cannot use a locked data directory', async () => {
    await assertStartupFails(
      ['--data', dataDirectory],
      new RegExp(`is in use .* process ${first.pid}; choose another with --data`),
    );
  });

  const { token } = (await sendRequest(`${first.base}/token`, { method: 'POST', auth: DEMO_AUTH })).json;
  const task = (await first.rpc('api.add_task', { title: 'Survive' })).result;

  await t.test('SIGINT stops the gateway and PostgreSQL', async () => {
    process.kill(-first.pid, 'SIGINT');
    assert.equal((await first.wait()).code, 0);
    assert.ok(isPostgresStopped());
  });

  const second = await startDev(['--data', dataDirectory]);
  await t.test('data and tokens persist across a restart', async () => {
    assert.deepEqual((await second.rpc('api.list_tasks', {}, makeBearerAuth(token))).result.at(-1), task);
  });

  await t.test('PostgreSQL stops when dev receives SIGKILL', async () => {
    await second.stop('SIGKILL');
    await waitUntil(isPostgresStopped);
  });
});

test('dev exits when PostgreSQL stops', async () => {
  const dev = await startDev(['--data', dataDirectory]);
  process.kill(getPostgresPid(), 'SIGINT');
  const { code, stderr } = await dev.wait();
  assert.equal(code, 1);
  assert.match(stderr, /PostgreSQL has stopped; see .*postgres\.log/);
});

test('startup fails if STATIC_FILES_PATH contains the data directory', () =>
  assertStartupFails(['--data', dataDirectory], /STATIC_FILES_PATH .* would publish .*Bob's data/, {
    env: { STATIC_FILES_PATH: '.' },
  }));

test('--no-demo persistently omits the demo login, and rejects a data directory that has the demo', async () => {
  const noDemoDirectory = join(workingDirectory, 'own');
  const file = writeFile('own.sql', 'CREATE OR REPLACE FUNCTION api.ungranted(jsonb) RETURNS int RETURN 1;');
  for (const flags of [['--no-demo'], []]) {
    const dev = await startDev(['--data', noDemoDirectory, ...flags, file]);
    assert.match(dev.stdout, /API +http:.*\/db\/my_database\n/);
    assert.doesNotMatch(dev.stdout, /demo_user/);
    assert.equal((await dev.rpc('api.ungranted')).status, 401);
    const doctor = await runInShell(dev, '"$0" doctor');
    assert.equal(doctor.code, 0, doctor.output);
    assert.doesNotMatch(doctor.stdout, /demo/);
    await dev.stop();
  }
  await assertStartupFails(['--data', dataDirectory, '--no-demo'], /already contains the demo, .* --data/);
});

test('a non-root user can run dev with a settings file while the metrics port is in use', async () => {
  const other = await startDev(['--data', dataDirectory]);
  const user = process.getuid() === 0 ? { uid: NOBODY_UID, gid: NOBODY_UID } : {};
  const directory = makeTempDirectory();
  chmodSync(directory, 0o777);
  const command = join(directory, 'pgspindle');
  copyFileSync(BIN, command);
  cpSync(join(dirname(BIN), 'runtime'), join(directory, 'runtime'), { recursive: true });
  writeFileSync(join(directory, 'app.env'), 'ANON_ROLE=demo_member\n');
  const env = { HOME: directory, METRICS_LISTEN_ADDR: other.url.replace('http://', '') };

  const dev = await startDev(['--config', 'app.env'], { ...user, command, env, cwd: directory });
  assert.equal((await dev.rpc('api.hello_world', {}, null)).status, 200);
  assert.ok(existsSync(join(directory, '.local/share/pgspindle/dev/postgres')));
  await dev.waitFor(/Running without metrics/);
  assert.equal((await dev.stop()).code, 0);
  await other.stop();
});

test('an unusable data directory is reported and not modified', async () => {
  const makeDataArgs = (files) => {
    const directory = makeTempDirectory();
    for (const [name, content] of Object.entries(files)) {
      mkdirSync(dirname(join(directory, name)), { recursive: true });
      writeFileSync(join(directory, name), content);
    }
    return ['--data', directory];
  };
  const nonEmptyDirectoryArgs = makeDataArgs({ 'notes.txt': '' });
  await assertStartupFails(nonEmptyDirectoryArgs, /contains other files/);
  assert.deepEqual(readdirSync(nonEmptyDirectoryArgs[1]), ['notes.txt']);

  const state = `FORMAT=1\nADMIN_PASSWORD=a\nSERVICE_PASSWORD=b\nJWT_SECRET=${'c'.repeat(64)}\n`;
  await assertStartupFails(
    makeDataArgs({ 'pgspindle-dev.state': state, 'postgres/PG_VERSION': '99\n' }),
    /needs PostgreSQL 99/,
  );
  await assertStartupFails(
    makeDataArgs({ 'pgspindle-dev.state': 'FORMAT=2\n' }),
    /format 2, which needs a newer pgspindle/,
  );
  await assertStartupFails(makeDataArgs({ 'pgspindle-dev.state': '' }), /corrupt/);
  await assertStartupFails(makeDataArgs({}), /found no PostgreSQL .* apt install/, {
    env: { PG_BIN: workingDirectory },
  });
});
