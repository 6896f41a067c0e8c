-- Tables that announce their changes to live queries. The triggers are the whole configuration, so it follows a
-- rename, a dump and a DROP.
--
-- They are row triggers, because only those are cloned to partitions and fire under logical replication. Their WHEN
-- clause collects the changes in a transaction-local setting, and queues the trigger only for a new one. That needs no
-- dynamic SQL, and a statement writes one change record whatever its row count.
--
-- A change is `[table OID, key hash]`, or `[table OID]` for any key. The hash is that of the column's type, so values
-- that compare equal have one hash, like 1.0 and 1.00.

-- Returns whether the transaction has a new change to announce.
CREATE OR REPLACE FUNCTION pgarachne.record_change(table_name regclass, key_hashes bigint[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  -- About 250 keys. After that, each table is announced as a whole.
  max_length constant integer := 7000;
  table_change constant text := '[' || table_name::oid || ']';
  -- The changes without a key are repeated in a short setting, which is faster to search for each row.
  changed_tables constant text := coalesce(current_setting('pgarachne.changed_tables', true), '');
  previous text;
  changes text;
  key_change text;
  key_hash bigint;
BEGIN
  IF strpos(changed_tables, table_change) > 0 THEN
    RETURN false;
  END IF;
  previous := coalesce(current_setting('pgarachne.recorded_changes', true), '');
  changes := previous;
  IF key_hashes IS NULL OR octet_length(changes) > max_length THEN
    PERFORM set_config('pgarachne.changed_tables', changed_tables || table_change, true);
    changes := changes || table_change;
  ELSE
    FOREACH key_hash IN ARRAY key_hashes LOOP
      key_change := '[' || table_name::oid || ',' || key_hash || ']';
      IF strpos(changes, key_change) = 0 THEN
        changes := changes || key_change;
      END IF;
    END LOOP;
  END IF;
  RETURN changes <> previous AND set_config('pgarachne.recorded_changes', changes, true) IS NOT NULL;
END $$;

-- Writes the recorded changes that have not been announced yet.
CREATE OR REPLACE FUNCTION pgarachne.announce_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  announced_length constant integer := coalesce(nullif(current_setting('pgarachne.announced_length', true), ''), '0');
  changes text;
BEGIN
  -- A write by DB_PRE_REQUEST during a live query's run would otherwise cause the next run.
  IF current_setting('pgarachne.is_live_run', true) = 'on' THEN
    RETURN NULL;
  END IF;
  IF TG_OP = 'TRUNCATE' THEN
    PERFORM pgarachne.record_change(TG_RELID, NULL);
  END IF;
  changes := current_setting('pgarachne.recorded_changes', true);
  -- Any role can write that setting, and every gateway reads the record into memory.
  IF octet_length(changes) > 65536 OR changes !~ '^[][0-9,-]*$' THEN
    RAISE invalid_parameter_value USING
      MESSAGE = 'pgarachne.recorded_changes must be a list of changes of at most 65536 bytes';
  END IF;
  IF length(changes) > announced_length THEN
    INSERT INTO pgarachne.event_outbox (channel, payload)
    VALUES ('', '[' || replace(substr(changes, announced_length + 1), '][', '],[') || ']');
    changes := set_config('pgarachne.announced_length', length(changes)::text, true);
  END IF;
  RETURN NULL;
END $$;

-- The trigger's argument is the claim's name, and its dependency is the key column.
CREATE OR REPLACE FUNCTION pgarachne.list_tracked_tables()
RETURNS TABLE (table_name regclass, key_column name, key_claim text)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT t.tgrelid::regclass,
    (SELECT a.attname FROM pg_depend d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
     WHERE (d.classid, d.objid, d.refclassid) = ('pg_trigger'::regclass, t.oid, 'pg_class'::regclass) LIMIT 1),
    nullif(convert_from(rtrim(t.tgargs, '\x00'::bytea), getdatabaseencoding()), '')
  FROM pg_trigger t
  WHERE t.tgname = 'pgarachne_track_insert' AND t.tgparentid = 0 AND t.tgenabled <> 'D';
END;
COMMENT ON FUNCTION pgarachne.list_tracked_tables() IS 'The tables that announce their changes to live queries.';

CREATE OR REPLACE FUNCTION pgarachne.untrack_table(table_name regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  trigger_name name;
BEGIN
  FOR trigger_name IN
    SELECT tgname FROM pg_trigger WHERE tgrelid = table_name AND tgfoid = 'pgarachne.announce_changes'::regproc
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', trigger_name, table_name);
  END LOOP;
  RETURN trigger_name IS NOT NULL;
END $$;
COMMENT ON FUNCTION pgarachne.untrack_table(regclass) IS
  'Undoes pgarachne.track_table. False when the table was not tracked.';

-- The type of a column without its domains, and its COLLATE clause. `type_name` is NULL if converting a claim to the
-- type could run code of the table's owner, such as the constraint of a domain inside a composite type.
CREATE OR REPLACE FUNCTION pgarachne.describe_key_column(
  table_name regclass, key_column name, OUT type_name text, OUT collate_clause text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  key_type pg_type;
  type_oid oid;
BEGIN
  SELECT atttypid, CASE WHEN attcollation <> 0 THEN ' COLLATE ' || attcollation::regcollation ELSE '' END
  INTO type_oid, collate_clause FROM pg_attribute WHERE attrelid = table_name AND attname = key_column AND attnum > 0;
  IF NOT FOUND THEN
    RAISE undefined_column USING MESSAGE = format('column "%s" of table %s does not exist', key_column, table_name);
  END IF;
  WHILE type_oid <> 0 LOOP
    SELECT * INTO key_type FROM pg_type WHERE oid = type_oid;
    type_oid := key_type.typbasetype;
  END LOOP;
  IF key_type.oid < 16384 OR key_type.typtype IN ('b', 'e') AND key_type.typcategory <> 'A' THEN
    type_name := format_type(key_type.oid, -1);
  END IF;
END $$;

-- SQL for the hash of a key. A type without a hash function, such as money, is hashed as text.
CREATE OR REPLACE FUNCTION pgarachne.make_key_hash_sql(expression text, type_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  EXECUTE format('SELECT hash_array_extended(ARRAY[NULL::%s], 0)', type_name);
  RETURN format('hash_array_extended(ARRAY[%s], 0)', expression);
EXCEPTION WHEN undefined_function THEN
  RETURN format('hashtextextended((%s)::text, 0)', expression);
END $$;

CREATE OR REPLACE FUNCTION pgarachne.track_table(
  table_name regclass, key_column name DEFAULT NULL, key_claim text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relation pg_class;
  type_name text;
  event record;
BEGIN
  SELECT * INTO relation FROM pg_class WHERE oid = table_name;
  IF NOT FOUND OR relation.relkind NOT IN ('r', 'p') OR relation.relpersistence = 't'
    OR relation.relnamespace = 'pgarachne'::regnamespace THEN
    RAISE wrong_object_type USING MESSAGE = format('%s is not a permanent table of the application', table_name),
      HINT = 'For a view, track the tables that it reads.';
  ELSIF relation.relispartition THEN
    RAISE wrong_object_type USING MESSAGE = format('%s is a partition', table_name),
      HINT = format('Track %s, which covers all of its partitions.', pg_partition_root(table_name));
  ELSIF key_claim = '' OR key_claim IS NOT NULL AND key_column IS NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'key_claim must not be empty, and requires key_column';
  END IF;
  IF key_column IS NOT NULL THEN
    type_name := (pgarachne.describe_key_column(table_name, key_column)).type_name;
    IF type_name IS NULL THEN
      RAISE feature_not_supported USING
        MESSAGE = format('key_column "%s" has type %s, and a user-defined composite, array or range type cannot be a key',
          key_column, (SELECT atttypid::regtype FROM pg_attribute WHERE attrelid = table_name AND attname = key_column)),
        DETAIL = 'Converting a claim to such a type can run domain constraints with the privileges of each subscriber.',
        HINT = 'Use a generated column with a scalar type as key_column.';
    END IF;
  END IF;

  PERFORM pgarachne.untrack_table(table_name);
  FOR event IN
    SELECT * FROM (VALUES ('insert', '{NEW}'::text[]), ('update', '{OLD,NEW}'), ('delete', '{OLD}'), ('truncate', NULL))
      AS events (name, row_names)
  LOOP
    EXECUTE format(
      'CREATE TRIGGER pgarachne_track_%1$s AFTER %1$s ON %2$s %3$s EXECUTE FUNCTION pgarachne.announce_changes(%4$s)',
      event.name, table_name,
      CASE WHEN event.row_names IS NOT NULL THEN format(
        'FOR EACH ROW WHEN (pgarachne.record_change(%L, %s))', table_name,
        coalesce((SELECT 'ARRAY[' || string_agg(
                    pgarachne.make_key_hash_sql(row_name || '.' || quote_ident(key_column), type_name), ', ') || ']'
                  FROM unnest(event.row_names) AS row_name WHERE key_column IS NOT NULL), 'NULL')) END,
      quote_literal(coalesce(key_claim, key_column)));
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER pgarachne_track_%s', table_name, event.name);
  END LOOP;
END $$;
COMMENT ON FUNCTION pgarachne.track_table(regclass, name, text) IS
  'Makes the table announce its changes to live queries. With key_column, a row wakes only the callers whose claim '
  'has its value, and those without the claim.';

-- Changes with the set of tracked tables, and with what fires no trigger on them: attaching, detaching, dropping or
-- truncating a partition.
CREATE OR REPLACE FUNCTION pgarachne.get_tracking_fingerprint() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  RETURN (
    SELECT coalesce(sum(hash_record_extended(
      (t.oid, t.xmin, (SELECT relfilenode FROM pg_class WHERE oid = t.tgrelid AND relispartition)), 0))::text, 'none')
    FROM pg_trigger t WHERE t.tgname = 'pgarachne_track_insert');
END $$;

REVOKE ALL ON FUNCTION pgarachne.track_table(regclass, name, text), pgarachne.untrack_table(regclass) FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgarachne.track_table(regclass, name, text), pgarachne.untrack_table(regclass)
TO pgarachne_admin;
-- Every writer runs record_change, and whoever adds a partition needs announce_changes. A false announcement only
-- causes a rerun.
GRANT EXECUTE ON FUNCTION
  pgarachne.record_change(regclass, bigint[]),
  pgarachne.announce_changes(),
  pgarachne.list_tracked_tables(),
  pgarachne.describe_key_column(regclass, name),
  pgarachne.make_key_hash_sql(text, text),
  pgarachne.get_tracking_fingerprint()
TO PUBLIC;
