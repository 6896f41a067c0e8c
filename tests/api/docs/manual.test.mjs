// Runs the README, the tutorial and the guide for an existing database.
// Each `sh` block is executed, and a `json` or `text` block after it is its complete expected output,
// where `…` matches any text.
import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { withPage } from '../../support/explorer.mjs';
import {
  BIN,
  PG_BIN,
  Process,
  findFreePort,
  launchBrowser,
  makeTempDirectory,
  startCluster,
} from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';

const browser = await launchBrowser();

const isDemoStep = ({ code }) => /\bmake run\b/.test(code);

function extractSteps({ blocks }) {
  return blocks.flatMap(({ language, code }, index) => {
    const next = blocks[index + 1];
    return language === 'sh' ? [{ code, output: /^(json|text)$/.test(next?.language) ? next.code : '' }] : [];
  });
}

function assertOutputMatches(actual, expected) {
  const parts = expected.trim().split('…');
  const pattern = parts.map(RegExp.escape).join('.*');
  assert.match(actual.trim(), new RegExp(`^${pattern}$`, 's'));
}

/** A user's environment: a home directory with a built clone, one shell for the demo and one for other commands. */
class UserEnvironment {
  constructor(port, { isInstalled = false, shellEnv } = {}) {
    const home = makeTempDirectory();
    mkdirSync(join(home, 'build/release'), { recursive: true });
    symlinkSync(BIN, join(home, 'build/release/pgspindle'));
    const path = [PG_BIN, ...(isInstalled ? [join(home, 'build/release')] : []), process.env.PATH].join(':');
    const env = { HOME: home, PATH: path, PG_BIN, METRICS_LISTEN_ADDR: '127.0.0.1:0' };
    Object.assign(this, { port, home, options: { cwd: home, env } });
    this.shell = new Process('bash', ['-e', '-o', 'pipefail'], { cwd: home, env: { ...env, ...shellEnv } });
  }

  rewritePort(text) {
    return text.replaceAll('localhost:8080', `localhost:${this.port}`);
  }

  /** The demo replaces the shell with exec, so commands after `make run` are not run. */
  async startDemo(code) {
    await this.demo?.stop('SIGINT');
    const command = code.replace('make run', `exec build/release/pgspindle dev --port ${this.port}`);
    this.demo = new Process('bash', ['-c', command], this.options);
    await this.demo.waitFor(/Ctrl-C stops it/);
  }

  async startGateway(code) {
    const env = { ...this.options.env, HTTP_PORT: this.port };
    this.gateway = new Process('bash', ['-c', `exec ${code}`], { cwd: this.home, env });
    await this.gateway.waitFor(/Listening/);
  }

  /** Resolves with stdout. A failing command exits the shell, which fails the test. */
  async runScript(code) {
    const start = this.shell.stdout.length;
    writeFileSync(join(this.home, 'step.sh'), this.rewritePort(code));
    this.shell.child.stdin.write(". ./step.sh </dev/null; printf '\\0'\n");
    await this.shell.waitUntil(() => this.shell.stdout.includes('\0', start));
    return this.shell.stdout.slice(start, -1);
  }

  async runStep(step) {
    if (isDemoStep(step)) return this.startDemo(step.code);
    if (step.code.startsWith('pgspindle serve')) return this.startGateway(step.code);
    assertOutputMatches(await this.runScript(step.code), step.output);
  }

  visitUrl(url, callback) {
    return withPage(browser, this.rewritePort(url), callback, {});
  }
}

const makePsqlCommand = (sql) => `psql -q -v ON_ERROR_STOP=1 <<'SQL'\n${sql}\nSQL`;
const findExplorerLink = (page) => page.links.find((link) => link.includes('/explorer/'));

async function signInToExplorer(page) {
  await page.getByLabel('User', { exact: true }).fill('demo_user');
  await page.locator('input[type=password]').fill('user_password');
  await page.getByRole('button', { name: 'Connect' }).click();
  await page.getByRole('button', { name: 'Sign out' }).waitFor();
}

