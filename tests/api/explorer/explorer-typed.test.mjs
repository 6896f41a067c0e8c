import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withExplorer } from '../../support/explorer.mjs';
import { launchBrowser, startApp } from '../../support/index.mjs';

const [app, browser] = await Promise.all([
  startApp({
    sql: `
      CREATE TYPE api.status AS ENUM ('open', 'paid');
      CREATE TYPE api.address AS (city text, floor smallint);
      CREATE FUNCTION api.describe(
        id bigint, price numeric, ratio float8, code text, status api.status, is_urgent boolean, ids bigint[],
        address api.address, note text DEFAULT 'none'
      ) RETURNS text LANGUAGE sql STABLE
      RETURN format('%s %s %s %L %L %L %s %L %L', id, price, ratio, code, status, is_urgent, ids, address, note);
      CREATE FUNCTION api.schedule(day date, starts timestamptz, ends timestamp, alarm time, tags text[], places api.address[])
      RETURNS text LANGUAGE sql STABLE
      RETURN concat_ws(' | ', day, starts AT TIME ZONE 'UTC', ends, alarm, tags, places);
      CREATE FUNCTION api.get_answer() RETURNS int LANGUAGE sql STABLE RETURN 6 * 7;
      CREATE FUNCTION api.echo(jsonb) RETURNS jsonb LANGUAGE sql STABLE RETURN $1;
      COMMENT ON FUNCTION api.echo IS $$--- INPUT ---
{"$ref": "#/$defs/node", "$defs": {"code": {"type": "string"}, "node": {"type": "object", "properties": {
  "code": {"$ref": "#/$defs/code"}, "zip": {"anyOf": [{"type": "string"}, {"type": "null"}]},
  "count": {"allOf": [{"type": "integer"}]}, "size": {"oneOf": [{"const": "1"}, {"const": "2"}]},
  "child": {"$ref": "#/$defs/node"}}}}}$$`,
  }),
  launchBrowser(),
]);

test("a typed function's form sends each argument with its JSON type, every digit, or null", () =>
  withExplorer(browser, app, async (ui, page) => {
    await ui.signIn();
    await ui.open('api.describe');
    await ui.getField('id').fill('one');
    assert.match(await ui.getField('id').evaluate((input) => input.validationMessage), /Enter a number/);

    await ui.getField('id').fill('9223372036854775807');
    await ui.getField('price').fill('0.10000000000000000001');
    await ui.getField('ratio').fill('NaN');
    await ui.getField('code').fill('42');
    await ui.getField('status').selectOption('paid');
    await ui.getField('is_urgent').selectOption('false');
    await ui.fillArray('ids', ['9007199254740993']);
    await ui.getField('city').fill('Brno');
    await ui.getField('floor').fill('3');
    await ui.send();
    const numbers = '9223372036854775807 0.10000000000000000001 NaN';
    await ui.waitForText(ui.getCard('Response'), `${numbers} '42' 'paid' 'f' {9007199254740993} '(Brno,3)' 'none'`);

    await ui.clickButton('Typed client', 'tab');
    await ui.waitForText(ui.getCard('Code'), /"id": 9223372036854775807n,\s+"price": "0.10000000000000000001",/);

    for (const name of ['status', 'is_urgent']) await ui.getField(name).selectOption('(null)');
    for (const name of ['code', 'address', 'note']) await page.getByLabel(`Send null for ${name}`).check();
    await page.getByLabel('Send null for code').uncheck();
    await ui.send();
    await ui.waitForText(ui.getCard('Response'), `${numbers} '42' NULL NULL {9007199254740993} NULL NULL`);
  }));

test('a function without arguments has a statement instead of a params editor, and can be called', () =>
  withExplorer(browser, app, async (ui) => {
    await ui.signIn();
    await ui.open('api.get_answer');
    assert.match(await ui.getCard('Params').innerText(), /This function takes no arguments\./);
    assert.equal(await ui.getField('Params as JSON').count(), 0);
    assert.deepEqual(JSON.parse(await ui.send()).params, {});
    await ui.waitForText(ui.getCard('Response'), 'HTTP 200');
  }));

test('dates, times and arrays have their own controls, which keep their values across tabs', () =>
  withExplorer(
    browser,
    app,
    async (ui, page) => {
      await ui.signIn();
      await ui.open('api.schedule');
      const inputs = {
        day: ['date', '2027-03-04'],
        starts: ['datetime-local', '2027-07-01T10:30'],
        ends: ['datetime-local', '2027-07-01T11:00'],
        alarm: ['time', '09:15'],
      };
      for (const [name, [, text]] of Object.entries(inputs)) await ui.getField(name).fill(text);
      await ui.fillArray('tags', ['1', 'removed', 'a,b']);
      await ui.clickButton('Remove tags[1]');
      await ui.clickButton('Add to places');
      await ui.getField('city').fill('Brno');
      for (const tab of ['JSON', 'Form']) await ui.clickButton(tab, 'tab');
      for (const [name, expected] of Object.entries(inputs))
        assert.deepEqual(await ui.getField(name).evaluate(({ type, value }) => [type, value]), expected);
      await ui.send();
      const times = '2027-07-01 13:00:00 | 2027-07-01 11:00:00 | 09:15:00';
      await ui.waitForText(ui.getCard('Response'), `2027-03-04 | ${times} | {1,"a,b"} | {"(Brno,)"}`);

      await ui.typeParams('{"day": "infinity"}');
      await ui.clickButton('Form', 'tab');
      assert.equal(await ui.getField('day').inputValue(), 'infinity');
      await page.getByLabel('Send an empty array for tags').check();
      assert.deepEqual(JSON.parse(await ui.send()).params, { day: 'infinity', tags: [] });
    },
    { timezoneId: 'America/St_Johns' },
  ));

test('a field behind $ref, anyOf, allOf or oneOf has its JSON type, and a recursive one is edited as JSON', () =>
  withExplorer(browser, app, async (ui) => {
    await ui.signIn();
    await ui.open('api.echo');
    for (const name of ['code', 'zip', 'count']) await ui.getField(name).fill('42');
    await ui.getField('size').selectOption('2');
    await ui.getField('child').fill('{"code": "x"}');
    const expected = { code: '42', zip: '42', count: 42, size: '2', child: { code: 'x' } };
    assert.deepEqual(JSON.parse(await ui.send()).params, expected);
  }));
