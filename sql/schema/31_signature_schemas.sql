-- The JSON Schemas of functions' params and results, as text. Each query takes all listed functions at once, and maps
-- each distinct type once. Functions with the same schema form a group, whose schema is built for its first member.
-- A FULL join or a lateral subquery fixes the join method, whatever the row estimates.
-- Aggregates read ordered input, because their own ORDER BY would set up a sort for each function.

-- Adds the keyword `default` to `schema` if `expression` is a literal number, boolean or string.
CREATE OR REPLACE FUNCTION pgarachne.add_default(schema text, expression text, is_string boolean) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
  -- A capture group would take several times as long as the match.
  IF is_string AND expression COLLATE "C" ~ $re$^'(?:[^'\\]|'')*'::[\w." ]+\Z$re$ THEN
    RETURN pgarachne.add_keyword(schema, 'default', to_json(replace(
      substr(left(expression, -strpos(reverse(expression), '''')), 2), '''''', '''')));
  ELSIF NOT is_string AND expression COLLATE "C" ~ '^(true|false|[0-9]+(\.[0-9]+)?)$' THEN
    RETURN pgarachne.add_keyword(schema, 'default', expression::json);
  END IF;
  RETURN schema;
END $$;

-- One row for each group of functions with the same arguments, if they have input arguments. `usage` is 'params' or
-- 'inline params'.
CREATE OR REPLACE FUNCTION pgarachne.list_params_groups(function_oids oid[], usage text)
RETURNS TABLE (member_oids oid[], argument_names text, schema text)
LANGUAGE sql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
  WITH signature_group AS MATERIALIZED (
    SELECT array_agg(oid) AS member_oids, proargtypes FROM pg_proc WHERE oid = ANY (function_oids) AND pronargs > 0
    GROUP BY proargtypes, proargnames, proargmodes, proargdefaults::text COLLATE "C"),
  argument_type AS MATERIALIZED (
    -- Two maps by type OID. Reading a default is slow, so `is_string` has only the types that can have a listed one.
    SELECT jsonb_object_agg(oid, pgarachne.add_keyword(
        pgarachne.get_type_schema(oid, -1, 0, NOT typnotnull, usage), 'description', to_json(nullif(concat_ws(E'\n', type_comment,
          CASE WHEN oid >= 16384 AND (typtype = 'd' OR typelem <> 0) THEN pgarachne.describe_domain_checks(oid) END), ''))
      )) AS schemas,
      jsonb_object_agg(oid, typcategory IN ('E', 'S'))
        FILTER (WHERE typtype = 'e' OR oid IN ('text'::regtype, 'varchar'::regtype) OR typcategory IN ('B', 'N')) AS is_string
    FROM pg_type, pgarachne.find_type_comment(oid)
    WHERE oid = ANY (ARRAY(SELECT DISTINCT unnest(proargtypes) FROM signature_group)))
  SELECT member_oids, to_json(names)::text, concat(
    '{"type":"object","properties":{', properties, '}',
    ',"required":' || to_json(nullif(names[:(p).pronargs - (p).pronargdefaults], '{}'))::text, ',"additionalProperties":false}')
  FROM signature_group, LATERAL (SELECT p FROM pg_proc p WHERE oid = member_oids[1] OFFSET 0) AS first_member, LATERAL (
    SELECT array_agg(name) AS names, string_agg(to_json(name)::text || ':' || CASE
      WHEN has_default AND (SELECT is_string FROM argument_type) ? type_key
      THEN pgarachne.add_default((SELECT schemas FROM argument_type) ->> type_key,
                                 pg_get_function_arg_default((p).oid, catalog_index),
                                 ((SELECT is_string FROM argument_type) -> type_key)::boolean)
      ELSE (SELECT schemas FROM argument_type) ->> type_key END, ',') AS properties
    FROM pgarachne.list_arguments(p), LATERAL (SELECT type_oid::text) AS argument (type_key)) AS arguments
$$;

-- One row for each group of functions with the same result type, unless that is one json or jsonb value. Any result but
-- a set can be null.
-- `named_type_oids` are the types whose schemas contain references, which resolve only `with_definitions`.
CREATE OR REPLACE FUNCTION pgarachne.list_result_groups(function_oids oid[], with_definitions boolean)
RETURNS TABLE (member_oids oid[], schema text, named_type_oids oid[])
LANGUAGE sql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
  WITH result_group AS MATERIALIZED (
    SELECT array_agg(oid) AS member_oids FROM pg_proc
    WHERE oid = ANY (function_oids) AND (proretset OR prorettype NOT IN ('json'::regtype, 'jsonb'::regtype))
    GROUP BY prorettype, proretset, CASE WHEN prorettype = 'record'::regtype THEN oid END),
  output AS MATERIALIZED (
    -- The result itself, without a name, or else each column of a function with several OUT arguments.
    SELECT p.oid AS function_oid, p.proretset AS returns_set, catalog_index,
      CASE WHEN catalog_index > 0 THEN coalesce(nullif(p.proargnames[catalog_index], ''),
        'column' || row_number() OVER (PARTITION BY p.oid ORDER BY catalog_index)) END AS name,
      coalesce(p.proallargtypes[catalog_index], p.prorettype) AS type_oid,
      p.proretset AND catalog_index = 0 AS is_set_element
    FROM unnest(ARRAY(SELECT member_oids[1] FROM result_group)) AS requested (oid) JOIN pg_proc p USING (oid),
      CAST(p.prorettype = 'record'::regtype
           AND coalesce(cardinality(array_remove(array_remove(p.proargmodes, 'i'), 'v')) > 1, false) AS integer) AS first_index,
      generate_series(first_index, first_index * coalesce(cardinality(p.proargmodes), 0)) AS catalog_index
    WHERE catalog_index = 0 OR p.proargmodes[catalog_index] IN ('o', 'b', 't')),
  output_type AS MATERIALIZED (
    SELECT type_oid, is_set_element,
      CASE WHEN type_oid = 'void'::regtype AND NOT is_set_element THEN '{"type":"null"}'
           ELSE pgarachne.get_type_schema(type_oid, -1, 0, NOT is_set_element OR (
             SELECT typtype <> 'c' FROM pg_type WHERE oid = type_oid), 'result') END AS schema
    FROM (SELECT DISTINCT type_oid, is_set_element FROM output) AS distinct_type),
  result AS MATERIALIZED (
    SELECT function_oid,
      CASE WHEN returns_set THEN '{"type":"array","items":' ELSE '' END
      || CASE WHEN min(catalog_index) = 0 THEN min(schema)
              ELSE concat('{"type":', CASE WHEN returns_set THEN '"object"' ELSE '["object","null"]' END, ',"properties":{',
                          string_agg(to_json(name)::text || ':' || schema, ','),
                          '},"required":', json_agg(name), '}') END
      || CASE WHEN returns_set THEN '}' ELSE '' END AS schema,
      coalesce(array_agg(type_oid) FILTER (WHERE strpos(schema, '{"$ref":"#') > 0), '{}') AS named_type_oids
    FROM (SELECT * FROM output FULL JOIN output_type USING (type_oid, is_set_element)
          ORDER BY function_oid, returns_set, catalog_index) AS ordered
    GROUP BY function_oid, returns_set),
  type_list AS MATERIALIZED (
    SELECT DISTINCT named_type_oids FROM result WHERE with_definitions AND named_type_oids <> '{}'),
  reachable AS (
    SELECT DISTINCT named_type_oids, type_oid
    FROM (SELECT named_type_oids, unnest(named_type_oids) AS root_oid FROM type_list) AS root
      FULL JOIN pgarachne.list_reachable_types(ARRAY(SELECT unnest(named_type_oids) FROM type_list)) USING (root_oid)),
  definitions AS MATERIALIZED (
    SELECT named_type_oids, ',"$defs":{' || string_agg(member, ',' ORDER BY member COLLATE "C") || '}' AS keyword
    FROM reachable
      FULL JOIN pgarachne.list_definition_members(ARRAY(SELECT unnest(named_type_oids) FROM type_list), 'result')
        USING (type_oid)
    GROUP BY named_type_oids)
  SELECT member_oids, concat(left(schema, -1), keyword, '}'), named_type_oids
  FROM result FULL JOIN definitions USING (named_type_oids) FULL JOIN result_group ON function_oid = member_oids[1]
$$;

-- The members of `base`, in their order, overridden by and followed by those of `overrides`.
CREATE OR REPLACE FUNCTION pgarachne.merge_objects(base json, overrides json) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF json_typeof(overrides) IS DISTINCT FROM 'object' THEN
    RETURN base;
  END IF;
  RETURN (
    SELECT json_object_agg(key, coalesce(overrides -> key, base -> key) ORDER BY key_index)
    FROM (SELECT key, min(key_index) AS key_index
          FROM unnest(ARRAY(SELECT json_object_keys(base)) || ARRAY(SELECT json_object_keys(overrides)))
            WITH ORDINALITY AS member (key, key_index)
          GROUP BY key) AS distinct_key);
END $$;

-- Like merge_objects, but `items` and each of `properties` are merged too, so that they keep their derived types.
CREATE OR REPLACE FUNCTION pgarachne.merge_schemas(derived json, declared json) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN pgarachne.merge_objects(pgarachne.merge_objects(derived, declared), CASE
    WHEN json_typeof(derived -> 'items') = 'object' AND json_typeof(declared -> 'items') = 'object'
      THEN json_build_object('items', pgarachne.merge_schemas(derived -> 'items', declared -> 'items'))
    WHEN json_typeof(derived -> 'properties') = 'object' AND json_typeof(declared -> 'properties') = 'object'
      THEN json_build_object('properties', (
        SELECT coalesce(json_object_agg(key, pgarachne.merge_schemas(value, declared -> 'properties' -> key)), '{}')
        FROM json_each(derived -> 'properties'))) END);
END $$;

-- Adds the keywords of an INPUT or PARAMS block to a derived schema. The arguments decide which properties exist.
CREATE OR REPLACE FUNCTION pgarachne.merge_params_schemas(derived json, declared json) RETURNS json
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN pgarachne.merge_objects(pgarachne.merge_objects(derived, declared), json_build_object(
    'type', 'object',
    'properties', (
      SELECT coalesce(json_object_agg(key, pgarachne.merge_schemas(value, declared -> 'properties' -> key)), '{}')
      FROM json_each(derived -> 'properties')),
    'required', ARRAY(
      SELECT DISTINCT name FROM jsonb_path_query(jsonb_build_array(derived -> 'required', declared -> 'required'),
                                                 '$[*][*] ? (@.type() == "string")') AS name ORDER BY 1),
    'additionalProperties', false));
END $$;

-- One schema for the params of several overloads. Clients that read only `properties` see every argument.
CREATE OR REPLACE FUNCTION pgarachne.combine_params_schemas(schemas json[]) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN json_build_object(
    'type', 'object',
    'properties', (
      SELECT coalesce(json_object_agg(key, CASE WHEN cardinality(variants) = 1 THEN variants[1]
                                                ELSE json_build_object('anyOf', variants) END ORDER BY first_index, key), '{}')
      FROM (SELECT key, array_agg(DISTINCT value::text)::json[] AS variants, min(property_index) AS first_index
            FROM unnest(schemas) AS overload (schema),
              json_each(schema -> 'properties') WITH ORDINALITY AS property (key, value, property_index)
            GROUP BY key) AS distinct_property),
    'additionalProperties', false,
    'anyOf', ARRAY(
      SELECT CASE WHEN names = '{}' THEN '{"maxProperties":0}' ELSE json_build_object(
        'required', coalesce(schema -> 'required', '[]'), 'propertyNames', json_build_object('enum', names)) END
      FROM unnest(schemas) AS overload (schema),
        LATERAL (SELECT ARRAY(SELECT json_object_keys(schema -> 'properties'))) AS property (names)));
END $$;

GRANT EXECUTE ON FUNCTION
  pgarachne.add_default(text, text, boolean),
  pgarachne.list_params_groups(oid[], text),
  pgarachne.list_result_groups(oid[], boolean),
  pgarachne.merge_objects(json, json),
  pgarachne.merge_schemas(json, json),
  pgarachne.merge_params_schemas(json, json),
  pgarachne.combine_params_schemas(json[])
TO PUBLIC;
