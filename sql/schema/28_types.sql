-- Reading signatures and types from the catalog, for the listings and for the gateway's argument encoder.

-- The input arguments of a function, in order, with `argument_index` counting from 1 and `catalog_index` as in
-- proargnames. An unnamed argument is called arg1, arg2 and so on, or $1 if another argument has that name.
CREATE OR REPLACE FUNCTION pgarachne.list_arguments(p pg_proc)
RETURNS TABLE (argument_index integer, catalog_index integer, name text, is_named boolean, type_oid oid, has_default boolean)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT argument_index, catalog_index,
    coalesce(nullif(p.proargnames[catalog_index], ''),
             CASE WHEN 'arg' || argument_index = ANY (p.proargnames) THEN '$' ELSE 'arg' END || argument_index),
    coalesce(p.proargnames[catalog_index] <> '', false), p.proargtypes[argument_index - 1],
    argument_index > p.pronargs - p.pronargdefaults
  FROM (SELECT generate_series(1, p.pronargs::integer),
          unnest(array_positions(array_replace(array_replace(p.proargmodes, 'b', 'i'), 'v', 'i'), 'i'))
       ) AS input (argument_index, mode_index),
    LATERAL (SELECT coalesce(mode_index, argument_index)) AS located (catalog_index);
END;

-- A type with its domains removed. `kind` is array, composite, enum, range or scalar, and `element_oid` is an array's
-- element type or a range's subtype. `modifier` and `dimension_count` are the domain's, if it declares them.
-- The callers set search_path to pg_catalog.
CREATE OR REPLACE FUNCTION pgarachne.resolve_type(
  type_oid oid, INOUT modifier integer, OUT base_oid oid, OUT kind text, OUT element_oid oid, OUT relation_oid oid,
  OUT dimension_count integer)
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  definition record;
BEGIN
  base_oid := type_oid;
  LOOP
    SELECT typtype, typbasetype, typtypmod, typndims, typelem, typrelid, typsubscript
    INTO definition FROM pg_type WHERE oid = base_oid;
    EXIT WHEN definition.typtype IS DISTINCT FROM 'd';
    base_oid := definition.typbasetype;
    modifier := definition.typtypmod;
    dimension_count := definition.typndims;
  END LOOP;
  kind := CASE WHEN definition.typsubscript = 'array_subscript_handler'::regproc THEN 'array'
               WHEN definition.typtype = 'c' THEN 'composite'
               WHEN definition.typtype = 'e' THEN 'enum'
               WHEN definition.typtype IN ('r', 'm') THEN 'range'
               ELSE 'scalar' END;
  element_oid := definition.typelem;
  relation_oid := definition.typrelid;
  IF kind = 'range' THEN
    SELECT rngsubtype INTO element_oid FROM pg_range WHERE base_oid IN (rngtypid, rngmultitypid);
  END IF;
END $$;

-- A type's element, base or column types. The planner inlines it.
CREATE OR REPLACE FUNCTION pgarachne.list_component_types(type_oid oid) RETURNS TABLE (component_oid oid)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT unnest((
    SELECT CASE WHEN t.typtype = 'd' THEN ARRAY[t.typbasetype]
                WHEN t.typelem <> 0 THEN ARRAY[t.typelem]
                WHEN t.typtype = 'c' THEN ARRAY(SELECT atttypid FROM pg_attribute
                                                WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped) END
    FROM pg_type t WHERE t.oid = type_oid));
END;

-- The types themselves and, recursively, their components.
CREATE OR REPLACE FUNCTION pgarachne.get_reachable_types(type_oids oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE reachable (type_oid) AS (
      SELECT unnest(type_oids)
      UNION
      SELECT component_oid FROM reachable, pgarachne.list_component_types(type_oid))
    SELECT type_oid FROM reachable);
END $$;

-- Like get_reachable_types, but separately for each of `root_oids`.
CREATE OR REPLACE FUNCTION pgarachne.list_reachable_types(root_oids oid[]) RETURNS TABLE (root_oid oid, type_oid oid)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 100 SET search_path = pg_catalog, pg_temp AS $$
  WITH RECURSIVE reachable (root_oid, type_oid) AS (
    SELECT oid, oid FROM unnest(root_oids) AS oid
    UNION
    SELECT root_oid, component_oid FROM reachable, pgarachne.list_component_types(type_oid))
  SELECT * FROM reachable
$$;

-- Changes whenever a schema's exposure changes, or a type that a function's signature reaches, or its comments.
CREATE OR REPLACE FUNCTION pgarachne.get_type_fingerprint() RETURNS numeric
LANGUAGE plpgsql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  -- Built-in types have no rows in pg_depend.
  type_oids constant oid[] := pgarachne.get_reachable_types(ARRAY(
    SELECT DISTINCT refobjid FROM pg_depend
    WHERE refclassid = 'pg_type'::regclass AND refobjid >= 16384 AND classid = 'pg_proc'::regclass));
  relation_oids constant oid[] := ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (type_oids) AND typrelid <> 0);
BEGIN
  RETURN (
    SELECT sum(hash_record_extended((object, version), 0)) FROM (
      SELECT oid, xmin FROM pg_constraint WHERE conrelid = 'pgarachne.schema_exposures'::regclass
      UNION ALL SELECT oid, xmin FROM pg_type WHERE oid = ANY (type_oids)
      UNION ALL SELECT oid, xmin FROM pg_constraint WHERE contypid = ANY (type_oids)
      UNION ALL SELECT oid, xmin FROM pg_enum WHERE enumtypid = ANY (type_oids)
      UNION ALL SELECT oid, xmin FROM pg_cast WHERE castsource = ANY (type_oids) AND casttarget = 'json'::regtype
      UNION ALL SELECT attrelid, xmin FROM pg_attribute WHERE attrelid = ANY (relation_oids) AND attnum > 0
      UNION ALL SELECT objoid, xmin FROM pg_description WHERE objoid = ANY (type_oids || relation_oids)
    ) AS catalog_row (object, version));