test("the README's instructions work", async (t) => {
  const readme = readPage('README.md');
  const [call, start, ...others] = extractSteps(readme);
  assert.deepEqual(others, []);
  const environment = new UserEnvironment(await findFreePort());
  await environment.runStep(start);

  await t.test('its curl command gets the documented response from the demo', () => environment.runStep(call));

  await t.test('its Explorer link matches the one that dev prints, and the demo login works there', async () => {
    assert.ok(
      environment.demo.stdout.includes(environment.rewritePort(findExplorerLink(readme))),
      environment.demo.stdout,
    );
    await environment.visitUrl(findExplorerLink(readme), signInToExplorer);
  });

  await t.test('its SQL example returns the same response', async () => {
    const { code } = readme.blocks.find(({ language }) => language === 'sql');
    await environment.runScript(
      `. ~/.local/share/pgspindle/dev/env.sh\n${makePsqlCommand(`DROP FUNCTION api.hello_world;\n${code}`)}`,
    );
    await environment.runStep(call);
  });
  await environment.demo.stop();
});

test("the tutorial's instructions work", async (t) => {
  const tutorial = readPage('docs/tutorial.md');
  const environment = new UserEnvironment(await findFreePort());

  await t.test('each command prints the documented output', async () => {
    for (const step of extractSteps(tutorial)) await environment.runStep(step);
    // psql continues after a failed statement and exits with 0.
    assert.doesNotMatch(environment.shell.stderr, /ERROR|WARNING/);
  });

  await t.test('the Explorer renders a form for the new function', () =>
    environment.visitUrl(findExplorerLink(tutorial), async (page) => {
      await signInToExplorer(page);
      await page.getByRole('link', { name: 'add_note' }).click();
      await page.getByLabel('body', { exact: true }).fill('From the Explorer');
      await page.getByRole('button', { name: 'Send' }).click();
      await page.getByRole('region', { name: 'Response' }).getByText('From the Explorer').waitFor();
    }),
  );

  await t.test('the Live switch shows a row that psql writes', () =>
    environment.visitUrl(findExplorerLink(tutorial), async (page) => {
      const response = page.getByRole('region', { name: 'Response' });
      await signInToExplorer(page);
      await page.getByRole('link', { name: 'list_notes' }).click();
      await page.getByLabel('Live').click();
      await response.getByText('Written in psql').waitFor();
      const { code } = tutorial.blocks.find((block) => block.code.includes('Written in psql'));
      await environment.runScript(code.replace('Written in psql', 'Written while live'));
      await response.getByText('Written while live').waitFor();
    }),
  );

  await t.test("its web page saves a note, and lists only that user's notes", () =>
    environment.visitUrl('http://localhost:8080/', async (page) => {
      await page.getByLabel('Token').fill((await environment.runScript('echo $TOKEN')).trim());
      await page.getByLabel('Note').fill('From the page');
      await page.getByRole('button', { name: 'Save' }).click();
      assert.equal(await page.locator('pre:not(:empty)').innerText(), 'Write to Charles\nFrom the page');
    }),
  );
});

test('the instructions for an existing database work for an owner who is not a superuser', async () => {
  const guide = readPage('docs/how-to/existing-database.md');
  const cluster = await startCluster({ tls: true });
  await cluster.sql("CREATE ROLE shop_owner LOGIN CREATEROLE PASSWORD 'shop_owner_password'");
  await cluster.sql('CREATE DATABASE shop OWNER shop_owner');
  const shellEnv = cluster.env('shop', 'shop_owner');
  const environment = new UserEnvironment(await findFreePort(), { isInstalled: true, shellEnv });
  await environment.runScript(makePsqlCommand(guide.blocks.find(({ language }) => language === 'sql').code));
  for (const step of extractSteps(guide)) await environment.runStep(step);
  assert.doesNotMatch(environment.shell.stderr, /ERROR|WARNING/);
});
