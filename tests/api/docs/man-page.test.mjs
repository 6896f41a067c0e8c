// Compares the packages' man page and example settings file with the binary's help.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { ROOT, runPgspindle } from '../../support/index.mjs';

const readPackagingFile = (name) => readFileSync(join(ROOT, 'packaging', name), 'utf8');
const getHelp = async (...command) => (await runPgspindle([...command, '--help'], { check: true })).stdout;
const help = await getHelp();

test('the man page has each command, with exactly its options', async () => {
  const actual = {};
  for (const [, command, synopsis] of readPackagingFile('pgspindle.1.in').matchAll(/^\.TP\n\\fB(.+?)\\fR(.*)/gm)) {
    actual[command] = new Set(synopsis.replaceAll('\\-', '-').match(/--[\w-]+/g));
  }
  const expected = {};
  for (const command of /^Commands:\n(.+?)\n\n/ms.exec(help)[1].match(/(?<=^ {2})\w+( \w+)?/gm)) {
    expected[command] = new Set((await getHelp(...command.split(' '))).match(/(?<=^ {2})--(?!help)[\w-]+/gm));
  }
  assert.deepEqual(actual, expected);
});

test('the example settings file shows only existing settings, with their defaults', () => {
  const settings = [...readPackagingFile('pgspindle.env.example').matchAll(/^#(?!PG)(\w+)=(.*)/gm)];
  assert.ok(settings.length > 0);
  for (const [, name, value] of settings) assert.match(help, new RegExp(`^ {2}${name} +${RegExp.escape(value)} `, 'm'));
});
