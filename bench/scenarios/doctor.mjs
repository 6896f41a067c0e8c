import assert from 'node:assert/strict';
import { runPgspindle } from '../../tests/support/index.mjs';
import { SERVICE_ROLE } from '../../tests/support/postgres.mjs';
import { getMedian } from '../measure.mjs';

const ROLE_COUNT = 500;
const FUNCTION_COUNT = 5000;

/** Each function is documented, and granted to two roles. */
const SETUP_SQL = `
  CREATE SCHEMA inspected;
  GRANT USAGE ON SCHEMA inspected TO PUBLIC;
  DO $do$ BEGIN
    FOR n IN 0..${ROLE_COUNT - 1} LOOP
      EXECUTE format('CREATE ROLE inspected_%s ROLE ${SERVICE_ROLE}', n);
    END LOOP;
    FOR n IN 1..${FUNCTION_COUNT} LOOP
      EXECUTE format($$CREATE FUNCTION inspected.f%1$s(params jsonb) RETURNS jsonb LANGUAGE sql STABLE RETURN params;
        GRANT EXECUTE ON FUNCTION inspected.f%1$s TO inspected_%2$s, inspected_%3$s;
        COMMENT ON FUNCTION inspected.f%1$s IS 'Returns its params. --- INPUT --- {"required": ["id"]}'$$,
        n, n % ${ROLE_COUNT}, n % ${ROLE_COUNT - 1});
    END LOOP;
  END $do$`;

const CLEANUP_SQL = `
  DROP SCHEMA inspected CASCADE;
  DO $$ BEGIN FOR n IN 0..${ROLE_COUNT - 1} LOOP EXECUTE format('DROP ROLE inspected_%s', n); END LOOP; END $$`;

export default [
  {
    name: 'doctor',
    description: 'pgspindle doctor with 5,000 documented functions and 500 roles',
    /** @param {import('../run.mjs').Bench} bench */
    async run({ database, repeats }) {
      const times = [];
      await database.sql(SETUP_SQL);
      try {
        for (let round = 0; round < repeats; round += 1) {
          const startTime = performance.now();
          const { stdout, stderr } = await runPgspindle(['doctor'], { env: database.cluster.env(database.database) });
          times.push(performance.now() - startTime);
          assert.equal(new Set(stdout.match(/inspected\.f\d+/g)).size, FUNCTION_COUNT, stderr);
        }
      } finally {
        await database.sql(CLEANUP_SQL);
      }
      return { figures: { 'doctor, ms': getMedian(times) } };
    },
  },
];
