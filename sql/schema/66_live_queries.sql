-- Which changes concern a live query. 65_tracked_tables.sql describes the format of a change.

-- The hashes of the key values that the caller's claim stands for. NULL if any row can concern the caller: it lacks
-- the claim, or the claim is not a value of the column's type.
CREATE OR REPLACE FUNCTION pgarachne.hash_key_claim(table_name regclass, key_column name, key_claim text)
RETURNS bigint[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  max_value_count constant integer := 100;
  claim constant jsonb := pgarachne.claims() #> CASE WHEN starts_with(key_claim, '/')
    THEN string_to_array(substr(key_claim, 2), '/') ELSE ARRAY[key_claim] END;
  key_values constant jsonb := CASE WHEN jsonb_typeof(claim) = 'array' THEN claim ELSE jsonb_build_array(claim) END;
  column_type record;
  key_value jsonb;
  key_hash bigint;
  key_hashes bigint[];
BEGIN
  IF jsonb_array_length(key_values) > max_value_count THEN
    RETURN NULL;
  END IF;
  column_type := pgarachne.describe_key_column(table_name, key_column);
  FOR key_index IN 0 .. jsonb_array_length(key_values) - 1 LOOP
    key_value := key_values -> key_index;
    IF jsonb_typeof(key_value) IN ('null', 'object', 'array') OR column_type.type_name IS NULL THEN
      RETURN NULL;
    END IF;
    EXECUTE 'SELECT ' || pgarachne.make_key_hash_sql(
      format('%L::%s%s', CASE WHEN column_type.type_name IN ('json', 'jsonb') THEN key_value::text ELSE key_value #>> '{}' END,
             column_type.type_name, column_type.collate_clause), column_type.type_name) INTO key_hash;
    key_hashes := key_hashes || key_hash;
  END LOOP;
  RETURN key_hashes;
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation OR program_limit_exceeded THEN
  RETURN NULL;
END $$;

-- The tracked table whose triggers announce the changes of `relation`: the relation itself, or one of its ancestors.
CREATE OR REPLACE FUNCTION pgarachne.find_tracked_table(relation oid) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (
    SELECT table_name FROM pgarachne.list_tracked_tables()
    WHERE table_name::oid = ANY (relation || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(relation))));
END $$;

-- For a call of the current caller that reads `relations`: the `changes` that concern it, and its `untracked` tables.
CREATE OR REPLACE FUNCTION pgarachne.describe_dependencies(relations oid[]) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  RETURN (
    WITH read_table AS MATERIALIZED (
      SELECT oid, pgarachne.find_tracked_table(oid) AS tracked_oid FROM pg_class
      WHERE oid = ANY (relations) AND relkind IN ('r', 'p') AND relnamespace <> 'pgarachne'::regnamespace)
    SELECT json_build_object(
      'relations', relations::text,
      'changes', ARRAY(
        SELECT to_json(array_remove(ARRAY[table_name::oid::bigint, key_hash], NULL))
        FROM pgarachne.list_tracked_tables(),
          unnest(coalesce(pgarachne.hash_key_claim(table_name, key_column, key_claim), '{NULL}')) AS key_hash
        WHERE table_name::oid = ANY (ARRAY(SELECT DISTINCT tracked_oid FROM read_table))),
      'untracked', ARRAY(
        SELECT DISTINCT coalesce(pg_partition_root(oid)::oid, oid)::bigint FROM read_table WHERE tracked_oid IS NULL)));
END $$;

-- Runs after a call, in its transaction, whose locks name every relation that the call has read: through views,
-- policies, dynamic SQL and cached plans alike. Returns JSON null if all of them are among `known_relations`.
-- A failure is returned as `error`, because the call's result is still valid.
CREATE OR REPLACE FUNCTION pgarachne.trace_reads(known_relations oid[]) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  new_relations oid[];
BEGIN
  new_relations := ARRAY(
    SELECT relation FROM pg_lock_status()
    WHERE pid = pg_backend_pid() AND relation >= 16384 AND mode = 'AccessShareLock' AND relation <> ALL (known_relations));
  IF cardinality(new_relations) = 0 THEN
    RETURN 'null';
  END IF;
  RETURN pgarachne.describe_dependencies(known_relations || new_relations);
EXCEPTION WHEN OTHERS THEN
  RETURN json_build_object('error', SQLERRM);
END $$;

-- `roots`, and the nodes that they reach in a read-only transaction. 45_function_analysis.sql describes the graph.
CREATE OR REPLACE FUNCTION pgarachne.list_reachable_nodes(roots text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE reached (node) AS (
      SELECT unnest(roots) COLLATE "C"
      UNION
      SELECT target FROM reached, LATERAL (
        SELECT pgarachne.scan_function(substr(node, 2)::oid) WHERE node ~ '^f\d'
        UNION ALL
        SELECT pgarachne.scan_relation(substr(node, 2)::oid, false) WHERE node ~ '^r\d'
        UNION ALL
        SELECT 'r' || inhrelid FROM pg_inherits WHERE inhparent = substring(node FROM '^r(\d+)')::oid
      ) AS referenced (target))
    TABLE reached);
END $$;

