// Runs the SQL of docs/how-to/tenants.md, followed by that of the guides that use its role.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { probeEventStream } from '../../support/events.mjs';
import { startApp } from '../../support/index.mjs';
import { readPage } from '../../support/markdown.mjs';

const readSql = (name) =>
  readPage(`docs/how-to/${name}.md`)
    .blocks.flatMap(({ language, code }) => (language === 'sql' ? code : []))
    .join('\n');

const app = await startApp({ roles: [], useCallerGroup: false, sql: readSql('tenants') });
const [acme, globex] = ['acme', 'globex'].map((tenant) => ({ auth: app.jwt('app_member', { tenant_id: tenant }) }));
const callMethod = async (caller, name, params) => (await app.rpc(`api.${name}`, params, caller)).result;

test('a tenant reads and deletes only its own notes', async () => {
  const firstNote = await callMethod(acme, 'add_note', { body: 'First' });
  const secondNote = await callMethod(acme, 'add_note', { body: 'Second' });
  assert.deepEqual(await callMethod(acme, 'list_notes', { after_id: firstNote.id }), [secondNote]);
  assert.deepEqual(await callMethod(globex, 'list_notes'), []);
  assert.deepEqual(await callMethod({ auth: app.jwt('app_member') }, 'list_notes'), []);

  assert.equal(await callMethod(globex, 'delete_note', { id: firstNote.id }), null);
  assert.equal(await callMethod(acme, 'delete_note', { id: firstNote.id }), firstNote.id);
  assert.deepEqual(await callMethod(acme, 'list_notes'), [secondNote]);
});

test('a tenant has a quota, and only its own channel', async () => {
  assert.match((await app.rpc('api.list_notes', {}, acme)).headers['ratelimit-policy'], /q=1000;w=3600/);
  assert.equal((await probeEventStream(app, 'notes_acme', acme)).status, 200);
  assert.equal((await probeEventStream(app, 'notes_acme', globex)).status, 403);
});

test('the guides for uploads and live queries apply to the same database', async () => {
  await app.sql(readSql('uploads') + readSql('live-queries'));
  assert.deepEqual(await callMethod({ auth: app.jwt('app_member', { tenant_id: 7 }) }, 'list_tasks'), []);
});
