import assert from 'node:assert/strict';
import { test } from 'node:test';
import { sleep, startDatabase, startRelay, waitUntil } from '../../support/index.mjs';
import { startPooler } from '../../support/scale-out.mjs';

const database = await startDatabase({
  sql: `
    CREATE FUNCTION get_claim(name text) RETURNS text LANGUAGE sql STABLE RETURN pgarachne.claims() ->> name;
    CREATE FUNCTION get_tenant() RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN get_claim('tenant'); END $$;
    CREATE TABLE notes (tenant text DEFAULT get_tenant(), author text);
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (tenant = get_tenant());
    GRANT ALL ON notes TO PUBLIC;
    CREATE FUNCTION api.add_note(p jsonb) RETURNS void LANGUAGE plpgsql
      AS $$ BEGIN INSERT INTO notes (author) VALUES (p #>> '{}'); END $$;
    CREATE FUNCTION api.list_tenants(jsonb) RETURNS text LANGUAGE plpgsql STABLE
      AS $$ BEGIN RETURN (SELECT string_agg(DISTINCT tenant, ',') FROM notes); END $$;

    CREATE ROLE staff;
    CREATE SCHEMA private;
    GRANT USAGE ON SCHEMA private TO staff;
    CREATE FUNCTION private.get_secret() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN 'secret'; END $$;
    CREATE FUNCTION api.read_secret(jsonb) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN private.get_secret(); END';
    CREATE FUNCTION api.echo(p jsonb) RETURNS jsonb LANGUAGE sql STABLE RETURN p;`,
});
const poolerPort = await startPooler(database.cluster, 1);

/** One connection, so that all callers share its cached plans. */
async function startTestGateway(t, settings) {
  const app = await database.withSettings({ DB_MAX_OPEN_CONNS: 1, ...settings });
  t.after(() => app.stop());
  return app;
}

async function assertTenantsAreIsolated(app) {
  await database.sql('DELETE FROM notes');
  // PostgreSQL caches a generic plan from the sixth execution.
  for (let i = 0; i < 16; i++) {
    const tenant = i % 2 ? 'north' : 'south';
    const auth = app.jwt('alice', { tenant });
    assert.equal((await app.rpc('api.add_note', tenant, { auth })).status, 200);
    assert.equal((await app.rpc('api.list_tenants', {}, { auth })).result, tenant);
  }
  assert.deepEqual(await database.sql('SELECT * FROM notes WHERE tenant <> author'), []);
}

for (const [name, settings] of [
  ['directly', {}],
  ['behind PgBouncer', { DB_PORT: poolerPort }],
]) {
  test(`each tenant gets its own rows while an IMMUTABLE helper reads the claims, ${name}`, async (t) => {
    const app = await startTestGateway(t, settings);
    const getWarnings = () => app.gateway.logs.filter(({ functions }) => functions === 'public.get_tenant()');
    await assertTenantsAreIsolated(app);
    await database.sql('ALTER FUNCTION get_tenant IMMUTABLE');
    t.after(() => database.sql('ALTER FUNCTION get_tenant STABLE'));
    await sleep(1000);
    await assertTenantsAreIsolated(app);
    await assertTenantsAreIsolated(await startTestGateway(t, settings));
    assert.equal(getWarnings().length, 1);
  });

  test(`a membership that is granted, used and revoked at once leaves no usable plan, ${name}`, async (t) => {
    const app = await startTestGateway(t, settings);
    const client = await database.connect();
    for (let round = 0; round < 3; round++) {
      assert.equal((await app.rpc('api.read_secret')).status, 403);
      await client.query('GRANT staff TO alice');
      assert.equal((await app.rpc('api.read_secret')).result, 'secret');
      await client.query('REVOKE staff FROM alice');
      await sleep(1000);
    }
    assert.equal((await app.rpc('api.read_secret')).status, 403);
  });
}

test('enabling row-level security on a table that an IMMUTABLE function reads stops plan sharing', async (t) => {
  await database.sql(`
    CREATE TABLE discounts AS SELECT 50 AS percent;
    GRANT SELECT ON discounts TO PUBLIC;
    CREATE POLICY members ON discounts TO alice USING (true);
    CREATE FUNCTION get_discount() RETURNS int LANGUAGE sql IMMUTABLE RETURN (SELECT percent FROM discounts);
    CREATE FUNCTION api.get_discount(jsonb) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN get_discount(); END'`);
  t.after(() => database.sql('DROP TABLE discounts CASCADE'));
  const app = await startTestGateway(t);
  const getDiscount = async (role) => (await app.rpc('api.get_discount', {}, { auth: app.jwt(role) })).result;
  assert.deepEqual([await getDiscount('alice'), await getDiscount('bob')], [50, 50]);
  await database.sql('ALTER TABLE discounts ENABLE ROW LEVEL SECURITY');
  await sleep(1000);
  assert.deepEqual([await getDiscount('alice'), await getDiscount('bob')], [50, null]);
});

test('the catalog is polled between calls, and not when the gateway is idle', async (t) => {
  const relay = await startRelay(database.cluster.port);
  const app = await startTestGateway(t, { DB_PORT: relay.port });
  let pollCount = 0;
  relay.onClientData = (chunk) => (pollCount += chunk.includes('describe_catalog') ? 1 : 0);
  await app.rpc('api.echo');
  await waitUntil(() => pollCount > 0);
  await waitUntil(async () => {
    const { bytesToServer } = relay.counts;
    await sleep(1500);
    return relay.counts.bytesToServer === bytesToServer;
  });

  // Without polling, the next call itself finds the change.
  await database.sql(`COMMENT ON FUNCTION api.echo IS E'--- INPUT ---\\n{"required": ["name"]}'`);
  assert.equal((await app.rpc('api.echo')).status, 400);
});

test('a call once a second does not scan the catalog itself', async (t) => {
  // Behind a pooler no statement is named, so the relay sees the text of each.
  const relay = await startRelay(poolerPort);
  const app = await startTestGateway(t, { DB_PORT: relay.port });
  let sentText = '';
  relay.onClientData = (chunk) => (sentText += chunk.toString('latin1'));
  await app.rpc('api.list_tenants');
  await waitUntil(async () => {
    await sleep(1000);
    sentText = '';
    assert.equal((await app.rpc('api.list_tenants')).status, 200);
    assert.match(sentText, /list_tenants/);
    return !/get_catalog_fingerprint|describe_call/.test(sentText);
  });
});

test("another build's install gives 503 on open connections, until this build's schema is back", async (t) => {
  const app = await startTestGateway(t);
  assert.equal((await app.rpc('api.list_tenants')).status, 200);
  await database.sql("CREATE OR REPLACE FUNCTION pgarachne.schema_digest() RETURNS text LANGUAGE sql RETURN 'other'");
  await sleep(1000);
  const { status, error } = await app.rpc('api.list_tenants');
  assert.deepEqual([status, /pgspindle install/.test(error.message)], [503, true]);
  await database.cluster.install(database.database);
  assert.equal((await app.rpc('api.list_tenants')).status, 200);
});
