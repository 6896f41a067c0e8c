-- Which functions can be methods: `f(jsonb)` in any schema, and typed functions in an exposed schema.

-- An exposure is a constraint of this empty table whose expression names the schema. PostgreSQL then follows a rename,
-- dumps it by name and drops it with the schema. A stored name would outlive its schema, a stored OID would not
-- survive a restore, and pg_upgrade rejects a regnamespace column.
CREATE TABLE IF NOT EXISTS pgarachne.schema_exposures ();
COMMENT ON TABLE pgarachne.schema_exposures IS
  'Has one constraint for each exposed schema, and no rows. See pgarachne.expose_schema.';
REVOKE ALL ON pgarachne.schema_exposures FROM PUBLIC;

CREATE OR REPLACE FUNCTION pgarachne.list_schema_exposures() RETURNS TABLE (schema_oid oid, constraint_name name)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT d.refobjid, c.conname
  FROM pg_constraint c JOIN pg_depend d ON (d.classid, d.objid) = ('pg_constraint'::regclass, c.oid)
  WHERE c.conrelid = 'pgarachne.schema_exposures'::regclass AND d.refclassid = 'pg_namespace'::regclass;
END;

CREATE OR REPLACE FUNCTION pgarachne.list_exposed_schemas() RETURNS SETOF name
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT nspname FROM pg_namespace WHERE oid IN (SELECT schema_oid FROM pgarachne.list_schema_exposures()) ORDER BY 1;
END;
COMMENT ON FUNCTION pgarachne.list_exposed_schemas() IS 'The schemas whose typed functions are methods.';

CREATE OR REPLACE FUNCTION pgarachne.expose_schema(schema_name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname::text = schema_name) THEN
    RAISE invalid_schema_name USING MESSAGE = format('schema "%s" does not exist', schema_name);
  END IF;
  IF starts_with(schema_name, 'pg_') OR schema_name IN ('information_schema', 'pgarachne') THEN
    RAISE invalid_parameter_value USING MESSAGE = format('system schema "%s" cannot be exposed', schema_name);
  END IF;
  LOCK pgarachne.schema_exposures;
  IF schema_name NOT IN (SELECT pgarachne.list_exposed_schemas()) THEN
    -- pg_dump writes a NOT VALID constraint as a statement of its own, which can fail without losing the table.
    EXECUTE format('ALTER TABLE pgarachne.schema_exposures ADD CHECK (%L::regnamespace IS NOT NULL) NOT VALID',
                   quote_ident(schema_name));
  END IF;
END $$;
COMMENT ON FUNCTION pgarachne.expose_schema(text) IS
  'Makes each plain function of the schema a method for the roles that hold EXECUTE on it by name.';

CREATE OR REPLACE FUNCTION pgarachne.unexpose_schema(schema_name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  exposure name;
BEGIN
  LOCK pgarachne.schema_exposures;
  FOR exposure IN
    SELECT constraint_name FROM pgarachne.list_schema_exposures() JOIN pg_namespace n ON n.oid = schema_oid
    WHERE n.nspname::text = schema_name
  LOOP
    EXECUTE format('ALTER TABLE pgarachne.schema_exposures DROP CONSTRAINT %I', exposure);
  END LOOP;
  RETURN exposure IS NOT NULL;
END $$;
COMMENT ON FUNCTION pgarachne.unexpose_schema(text) IS
  'Undoes pgarachne.expose_schema. False when the schema was not exposed.';

-- The cast keeps the planner from the index on classid, whose range has several rows for every function.
CREATE OR REPLACE FUNCTION pgarachne.list_extension_functions() RETURNS TABLE (function_oid oid, row_xmin xid)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT objid, xmin FROM pg_depend
  WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND classid::bigint = 'pg_proc'::regclass::bigint;
END;

-- One row. `exclusion_reason` is NULL if the routine can be a method, and otherwise completes "NAME is not a method: ".
-- It returns a set so that the planner inlines it, and evaluates the constant subqueries once for a whole listing.
CREATE OR REPLACE FUNCTION pgarachne.classify_function(p pg_proc)
RETURNS TABLE (is_typed boolean, is_exposed boolean, exclusion_reason text)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT is_typed, is_exposed, CASE
    WHEN p.prokind = 'p' THEN 'it is a procedure'
    WHEN p.prokind <> 'f' THEN 'it is an aggregate or window function'
    WHEN NOT is_typed THEN NULL
    WHEN p.prorettype IN ('trigger'::regtype, 'event_trigger'::regtype) THEN 'it is a trigger function'
    WHEN p.proargtypes::oid[] && pseudo_types
      OR p.prorettype = ANY (pseudo_types) AND p.prorettype NOT IN ('void'::regtype, 'record'::regtype, 'record[]'::regtype)
      THEN 'it is polymorphic, or has another pseudo-type such as internal in its signature'
    WHEN p.prolang = (SELECT oid FROM pg_language WHERE lanname = 'internal') THEN 'its language is internal'
    WHEN p.oid IN (SELECT function_oid FROM pgarachne.list_extension_functions()) THEN 'it belongs to an extension'
    WHEN NOT is_exposed THEN 'its input is not one jsonb, and its schema is not exposed'
    END
  FROM (SELECT
    NOT (p.pronargs = 1 AND p.proargtypes[0] = 'jsonb'::regtype),
    p.pronamespace = ANY (ARRAY(SELECT schema_oid FROM pgarachne.list_schema_exposures())),
    ARRAY(SELECT oid FROM pg_type WHERE typtype = 'p' AND oid < 16384)) AS derived (is_typed, is_exposed, pseudo_types);
END;

-- For the log and `debug`: the functions whose name differs at most in case, and why a call did not reach them.
CREATE OR REPLACE FUNCTION pgarachne.explain_missing_method(schema_name text, function_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  lowercase_name constant text := lower(function_name COLLATE "C");
  function_oids constant oid[] := ARRAY(
    SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE p.oid >= 16384 AND lower(p.proname) = lowercase_name
      AND lower(n.nspname) = lower(schema_name COLLATE "C") AND NOT starts_with(n.nspname, 'pg_'));
BEGIN
  -- Starting the next query costs more than the search.
  IF cardinality(function_oids) = 0 THEN
    RETURN NULL;
  END IF;
  RETURN (
    SELECT string_agg(explanation, '. ') FROM (
      SELECT p.oid::regprocedure || CASE
        WHEN c.exclusion_reason IS NOT NULL THEN ' is not a method: ' || c.exclusion_reason
        ELSE format(' is called as %I.%I: an unquoted name is folded to lower case', n.nspname, p.proname) END
      FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace, pgarachne.classify_function(p) c
      WHERE p.oid = ANY (function_oids)
      ORDER BY 1 LIMIT 5) AS candidate (explanation));
END $$;

REVOKE ALL ON FUNCTION pgarachne.expose_schema(text), pgarachne.unexpose_schema(text) FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgarachne.expose_schema(text), pgarachne.unexpose_schema(text) TO pgarachne_admin;
GRANT EXECUTE ON FUNCTION pgarachne.list_schema_exposures(), pgarachne.list_exposed_schemas(),
  pgarachne.list_extension_functions(), pgarachne.classify_function(pg_proc),
  pgarachne.explain_missing_method(text, text) TO PUBLIC;

-- An existing schema api can hold functions that were never meant to be methods, so only a new one is exposed.
DO $$
BEGIN
  IF to_regnamespace('api') IS NULL THEN
    CREATE SCHEMA api;
    PERFORM pgarachne.expose_schema('api');
  END IF;
END
$$;