END $$;

CREATE OR REPLACE FUNCTION pgarachne.hash_columns(relation regclass) RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN hashtextextended(ARRAY(SELECT (attname, atttypid, atttypmod) FROM pg_attribute
                              WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum)::text, 0);

-- What the gateway needs to write a JSON value in the type's text form. `built_in` is the name in pg_type of a built-in
-- base type. int2vector and oidvector are arrays with a syntax of their own, so they count as scalars.
CREATE OR REPLACE FUNCTION pgarachne.describe_type(type_oid oid, modifier integer) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  resolved constant record := pgarachne.resolve_type(type_oid, modifier);
  name constant text := format_type(type_oid, nullif(modifier, -1));
BEGIN
  IF resolved.kind = 'composite' THEN
    RETURN json_build_object('name', name, 'relation', resolved.relation_oid::bigint,
      'columns_hash', pgarachne.hash_columns(resolved.relation_oid),
      'fields', (SELECT coalesce(json_object_agg(attname, pgarachne.describe_type(atttypid, atttypmod) ORDER BY attnum), '{}')
                 FROM pg_attribute WHERE attrelid = resolved.relation_oid AND attnum > 0 AND NOT attisdropped));
  ELSIF resolved.kind = 'array' AND resolved.base_oid NOT IN ('int2vector'::regtype, 'oidvector'::regtype) THEN
    RETURN json_build_object('name', name, 'element', pgarachne.describe_type(resolved.element_oid, resolved.modifier),
      'delimiter', (SELECT typdelim FROM pg_type WHERE oid = resolved.element_oid));
  ELSIF resolved.kind = 'range' THEN
    RETURN json_build_object('name', name, 'subtype', pgarachne.describe_type(resolved.element_oid, -1));
  ELSIF resolved.base_oid = 'money'::regtype THEN
    RETURN json_build_object('name', name, 'built_in', 'money', 'modifier', scale('0'::money::numeric),
      'decimal_point', substring(1.5::money::text FROM '1(.)5'));
  END IF;
  RETURN json_build_object('name', name, 'modifier', resolved.modifier, 'built_in', (
    SELECT typname FROM pg_type WHERE oid = resolved.base_oid AND typnamespace = 'pg_catalog'::regnamespace));
END $$;

-- What the gateway needs to call a typed function. `null_row` is the JSON of a result row whose columns are all NULL,
-- if that row cannot come from the table: PL/pgSQL's SELECT INTO returns it when it finds no row.
CREATE OR REPLACE FUNCTION pgarachne.describe_signature(function_oid oid) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (
    SELECT json_build_object(
      'is_variadic', p.provariadic <> 0,
      'arguments', ARRAY(
        SELECT json_build_object(
          'name', a.name, 'is_named', a.is_named, 'type_oid', a.type_oid::bigint,
          'type', pgarachne.describe_type(a.type_oid, -1),
          'default', CASE WHEN a.has_default THEN format(
            '(%s)::%s', pg_get_function_arg_default(p.oid, a.catalog_index), format_type(a.type_oid, -1)) END)
        FROM pgarachne.list_arguments(p) a),
      'null_row', (
        SELECT '{' || string_agg(to_json(attname) || ':null', ',' ORDER BY attnum) || '}' FROM pg_attribute
        WHERE attrelid = (SELECT relation_oid FROM pgarachne.resolve_type(p.prorettype, -1))
          AND attnum > 0 AND NOT attisdropped AND NOT p.proretset
        HAVING bool_or(attnotnull)))
    FROM pg_proc p WHERE p.oid = function_oid);
END $$;

-- The SQL test for a member of a set that stands for "no row", or NULL unless `type_oid` is a composite. IS NULL also
-- holds for a row of NULLs, which a table with a NOT NULL column cannot have.
CREATE OR REPLACE FUNCTION pgarachne.get_null_row_test(type_oid oid) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT CASE WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND attnotnull)
                    THEN 'IS NULL' ELSE 'IS NOT DISTINCT FROM NULL' END
        FROM pg_type WHERE oid = type_oid AND typtype = 'c');

-- A row's text form is positional, so it is only valid for the columns that the gateway knows. IMMUTABLE on purpose:
-- the call is folded into the plan, which PostgreSQL makes again whenever a relation in a regclass constant changes.
CREATE OR REPLACE FUNCTION pgarachne.has_columns(relation regclass, columns_hash bigint) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN pgarachne.hash_columns(relation) = columns_hash;
END $$;

-- NULLIF with an operator that does not depend on the caller's search_path. The planner inlines it.
CREATE OR REPLACE FUNCTION pgarachne.replace_null_row(result text, null_row text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN nullif(result, null_row);

GRANT EXECUTE ON FUNCTION
  pgarachne.list_arguments(pg_proc),
  pgarachne.resolve_type(oid, integer),
  pgarachne.list_component_types(oid),
  pgarachne.get_reachable_types(oid[]),
  pgarachne.list_reachable_types(oid[]),
  pgarachne.get_type_fingerprint(),
  pgarachne.hash_columns(regclass),
  pgarachne.describe_type(oid, integer),
  pgarachne.describe_signature(oid),
  pgarachne.get_null_row_test(oid),
  pgarachne.has_columns(regclass, bigint),
  pgarachne.replace_null_row(text, text)
TO PUBLIC;
