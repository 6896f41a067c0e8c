// Runs the code of docs/how-to/uploads.md.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { makeTempDirectory, runCommand, runPgspindle, startApp } from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';
import { createClientProject } from '../../support/typescript.mjs';

const { blocks } = readPage('docs/how-to/uploads.md');
const getCode = (language) => blocks.flatMap((block) => (block.language === language ? block.code : [])).join('\n');
const app = await startApp({
  database: 'my_database',
  roles: ['app_member'],
  useCallerGroup: false,
  sql: getCode('sql'),
});
const token = app.jwt('app_member').replace('Bearer ', '');
const content = randomBytes(5000);
const getPhoto = async (id) =>
  Object.values(
    (await app.sql('SELECT caption, filename, media_type, content FROM app.photos WHERE id = $1', [id]))[0],
  );

test('both curl commands store the photo', async () => {
  const directory = makeTempDirectory();
  writeFileSync(join(directory, 'cat.png'), content);
  const script = getCode('sh').replaceAll('http://localhost:8080', app.url);
  const { stdout } = await runCommand('bash', ['-ec', script], { cwd: directory, env: { TOKEN: token }, check: true });
  assert.equal(stdout, '{"jsonrpc":"2.0","result":1,"id":null}{"jsonrpc":"2.0","result":2,"id":null}');
  assert.deepEqual(await getPhoto(1), ['Tom', 'cat.png', 'image/png', content]);
  assert.deepEqual(await getPhoto(2), ['Tom', null, 'image/png', content]);
});

test('the file URL serves the stored photo with its media type', async () => {
  const { bytes, headers } = await app.request('file/api.get_photo?id=2', { auth: app.jwt('app_member') });
  assert.deepEqual([bytes, headers['content-type']], [content, 'image/png']);
});

test('the TypeScript example compiles, and stores the photo', async () => {
  const generated = await runPgspindle(['client', '--url', app.base], { env: { PGSPINDLE_TOKEN: token }, check: true });
  const project = createClientProject(generated.stdout, { 'example.ts': getCode('ts') });
  const compiled = await project.compile('typescript-7');
  assert.equal(compiled.code, 0, compiled.output);
  const { Client } = await project.importModule('api.js');
  const { addPhoto } = await project.importModule('example.js');
  const id = await addPhoto(
    new Client({ url: app.base, token }),
    new File([content], 'a.jpg', { type: 'image/jpeg' }),
    'k',
  );
  assert.deepEqual(await getPhoto(id), ['Tom', 'a.jpg', 'image/jpeg', content]);
});
