-- pgarachne.capabilities(), and the list of methods from which it and every other listing is derived.
-- JIT would spend longer compiling these queries than running them.

-- The functions that the current role may call. `f(jsonb)` takes every call of its name, so it hides its overloads.
-- Webhook functions are omitted.
CREATE OR REPLACE FUNCTION pgarachne.list_callable_functions()
RETURNS TABLE (function_oid oid, schema name, name name, method text, overload_count bigint, is_typed boolean,
               is_variadic boolean, read_only boolean, returns_set boolean, is_file boolean, argument_type_oids oid[],
               comment_parts jsonb)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
  SELECT oid, nspname, proname,
    CASE WHEN nspname = 'pgarachne' THEN 'capabilities'
         ELSE pgarachne.quote_method_identifier(nspname) || '.' || pgarachne.quote_method_identifier(proname) END,
    CASE WHEN is_typed THEN name_count ELSE 1 END, is_typed, provariadic <> 0, provolatile <> 'v', proretset,
    proretset AND (coalesce('path' = ANY (proargnames), false) OR prorettype IN (
      SELECT reltype FROM pg_class WHERE oid IN (SELECT attrelid FROM pg_attribute WHERE attname = 'path')))
      AND pgarachne.is_file_function(oid),
    proargtypes::oid[],
    (SELECT CASE WHEN strpos(d.description, '---') > 0 OR strpos(d.description, E'\r') > 0
                 THEN pgarachne.parse_comment(d.description)
                 ELSE jsonb_build_object('', btrim(d.description, E' \t\n')) END
     FROM pg_description d WHERE (d.objoid, d.classoid, d.objsubid) = (oid, 'pg_proc'::regclass, 0))
  FROM (
    SELECT p.oid, n.nspname, p.proname, p.provariadic, p.provolatile, p.proretset, p.proargtypes, p.proargnames,
      p.prorettype, c.is_typed, bool_and(c.is_typed) OVER same_name AS are_all_typed, count(*) OVER same_name AS name_count
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace, pgarachne.classify_function(p) c
    WHERE p.oid >= 16384 AND NOT starts_with(n.nspname, 'pg_') AND n.nspname <> 'information_schema'
      AND has_schema_privilege(n.oid, 'USAGE') AND (c.is_exposed OR NOT c.is_typed)
      AND NOT (p.pronargs = 1 AND p.proargtypes[0] = 'pgarachne.http_request'::regtype)
      AND CASE WHEN n.nspname = 'pgarachne' THEN p.proname = 'capabilities' AND has_function_privilege(p.oid, 'EXECUTE')
               ELSE c.exclusion_reason IS NULL AND EXISTS (
                 -- In FROM, aclexplode would set up a tuplestore for each function.
                 SELECT FROM (SELECT (aclexplode(coalesce(p.proacl, acldefault('f', p.proowner)))).grantee) AS privilege
                 WHERE grantee <> 0 AND pg_has_role(grantee, 'USAGE')) END
      AND p.oid NOT IN (SELECT function_oid FROM pgarachne.list_extension_functions())
    WINDOW same_name AS (PARTITION BY p.pronamespace, p.proname)) AS granted
  WHERE is_typed = are_all_typed
$$;

-- `parameters`, the params schema of an upload function, without its file arguments. NULL if the schema requires one of
-- them, or if the function does not return JSON.
CREATE OR REPLACE FUNCTION pgarachne.omit_upload_arguments(function_oid oid, parameters json) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  upload_names constant text[] := ARRAY(
    SELECT a.name FROM pg_proc p, pgarachne.list_arguments(p) a
    WHERE p.oid = function_oid AND a.type_oid IN (SELECT type_oid FROM pgarachne.list_upload_types()));
BEGIN
  IF (parameters -> 'required')::jsonb ?| upload_names
     OR jsonb_path_query_array((parameters -> 'allOf')::jsonb, '$[*].required[*]') ?| upload_names
     OR pgarachne.is_file_function(function_oid) THEN
    RETURN NULL;
  END IF;
  RETURN (
    SELECT json_object_agg(keyword, CASE WHEN keyword <> 'properties' THEN keyword_value ELSE (
      SELECT coalesce(json_object_agg(key, value), '{}') FROM json_each(keyword_value) WHERE key <> ALL (upload_names)) END)
    FROM json_each(parameters) AS member (keyword, keyword_value));
END $$;

