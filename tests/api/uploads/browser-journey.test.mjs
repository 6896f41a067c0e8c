// A web application with no second server, in headless Chromium: sessions, uploads, file URLs and links together.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { getPassword, launchBrowser, makeTempDirectory, startApp, waitUntil } from '../../support/index.mjs';
import { LOGIN_FUNCTION_SQL } from '../../support/sessions.mjs';

const PAGE = `<!doctype html>
<meta charset="utf-8" />
<link rel="icon" href="data:," />
<output></output>
<form id="sign-in">
  <label>User <input name="username" /></label>
  <label>Password <input name="password" type="password" /></label>
  <button>Sign in</button>
</form>
<form method="post" action="/db/test/upload/api.add_photo" enctype="multipart/form-data">
  <label>Photo <input name="photo" type="file" /></label>
  <label>Thumbnail <input name="thumbnail" type="file" /></label>
  <label>Caption <input name="caption" /></label>
  <button>Upload</button>
</form>
<img src="/db/test/file/api.get_photo?id=1" alt="Latest photo" />
<button id="share">Share</button>
<button id="sign-out">Sign out everywhere</button>
<script type="module">
  const call = async (method, params) =>
    (await (await fetch('/db/test/jsonrpc', { method: 'POST', body: JSON.stringify({ method, params }) })).json()).result;
  async function showSession(response) {
    document.querySelector('output').value = response.ok ? 'User ' + (await response.json()).claims.sub : 'Signed out';
  }
  document.querySelector('#sign-in').onsubmit = async (event) => {
    event.preventDefault();
    showSession(await fetch('/db/test/session', { method: 'POST', body: new URLSearchParams(new FormData(event.target)) }));
  };
  document.querySelector('#share').onclick = async () => {
    const href = '/db/test/link/' + (await call('api.share_photo', { id: 1 }));
    document.body.append(Object.assign(document.createElement('a'), { href, textContent: 'Link' }));
  };
  document.querySelector('#sign-out').onclick = () => call('api.sign_out_everywhere');
  showSession(await fetch('/db/test/session'));
</script>`;

const staticDirectory = makeTempDirectory();
writeFileSync(join(staticDirectory, 'index.html'), PAGE);
const [browser, app] = await Promise.all([
  launchBrowser(),
  startApp({
    settings: { STATIC_FILES_PATH: staticDirectory, DB_LOGIN_FUNCTION: 'auth.sign_in' },
    sql: `${LOGIN_FUNCTION_SQL}
      CREATE TABLE api.photos (id int GENERATED ALWAYS AS IDENTITY, owner text DEFAULT pgarachne.claims() ->> 'sub',
                               caption text, photo pgarachne.upload, thumbnail pgarachne.upload);
      ALTER TABLE api.photos ENABLE ROW LEVEL SECURITY;
      CREATE POLICY own ON api.photos USING (owner = pgarachne.claims() ->> 'sub');
      GRANT ALL ON api.photos TO alice;
      CREATE FUNCTION api.add_photo(photo pgarachne.upload, caption text, thumbnail pgarachne.upload DEFAULT NULL)
        RETURNS int LANGUAGE sql
        AS 'INSERT INTO api.photos (caption, photo, thumbnail) VALUES (caption, photo, thumbnail) RETURNING id';
      CREATE FUNCTION api.get_photo(id int) RETURNS TABLE (path text, content bytea) LANGUAGE sql STABLE
        AS 'SELECT (photo).filename, (photo).content FROM api.photos p WHERE p.id = get_photo.id';
      CREATE FUNCTION api.share_photo(id int) RETURNS text LANGUAGE sql
        RETURN pgarachne.create_link('api.get_photo', jsonb_build_object('id', id), '1 hour');
      CREATE FUNCTION api.sign_out_everywhere() RETURNS int LANGUAGE sql RETURN pgarachne.revoke_own_sessions();`,
  }),
]);

const getStatusText = (page) => waitUntil(() => page.getByRole('status').textContent());
const getImageWidth = (page) => page.locator('img').evaluate((image) => image.naturalWidth);

/** Each page has its own cookies, like another device. */
async function openSignedInPage(username) {
  const page = await browser.newPage();
  await page.goto(app.url);
  assert.equal(await getStatusText(page), 'Signed out');
  await page.getByLabel('User').fill(username);
  await page.getByLabel('Password').fill(getPassword(username));
  await page.getByRole('button', { name: 'Sign in' }).click();
  await page.getByText(/^User \d/).waitFor();
  return page;
}

test('a user signs in, uploads a photo, sees it, shares it, and signs out everywhere', async () => {
  const laptop = await openSignedInPage('ada');
  await laptop.reload();
  assert.equal(await getStatusText(laptop), 'User 1');
  assert.equal(await laptop.evaluate('document.cookie'), '');

  const name = 'Kůň 写真.png';
  const buffer = await laptop.screenshot({ clip: { x: 0, y: 0, width: 120, height: 80 } });
  await laptop.getByLabel('Photo', { exact: true }).setInputFiles({ name, mimeType: 'image/png', buffer });
  await laptop.getByLabel('Caption').fill('Léto');
  await laptop.getByRole('button', { name: 'Upload' }).click();
  await laptop.getByText('"result":1').waitFor();
  assert.deepEqual(await app.sql('SELECT owner, caption, (photo).*, thumbnail FROM api.photos'), [
    { owner: '1', caption: 'Léto', filename: name, media_type: 'image/png', content: buffer, thumbnail: null },
  ]);
  await laptop.goto(app.url);
  assert.equal(await getImageWidth(laptop), 120);

  await getStatusText(laptop);
  await laptop.getByRole('button', { name: 'Share' }).click();
  const link = await laptop.getByRole('link').getAttribute('href');
  const visitor = await browser.newPage();
  await visitor.goto(app.url);
  assert.equal(await getImageWidth(visitor), 0);
  assert.deepEqual(await (await visitor.goto(app.url + link)).body(), buffer);
  assert.equal(await getImageWidth(visitor), 120);

  const phone = await openSignedInPage('ada');
  await laptop.getByRole('button', { name: 'Sign out everywhere' }).click();
  for (const page of [laptop, phone]) {
    await waitUntil(async () => {
      await page.reload();
      return (await getStatusText(page)) === 'Signed out';
    });
    // That load can have requested the image before the revocation took effect.
    await page.reload();
    assert.equal(await getImageWidth(page), 0);
  }
});
