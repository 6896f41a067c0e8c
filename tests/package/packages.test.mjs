// Tests that each distribution of pgspindle serves the README's first call, outside this checkout.
// Requires root and a Debian mirror.
import assert from 'node:assert/strict';
import { chmodSync, copyFileSync, existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import {
  BIN,
  Process,
  ROOT,
  findFreePort,
  sendRequest,
  runCommand,
  startCluster,
  startGateway,
  makeTempDirectory,
} from '../support/index.mjs';
import { readPage } from '../support/markdown.mjs';

const COMMAND_TIMEOUT_MS = 30 * 60_000;
const DEV_ENV = { METRICS_LISTEN_ADDR: '127.0.0.1:0' };
const PACKAGE_DIRECTORY = join(ROOT, 'build/packages');
const findPackage = (suffix) =>
  join(
    PACKAGE_DIRECTORY,
    readdirSync(PACKAGE_DIRECTORY).find((name) => name.endsWith(suffix)),
  );
const runChecked = (command, args, options) =>
  runCommand(command, args, { check: true, timeout: COMMAND_TIMEOUT_MS, ...options });

async function bootstrapDebian() {
  assert.equal(process.getuid(), 0, 'debootstrap and chroot need root: run `sudo make package-test`');
  const directory = join(makeTempDirectory(), 'base');
  const [, release] = /^VERSION_CODENAME=(\w+)/m.exec(readFileSync('/etc/os-release', 'utf8'));
  await runChecked('debootstrap', ['--variant=minbase', release, directory]);
  return directory;
}

let baseRoot;

async function createRoot() {
  baseRoot ??= await bootstrapDebian();
  const root = join(makeTempDirectory(), 'root');
  await runChecked('cp', ['-a', baseRoot, root]);
  // Prevents installed packages from starting services on the host's ports.
  writeFileSync(join(root, 'usr/sbin/policy-rc.d'), '#!/bin/sh\nexit 101\n', { mode: 0o755 });
  return root;
}

/** Returns `unshare` arguments that run `command` in `root`, with /proc mounted in a private namespace. */
const makeUnshareArgs = (root, ...command) => ['--mount-proc', `--root=${root}`, ...command];

const makeSetprivArgs = (user, group) => ['setpriv', `--reuid=${user}`, `--regid=${group}`, '--clear-groups'];

async function runScriptInRoot(root, script) {
  const env = { DEBIAN_FRONTEND: 'noninteractive' };
  return (await runChecked('unshare', makeUnshareArgs(root, 'sh', '-ec', script), { env })).stdout;
}

/** Runs the README's first curl command, and compares the output with the block after it. */
async function assertFirstCallWorks(port) {
  const { blocks } = readPage('README.md');
  const [call, expectedOutput] = blocks.slice(blocks.findIndex(({ code }) => code.startsWith('curl ')));
  assert.match(call.code, /^curl .*localhost:8080/);
  const { stdout } = await runChecked('sh', ['-c', call.code.replace('localhost:8080', `localhost:${port}`)], {
    cwd: makeTempDirectory(),
  });
  assert.equal(stdout.trim(), expectedOutput.code.trim());
}

/** Installs PostgreSQL in `root`, and runs that root's `pgspindle dev` as an unprivileged user. */
async function assertDevServesFirstCall(root) {
  await runScriptInRoot(root, 'apt-get update -qq; apt-get install -y -qq --no-install-recommends postgresql');
  const port = await findFreePort();
  const command = [...makeSetprivArgs('nobody', 'nogroup'), 'pgspindle', 'dev', '--data=/tmp/data', `--port=${port}`];
  const dev = new Process('unshare', makeUnshareArgs(root, ...command), { env: DEV_ENV });
  await dev.waitFor(/curl /);
  await assertFirstCallWorks(port);
  assert.equal((await dev.stop()).code, 0);
}

function assertDocumentationIsInstalled(prefix) {
  for (const path of ['CHANGELOG.md', 'docs/tutorial.md', 'copyright', 'bundled/gcc-runtime', 'bundled/protozero']) {
    assert.ok(existsSync(join(prefix, 'share/doc/pgspindle', path)), `${path} is missing`);
  }
}

const makeServiceUrl = ({ host, port, gatewaySettings }, database) =>
  `postgresql://pgarachne:${gatewaySettings.PGPASSWORD}@${host}:${port}/${database}?sslmode=disable`;

test('the tarball runs `serve` on a system without its libraries, and then `dev`, from any directory', async () => {
  const root = await createRoot();
  assert.doesNotMatch(
    (await runChecked('unshare', makeUnshareArgs(root, 'ldconfig', '-p'))).stdout,
    /libpq|libcurl|libboost/,
  );
  mkdirSync(join(root, 'any directory'));
  await runChecked('tar', ['-xf', findPackage('.tar.gz'), '--strip-components=1', '-C', join(root, 'any directory')]);
  await runChecked('unshare', makeUnshareArgs(root, 'ln', '-s', '/any directory/bin/pgspindle', '/usr/local/bin/'));

  const cluster = await startCluster();
  await cluster.createDatabase('my_database');
  await runChecked('unshare', makeUnshareArgs(root, 'pgspindle', 'install'), { env: cluster.env('my_database') });
  await cluster.sql(readFileSync(join(ROOT, 'sql/demo.sql'), 'utf8'), [], { database: 'my_database' });
  await cluster.sql(`ALTER ROLE pgarachne PASSWORD '${cluster.gatewaySettings.PGPASSWORD}'`);

  const args = makeUnshareArgs(root, 'pgspindle', 'serve');
  const gateway = await startGateway(
    { DATABASE_URL: makeServiceUrl(cluster, 'my_database') },
    { command: 'unshare', args },
  );
  await assertFirstCallWorks(gateway.port);
  await gateway.stop();

  assertDocumentationIsInstalled(join(root, 'any directory'));
  await assertDevServesFirstCall(root);
});

test("libraries are not loaded from the working directory or the tarball's parent directory", async () => {
  const directory = makeTempDirectory();
  await runChecked('tar', ['-xf', findPackage('.tar.gz'), '-C', directory]);
  const [unpacked] = readdirSync(directory);
  for (const name of ['libc.so.6', 'libdl.so.2', 'libm.so.6', 'libz.so.1']) writeFileSync(join(directory, name), '');
  for (const program of [join(directory, unpacked, 'bin/pgspindle'), BIN]) {
    assert.match((await runChecked(program, ['--version'], { cwd: directory })).stdout, /^pgspindle \d/);
  }
});

test('the .deb can be installed, run, upgraded and purged', async (t) => {
  const root = await createRoot();
  const runInRoot = (script) => runScriptInRoot(root, script);
  const settingsPath = '/etc/pgspindle/pgspindle.env';
  copyFileSync(findPackage('.deb'), join(root, 'pgspindle.deb'));

  await t.test('installs its library dependencies, a man page and the manual', async () => {
    await runInRoot('apt-get update -qq; apt-get install -y -qq --no-install-recommends /pgspindle.deb');
    assert.match(await runInRoot('pgspindle --version'), /^pgspindle \d/);
    assert.match(await runInRoot('zcat -f /usr/share/man/man1/pgspindle.1*'), /^\.TH PGSPINDLE 1 .*"pgspindle \d/);
    assertDocumentationIsInstalled(join(root, 'usr'));
  });

  await t.test('has a unit that passes systemd-analyze verify and security', async () => {
    const options = [`--root=${root}`, 'pgspindle.service'];
    assert.equal(
      (await runChecked('systemd-analyze', ['verify', '--man=no', '--recursive-errors=no', ...options])).output,
      '',
    );
    await runChecked('systemd-analyze', ['security', '--offline=true', '--threshold=20', ...options]);
  });

  await t.test(
    "runs the unit's command as the unit's user, with settings that only that user and root can read",
    async () => {
      assert.equal(await runInRoot(`stat -c '%a %U:%G' ${settingsPath}`), '640 root:pgspindle\n');
      await runInRoot(`echo API_PREFIX=mine >>${settingsPath}`);
      const unit = readFileSync(join(root, 'usr/lib/systemd/system/pgspindle.service'), 'utf8');
      const getUnitValue = (key) => new RegExp(`^${key}=(.*)`, 'm').exec(unit)[1];
      const asUser = makeSetprivArgs(getUnitValue('User'), getUnitValue('User'));
      const args = makeUnshareArgs(root, ...asUser, ...getUnitValue('ExecStart').split(' '));
      const cluster = await startCluster();
      await cluster.install('postgres');
      await runInRoot(`echo 'DATABASE_URL=${makeServiceUrl(cluster, 'postgres')}' >>${settingsPath}`);
      const gateway = await startGateway({}, { command: 'unshare', args });
      assert.equal((await sendRequest(`${gateway.url}/ready`)).status, 200);
      assert.equal((await sendRequest(`${gateway.url}/mine/postgres/jsonrpc`, { body: {} })).status, 401);
      await gateway.stop();
    },
  );

  await t.test("serves the README's first call from `pgspindle dev`", () => assertDevServesFirstCall(root));

  await t.test('keeps edited settings through an upgrade, and removes them on a purge', async () => {
    assert.match(await runInRoot(`dpkg -i /pgspindle.deb; cat ${settingsPath}`), /API_PREFIX=mine/);
    await runInRoot('dpkg --purge pgspindle');
    assert.equal(existsSync(join(root, 'etc/pgspindle')), false);
  });
});

test("a clone serves the README's first call after `make run`", async () => {
  const directory = makeTempDirectory();
  // PostgreSQL runs as another user, which needs access to the data directory.
  chmodSync(directory, 0o755);
  await runChecked('git', ['clone', '-q', `file://${ROOT}`, 'clone'], { cwd: directory });
  // The compiler cache is in the real home directory, and its keys include the locale.
  const options = {
    cwd: join(directory, 'clone'),
    env: { ...DEV_ENV, HOME: process.env.HOME, LANG: process.env.LANG },
  };
  await runChecked('make', ['build'], options);
  const port = await findFreePort();
  const make = new Process('make', ['run', `ARGS=--data ${directory}/data --port ${port}`], options);
  await make.waitFor(/curl /);
  await assertFirstCallWorks(port);
  await make.stop();
});