-- One element of capabilities(). It is concatenated as text, which preserves the key order of the blocks and omits
-- the members that are NULL.
CREATE OR REPLACE FUNCTION pgarachne.format_capability(
  method text, description text, parameters text, kind text, database_path text, schema name, name name,
  read_only boolean, returns_set boolean, result text, result_source text, mcp json, other_members text
) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN concat(
  '{"method":', to_json(method), ',"description":', to_json(coalesce(description, 'No description')),
  ',"parameters":', parameters, ',"http_method":"POST","kind":"', kind,
  '","endpoint":',
  to_json(pgarachne.get_public_path() || database_path || CASE kind
    WHEN 'rpc' THEN '/jsonrpc' WHEN 'file' THEN '/file' ELSE '/upload/' || pgarachne.percent_encode(method) END),
  ',"schema":', to_json(schema), ',"name":', to_json(name),
  ',"read_only":', read_only::text, ',"returns_set":', returns_set::text,
  CASE WHEN result IS NOT NULL THEN ',"result_source":"' || result_source || '","result":' END, result,
  ',"mcp":' || mcp::text, other_members, '}');

-- With `as_components`, points the references of a derived schema to the components of format_type_components.
CREATE OR REPLACE FUNCTION pgarachne.relocate_references(schema text, as_components boolean) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN as_components THEN replace(schema, '{"$ref":"#/$defs/', '{"$ref":"#/components/schemas/') ELSE schema END;

-- One row for each method. `id` is unique, and valid as the name of a component.
-- With `as_components`, the schemas are written for #/components/schemas/ID.Params and ID.Result, and refer to the
-- components of format_type_components. Otherwise each is self-contained, and `capability` is set.
-- The callers set search_path, jit and work_mem. Without a SET clause the planner inlines it, and drops the other case.
CREATE OR REPLACE FUNCTION pgarachne.describe_methods(as_components boolean)
RETURNS TABLE (id text, method text, schema name, name name, description text, kind text, is_upload_optional boolean,
               is_positional boolean, parameters text, result text, params_type_oids oid[], result_type_oids oid[],
               capability text)