-- Whether a call that reaches `nodes` may read the setting request.ip: a node has that name, passes
-- current_setting a name that is not a literal, or runs code that cannot be analyzed. IMMUTABLE C functions are exempt,
-- because an operator's name reaches those of every extension. The graph lacks domains, so all of those count.
CREATE OR REPLACE FUNCTION pgarachne.may_read_client_address(nodes text[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
  source_pattern constant text :=
    'request\W+ip\M|show_config_by_name|current_setting\M(?!"?\s*\(\s*''[\w.]+''\s*(?:::\s*text\s*)?[,)])';
  -- A pg_node_tree has a literal as decimal bytes.
  tree_pattern constant text := format(
    'funcid (?:%s|%s) (?![^{]*\{CONST )| %s ',
    'current_setting(text)'::regprocedure::oid, 'current_setting(text, boolean)'::regprocedure::oid,
    (SELECT string_agg(format('(?:%s|%s)', ascii(symbol), ascii(upper(symbol COLLATE "C"))), ' ')
     FROM string_to_table('request.ip', NULL) AS symbol));
  all_nodes constant text[] := nodes || pgarachne.list_reachable_nodes(ARRAY(
    SELECT pgarachne.scan_node_tree(conbin::text) FROM pg_constraint WHERE contypid >= 16384));
  functions constant oid[] := ARRAY(SELECT substr(node, 2)::oid FROM unnest(all_nodes) AS node WHERE node ~ '^f\d');
  relations constant oid[] := ARRAY(SELECT substr(node, 2)::oid FROM unnest(all_nodes) AS node WHERE node ~ '^r\d');
BEGIN
  RETURN 'unknown' = ANY (all_nodes)
    OR EXISTS (
      SELECT FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
      WHERE p.oid = ANY (functions) AND p.oid >= 16384
        AND (p.prosrc ~* source_pattern OR l.lanname IN ('c', 'internal') AND p.provolatile <> 'i'))
    OR EXISTS (SELECT FROM pg_foreign_table WHERE ftrelid = ANY (relations))
    OR EXISTS (
      SELECT FROM (
        SELECT concat(prosqlbody::text, proargdefaults::text) FROM pg_proc WHERE oid = ANY (functions)
        UNION ALL
        SELECT ev_action::text FROM pg_rewrite WHERE ev_class = ANY (relations)
        UNION ALL
        SELECT polqual::text FROM pg_policy WHERE polrelid = ANY (relations) AND polcmd IN ('r', '*')
        UNION ALL
        SELECT conbin::text FROM pg_constraint WHERE contypid >= 16384) AS stored (tree)
      WHERE tree ~ tree_pattern);
END $$;

-- The tracked `tables` that any call of the function can read, by the analysis of 45_function_analysis.sql. With
-- dynamic SQL that is all of them. `catches_errors` matters because a caught error releases the locks of its block.
CREATE OR REPLACE FUNCTION pgarachne.analyze_live_function(function_oid oid) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on AS $$
BEGIN
  RETURN (
    WITH reached (node) AS MATERIALIZED (SELECT unnest(pgarachne.list_reachable_nodes(ARRAY['f' || function_oid])) COLLATE "C")
    SELECT json_build_object(
      'tables', ARRAY(
        SELECT table_name::oid::bigint FROM pgarachne.list_tracked_tables()
        WHERE 'unknown' IN (SELECT node FROM reached) OR table_name::oid IN (
          SELECT pgarachne.find_tracked_table(substr(node, 2)::oid) FROM reached WHERE node ~ '^r\d')),
      'reads_client_address', pgarachne.may_read_client_address(ARRAY(TABLE reached)),
      'catches_errors', EXISTS (
        SELECT FROM reached JOIN pg_proc p ON p.oid = substring(node FROM '^f(\d+)')::oid
        WHERE pgarachne.strip_literals(p.prosrc) ~* '\mexception\s+when\M')));
END $$;

CREATE TABLE IF NOT EXISTS pgarachne.untracked_reads (
  method text NOT NULL,
  table_name regclass NOT NULL,
  read_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (method, table_name)
);
COMMENT ON TABLE pgarachne.untracked_reads IS
  'Untracked tables that live queries have read in the last week, for `pgspindle doctor`.';
REVOKE ALL ON pgarachne.untracked_reads FROM PUBLIC;
GRANT SELECT ON pgarachne.untracked_reads TO pgarachne;
GRANT SELECT, DELETE ON pgarachne.untracked_reads TO pgarachne_admin;

CREATE OR REPLACE FUNCTION pgarachne.record_untracked_read(method text, table_oid oid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  DELETE FROM pgarachne.untracked_reads WHERE read_at < now() - interval '7 days';
  INSERT INTO pgarachne.untracked_reads (method, table_name) VALUES ($1, $2)
  ON CONFLICT (method, table_name) DO UPDATE SET read_at = excluded.read_at;
$$;

REVOKE ALL ON FUNCTION pgarachne.record_untracked_read(text, oid) FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgarachne.record_untracked_read(text, oid) TO pgarachne;
GRANT EXECUTE ON FUNCTION
  pgarachne.hash_key_claim(regclass, name, text),
  pgarachne.find_tracked_table(oid),
  pgarachne.describe_dependencies(oid[]),
  pgarachne.trace_reads(oid[]),
  pgarachne.list_reachable_nodes(text[]),
  pgarachne.may_read_client_address(text[]),
  pgarachne.analyze_live_function(oid)
TO PUBLIC;

CALL pgarachne.add_openapi_routes($json${
  "/live": {"post": {
    "operationId": "live", "tags": ["Gateway"], "summary": "Stream the results of read-only calls as they change",
    "requestBody": {"required": true, "content": {"application/json": {"schema": {
      "type": "array", "minItems": 1, "maxItems": 100,
      "items": {"allOf": [{"$ref": "#/components/schemas/JsonRpcRequest"}], "required": ["id"]}}}}},
    "responses": {
      "200": {"description": "Server-sent events, each a JSON-RPC reply: one for each call, and another after each change.",
        "content": {"text/event-stream": {"schema": {"type": "string"}}}},
      "default": {"$ref": "#/components/responses/Error"}}}}
}$json$);
