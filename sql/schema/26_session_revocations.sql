-- The log of revoked sessions, which lets a gateway keep its cache valid without reading the sessions in it.
-- 26_sessions.sql has the triggers that write it.
--
-- An entry starts without a revision, and gets one after its transaction has committed. So a reader that has seen
-- revision R finds every later commit among the entries with a greater revision or none, and writers share no lock.

DO $$
BEGIN
  IF to_regclass('pgarachne.session_revocations') IS NULL THEN
    CREATE TABLE pgarachne.session_revocations (
      id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
      session_ids uuid[],
      revision bigint
    );
    CREATE INDEX session_revocations_revision_idx ON pgarachne.session_revocations (revision);
  END IF;
END
$$;
COMMENT ON TABLE pgarachne.session_revocations IS 'Recently deleted or altered sessions, which gateways must read again.';
COMMENT ON COLUMN pgarachne.session_revocations.session_ids IS 'NULL stands for all sessions.';

CREATE TABLE IF NOT EXISTS pgarachne.session_revocation_state (
  is_singleton boolean PRIMARY KEY DEFAULT true CHECK (is_singleton),
  last_revision bigint NOT NULL DEFAULT 0,
  pruned_revision bigint NOT NULL DEFAULT 0
);
COMMENT ON TABLE pgarachne.session_revocation_state IS
  'The greatest assigned revision, and the greatest deleted one, of pgarachne.session_revocations.';
INSERT INTO pgarachne.session_revocation_state SELECT WHERE NOT EXISTS (TABLE pgarachne.session_revocation_state);
REVOKE ALL ON pgarachne.session_revocations, pgarachne.session_revocation_state FROM PUBLIC, pgarachne_admin;

CREATE OR REPLACE FUNCTION pgarachne.log_session_revocation() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  max_id_count constant integer := 1000;
  ids uuid[];
BEGIN
  IF TG_OP = 'UPDATE' THEN
    ids := ARRAY[OLD.id];
  ELSE
    -- A gateway that could not renew a session, on a standby or because its row was locked, still caches it for a minute.
    ids := ARRAY(SELECT id FROM deleted_sessions WHERE expires_at > now() - interval '1 minute' LIMIT max_id_count + 1);
  END IF;
  IF ids <> '{}' THEN
    INSERT INTO pgarachne.session_revocations (session_ids) VALUES (CASE WHEN cardinality(ids) <= max_id_count THEN ids END);
  END IF;
  RETURN NULL;
END
$$;

-- Gives the committed entries a revision, and deletes those that have had one for ten minutes. It never waits for a lock.
CREATE OR REPLACE FUNCTION pgarachne.sequence_session_revocations() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
  retention_microseconds constant bigint := 600e6;
  max_entry_count constant integer := 10000;
  new_revision bigint;
BEGIN
  IF NOT EXISTS (SELECT FROM pgarachne.session_revocations WHERE revision IS NULL) THEN
    RETURN;
  END IF;
  -- A revision is a time, so one that a crash has lost is not assigned again.
  SELECT greatest(last_revision + 1, extract(epoch FROM clock_timestamp()) * 1e6) INTO new_revision
  FROM pgarachne.session_revocation_state FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  UPDATE pgarachne.session_revocations SET revision = new_revision
  WHERE id = ANY (ARRAY(SELECT id FROM pgarachne.session_revocations WHERE revision IS NULL LIMIT max_entry_count));
  WITH pruned AS (
    DELETE FROM pgarachne.session_revocations WHERE id = ANY (ARRAY(
      SELECT id FROM pgarachne.session_revocations WHERE revision < new_revision - retention_microseconds
      LIMIT max_entry_count))
    RETURNING revision)
  UPDATE pgarachne.session_revocation_state
  SET last_revision = new_revision, pruned_revision = greatest(pruned_revision, (SELECT max(revision) FROM pruned))
  WHERE is_singleton;
END
$$;

-- Changes when sessions can have ended without an entry: by a restart, failover, restore or TRUNCATE, or while a trigger
-- was disabled. NULL while a trigger is disabled. The callers set search_path.
CREATE OR REPLACE FUNCTION pgarachne.get_session_log_epoch() RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT concat_ws(',', extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery(),
      (SELECT oid FROM pg_database WHERE datname = current_database()), string_agg(xmin::text, ',' ORDER BY oid),
      ARRAY(SELECT relfilenode FROM pg_class
            WHERE oid IN ('pgarachne.sessions'::regclass, 'pgarachne.session_revocations'::regclass) ORDER BY oid))
    FROM pg_trigger
    WHERE tgrelid = 'pgarachne.sessions'::regclass AND tgname IN ('log_deletion', 'log_update') AND tgenabled = 'A'
    HAVING count(*) = 2);
END
$$;

-- Returns the sessions that have been revoked since the call that returned `known_cursor`; an id can be repeated.
-- `session_ids` is NULL if the log cannot list them, and the caller must then read each session again.
CREATE OR REPLACE FUNCTION pgarachne.poll_session_revocations(known_cursor text, OUT next_cursor text, OUT session_ids uuid[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  max_id_count constant integer := 4096;
  known_revision constant bigint := nullif(split_part(known_cursor, ' ', 1), '');
  known_epoch constant text := split_part(known_cursor, ' ', 2);
BEGIN
  IF NOT current_setting('transaction_read_only')::boolean THEN
    -- A call can wait for this function, so its commit waits for neither the disk nor a synchronous standby.
    PERFORM set_config('synchronous_commit', 'off', true);
    PERFORM pgarachne.sequence_session_revocations();
  END IF;
  -- One statement, so that the cursor and the entries come from the same snapshot.
  SELECT concat(last_revision, ' ', epoch),
    CASE WHEN epoch = known_epoch AND known_revision BETWEEN pruned_revision AND last_revision THEN ARRAY(
      SELECT unnest(coalesce(entry.session_ids, '{NULL}')) FROM pgarachne.session_revocations AS entry
      WHERE entry.revision IS NULL OR entry.revision > known_revision LIMIT max_id_count + 1) END
  INTO next_cursor, session_ids
  FROM pgarachne.session_revocation_state, pgarachne.get_session_log_epoch() AS epoch;
  IF cardinality(session_ids) > max_id_count OR array_position(session_ids, NULL) IS NOT NULL THEN
    session_ids := NULL;
  END IF;
END
$$;

REVOKE ALL ON FUNCTION pgarachne.log_session_revocation, pgarachne.sequence_session_revocations,
  pgarachne.get_session_log_epoch, pgarachne.poll_session_revocations FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgarachne.poll_session_revocations TO pgarachne;