LANGUAGE sql STABLE AS $$
  WITH callable AS MATERIALIZED (
    SELECT *,
      CASE WHEN NOT as_components THEN NULL
           WHEN strpos(method, '"') = 0 THEN replace(method, '.', '_') COLLATE "C"
           ELSE regexp_replace(replace(method, '"', '') COLLATE "C", '[^A-Za-z0-9_]', '_', 'g') END AS base_id,
      coalesce(pgarachne.parse_block_object(comment_parts ->> 'INPUT'),
               CASE WHEN comment_parts ? 'PARAMS'
                    THEN pgarachne.make_params_schema(pgarachne.parse_block_object(comment_parts ->> 'PARAMS')) END)
        AS declared_params,
      pgarachne.parse_block_object(comment_parts ->> 'RESULT') AS declared_result,
      pgarachne.parse_block_object(comment_parts ->> 'MCP') AS mcp
    FROM pgarachne.list_callable_functions()),
  identified AS (
    SELECT *, CASE WHEN as_components THEN base_id || CASE
      WHEN base_id IN (SELECT base_id FROM callable GROUP BY base_id HAVING min(overload_count) < count(*))
      THEN '-' || left(encode(sha256(convert_to(method, 'UTF8')), 'hex'), 12) ELSE '' END END AS id
    FROM callable OFFSET 0),
  params_group AS MATERIALIZED (
    SELECT member_oids, argument_names, pgarachne.relocate_references(schema, as_components) AS schema
    FROM pgarachne.list_params_groups(ARRAY(SELECT function_oid FROM callable WHERE is_typed),
                                      CASE WHEN as_components THEN 'params' ELSE 'inline params' END)),
  result_group AS MATERIALIZED (
    SELECT member_oids, named_type_oids, pgarachne.relocate_references(schema, as_components) AS schema
    FROM pgarachne.list_result_groups(ARRAY(SELECT function_oid FROM callable WHERE declared_result IS NULL), NOT as_components)),
  -- The derived schemas are most of a listing, and copying them with each row would take most of its time. So rows
  -- have only the key of their group until they are sorted, and these maps have the schemas by that key.
  params_map AS MATERIALIZED (SELECT jsonb_object_agg(member_oids[1], schema) AS schemas FROM params_group),
  result_map AS MATERIALIZED (SELECT jsonb_object_agg(member_oids[1], schema) AS schemas FROM result_group),
  -- OFFSET 0 evaluates each column once without copying the rows.
  keyed AS (
    SELECT f.*, params_key, result_key, coalesce(argument_names, '[]') AS argument_names, named_type_oids,
      CASE WHEN argument_type_oids && ARRAY(SELECT type_oid FROM pgarachne.list_upload_types()) THEN 'upload'
           WHEN is_file THEN 'file' ELSE 'rpc' END AS kind,
      CASE WHEN as_components THEN pgarachne.embed_json_schema(declared_params, '#/components/schemas/' || id || '.Params')
           ELSE declared_params END AS embedded_params,
      CASE WHEN NOT is_typed THEN NULL
           WHEN params_key IS NULL THEN '{"type":"object","properties":{},"additionalProperties":false}'
           WHEN declared_params IS NOT NULL OR overload_count > 1 THEN (SELECT schemas FROM params_map) ->> params_key
           END AS derived_params
    FROM identified f
      FULL JOIN (SELECT unnest(member_oids) AS function_oid, params_key, argument_names
                 FROM params_group, CAST(member_oids[1] AS text) AS params_key) AS p USING (function_oid)
      FULL JOIN (SELECT unnest(member_oids) AS function_oid, result_key, named_type_oids
                 FROM result_group, CAST(member_oids[1] AS text) AS result_key) AS r USING (function_oid)
    OFFSET 0),
  -- `parameters` and `result` are NULL if they are the group's schema.
  described AS MATERIALIZED (
    SELECT function_oid, id, method, schema, name, read_only, returns_set, overload_count, mcp, argument_names,
      argument_type_oids, named_type_oids, params_key, result_key, nullif(comment_parts ->> '', '') AS description, kind,
      params_without_files IS NOT NULL AS is_upload_optional, parameters,
      CASE WHEN as_components THEN pgarachne.embed_json_schema(declared_result, '#/components/schemas/' || id || '.Result')
           ELSE declared_result END::text AS result,
      CASE WHEN declared_result IS NULL THEN 'catalog' ELSE 'comment' END AS result_source,
      -- OpenRPC lists required params first, which changes their positions if a block requires an optional argument.
      as_components AND is_typed
        AND (declared_params IS NULL OR json_array_length(parameters::json -> 'required')
                                        = coalesce(json_array_length(derived_params::json -> 'required'), 0))
        AS is_positional,
      CASE WHEN is_typed AND NOT as_components THEN concat(
        ',"arguments":', argument_names, CASE WHEN is_variadic THEN ',"variadic":true' END,
        ',"upload_optional":true,"parameters_without_files":' || params_without_files) END AS other_members,
      CASE WHEN overload_count > 1 THEN derived_params END AS derived_params,
      CASE WHEN overload_count > 1 THEN declared_result END AS declared_result
    FROM (
      SELECT *, CASE WHEN kind = 'upload' THEN pgarachne.omit_upload_arguments(
        function_oid, coalesce(parameters, (SELECT schemas FROM params_map) ->> params_key)::json) END AS params_without_files
      FROM (SELECT *, CASE WHEN embedded_params IS NULL AND is_typed THEN derived_params
                           WHEN is_typed THEN pgarachne.merge_params_schemas(derived_params::json, embedded_params)::text
                           ELSE coalesce(embedded_params::text, '{"type":"object","properties":{}}') END AS parameters
            FROM keyed OFFSET 0) AS merged
      OFFSET 0) AS with_uploads),
  overload AS (
    SELECT *, concat('#', '/components/schemas/' || id || '.Result', '/anyOf/', overload_index) AS location,
      CASE WHEN NOT as_components THEN pgarachne.format_capability(
        method, description, parameters, kind, pgarachne.make_database_path(current_database()), schema, name, read_only,
        returns_set, result_schema, result_source, mcp, other_members) END AS capability
    FROM (SELECT *, coalesce(result, (SELECT schemas FROM result_map) ->> result_key) AS result_schema,
            CASE WHEN kind = 'rpc' THEN derived_params
                 WHEN is_upload_optional THEN pgarachne.omit_upload_arguments(function_oid, derived_params::json)
                 END AS params_without_files,
            row_number() OVER (PARTITION BY method ORDER BY cardinality(argument_type_oids), argument_names COLLATE "C",
                               derived_params COLLATE "C") - 1 AS overload_index
          FROM described WHERE overload_count > 1) AS numbered),
  overloaded_method AS (
    SELECT id, method, schema, name, string_agg(DISTINCT description, E'\n\n') AS description,
      CASE WHEN bool_or(kind = 'rpc') THEN 'rpc' ELSE min(kind) END AS kind,
      bool_or(is_upload_optional) AS is_upload_optional, bool_and(read_only) AS read_only, bool_and(returns_set) AS returns_set,
      pgarachne.combine_params_schemas(array_agg(derived_params::json ORDER BY overload_index))::text AS parameters,
      CASE WHEN count(result_schema) < count(*) THEN NULL
           WHEN count(DISTINCT result_schema) = 1 THEN min(result_schema)
           ELSE '{"anyOf":[' || string_agg(coalesce(
             pgarachne.embed_json_schema(declared_result, location)::text,
             replace(result_schema, '{"$ref":"#/$defs/', '{"$ref":"' || location || '/$defs/')),
             ',' ORDER BY overload_index) || ']}' END AS result,
      min(result_source) AS result_source,
      -- A tool call can reach every overload, so a hidden one hides the method.
      (array_agg(mcp ORDER BY mcp ->> 'hidden' IS DISTINCT FROM 'true', overload_index)
         FILTER (WHERE mcp IS NOT NULL))[1] AS mcp,
      concat(
        CASE WHEN bool_or(is_upload_optional) THEN ',"upload_optional":true' END,
        ',"parameters_without_files":' || CASE
          WHEN NOT bool_or(kind = 'upload') THEN NULL
          WHEN count(params_without_files) <= 1 THEN min(params_without_files)
          ELSE pgarachne.combine_params_schemas(
            array_remove(array_agg(params_without_files ORDER BY overload_index), NULL)::json[])::text END,
        ',"overloads":[', string_agg(capability, ',' ORDER BY overload_index), ']') AS overloads
    FROM overload GROUP BY id, method, schema, name),
  sorted AS (
    SELECT id, method, schema, name, description, kind, is_upload_optional, is_positional, read_only, returns_set,
      parameters, params_key, result, result_key, result_source, mcp, other_members, argument_type_oids, named_type_oids
    FROM described WHERE overload_count = 1
    UNION ALL
    SELECT id, method, schema, name, description, kind, is_upload_optional, false, read_only, returns_set,
      parameters, NULL, result, NULL, result_source, mcp, overloads,
      ARRAY(SELECT unnest(argument_type_oids) FROM overload WHERE overload.method = m.method),
      ARRAY(SELECT unnest(named_type_oids) FROM overload WHERE overload.method = m.method)
    FROM overloaded_method m
    ORDER BY schema, name OFFSET 0)
  SELECT id, method, schema, name, coalesce(description, 'No description'), kind, is_upload_optional, is_positional,
    params_schema, coalesce(result_schema, '{}'), argument_type_oids, named_type_oids,
    pgarachne.format_capability(method, description, params_schema, kind, database_path, schema, name, read_only,
                                returns_set, result_schema, result_source, mcp, other_members)
  FROM (SELECT *, coalesce(parameters, (SELECT schemas FROM params_map) ->> params_key) AS params_schema,
          coalesce(result, (SELECT schemas FROM result_map) ->> result_key) AS result_schema,
          (SELECT pgarachne.make_database_path(current_database())) AS database_path
        FROM sorted OFFSET 0) AS resolved
$$;

-- The named types as members of `components.schemas`, or NULL if there are none.
CREATE OR REPLACE FUNCTION pgarachne.format_type_components(params_type_oids oid[], result_type_oids oid[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
  SELECT pgarachne.relocate_references(string_agg(member, ',' ORDER BY member), true)
  FROM (SELECT member COLLATE "C" FROM pgarachne.list_definition_members(params_type_oids, 'params')
        UNION
        SELECT member FROM pgarachne.list_definition_members(result_type_oids, 'result')) AS component (member)
$$;

-- The gateway calls this form, because the cast to json would parse the whole listing again.
CREATE OR REPLACE FUNCTION pgarachne.format_capabilities() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '64MB' AS $$
  SELECT '[' || coalesce(string_agg(capability, ','), '') || ']' FROM pgarachne.describe_methods(false)
$$;

CREATE OR REPLACE FUNCTION pgarachne.capabilities(params jsonb DEFAULT '{}') RETURNS json
LANGUAGE sql STABLE AS $$ SELECT pgarachne.format_capabilities()::pg_catalog.json $$;
COMMENT ON FUNCTION pgarachne.capabilities(jsonb) IS 'Lists the methods that the caller may call.';

GRANT EXECUTE ON FUNCTION
  pgarachne.list_callable_functions(),
  pgarachne.format_capability(text, text, text, text, text, name, name, boolean, boolean, text, text, json, text),
  pgarachne.omit_upload_arguments(oid, json),
  pgarachne.relocate_references(text, boolean),
  pgarachne.describe_methods(boolean),
  pgarachne.format_type_components(oid[], oid[]),
  pgarachne.format_capabilities(),
  pgarachne.capabilities(jsonb)
TO PUBLIC;
