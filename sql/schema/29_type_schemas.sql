-- The mapping from PostgreSQL types to JSON Schema. Schemas are built as text, which keeps the order of their members.
-- `usage` is 'result' for what to_json writes, and 'params' or 'inline params' for what the gateway accepts. Enums and
-- composites are references into `#/$defs/`, except in 'inline params'.
-- The callers set search_path to pg_catalog. A SET clause here would be applied once for each type and column.

-- The name of a type under $defs. It is also valid as the name of an OpenAPI component, and differs from any method's.
CREATE OR REPLACE FUNCTION pgarachne.get_definition_name(type_oid oid, usage text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  qualified_name constant text COLLATE "C" := format_type(type_oid, NULL);
BEGIN
  -- Fast path, for a name that needs no quotes.
  IF qualified_name ~ '^[a-z0-9_]+\.[a-z0-9_]+$' THEN
    IF usage = 'result' THEN
      RETURN qualified_name;
    END IF;
    RETURN (SELECT qualified_name || CASE typtype WHEN 'c' THEN '.Input' ELSE '' END FROM pg_type WHERE oid = type_oid);
  END IF;
  RETURN (
    SELECT concat(
      CASE WHEN name COLLATE "C" ~ '^\w+\.\w+$' AND t.typname NOT IN ('Params', 'Result') THEN name
           ELSE regexp_replace(name COLLATE "C", '[^\w.]', '_', 'g') || '-'
                || left(encode(sha256(convert_to(format('%I.%I', n.nspname, t.typname), 'UTF8')), 'hex'), 12) END,
      CASE WHEN t.typtype = 'c' AND usage <> 'result' THEN '.Input' END)
    FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace, concat(n.nspname, '.', t.typname) AS name
    WHERE t.oid = type_oid);
END $$;

-- Appends `"keyword": value` to a schema that has at least one member, unless `value` is NULL.
CREATE OR REPLACE FUNCTION pgarachne.add_keyword(schema text, keyword text, value json) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN left(schema, -1) || coalesce(',"' || keyword || '":' || value::text, '') || '}';

CREATE OR REPLACE FUNCTION pgarachne.format_type_keyword(json_types text[], is_nullable boolean) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN '"type":' || CASE WHEN is_nullable THEN to_json(json_types || 'null'::text)
                         WHEN cardinality(json_types) > 1 THEN to_json(json_types)
                         ELSE to_json(json_types[1]) END::text;

-- For a type that is not a domain, an array, a composite or an enum.
-- A date in a result has no `format`, because it can be infinite or BC. A timestamp has no offset, so it never has one.
CREATE OR REPLACE FUNCTION pgarachne.get_scalar_schema(type_oid oid, modifier integer, is_nullable boolean, usage text)
RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  name constant text := format_type(type_oid, NULL);
  is_result constant boolean := usage = 'result';
  json_types constant text[] := CASE
    WHEN name = 'boolean' THEN '{boolean}'
    WHEN name = 'bigint' AND NOT is_result THEN '{integer,string}'
    WHEN name = 'numeric' AND NOT is_result THEN '{number,string}'
    WHEN name IN ('smallint', 'integer', 'bigint') THEN '{integer}'
    WHEN name IN ('numeric', 'real', 'double precision') THEN '{number}'
    WHEN name = 'record' THEN '{object}'
    ELSE '{string}' END;
  keywords text := pgarachne.format_type_keyword(json_types, is_nullable);
BEGIN
  IF name IN ('json', 'jsonb', 'anyarray') THEN
    keywords := NULL;
  ELSIF is_result AND json_types = '{number}' THEN
    keywords := format('"anyOf":[{%s},{"enum":["NaN","Infinity","-Infinity"]}]', keywords);
  END IF;
  RETURN '{' || concat_ws(',', keywords, CASE
    WHEN name = 'smallint' THEN '"minimum":-32768,"maximum":32767'
    WHEN name = 'integer' THEN '"format":"int32"'
    WHEN name = 'bigint' THEN '"format":"int64"'
    WHEN name = 'uuid' THEN '"format":"uuid"'
    WHEN name = 'date' AND NOT is_result THEN '"format":"date"'
    WHEN name = 'timestamp with time zone' AND NOT is_result THEN '"format":"date-time"'
    -- The modifier includes a header of 4 bytes.
    WHEN name IN ('character', 'character varying') AND modifier >= 4 THEN '"maxLength":' || modifier - 4
    END, '"x-pg-type":' || to_json(name)::text) || '}';
END $$;

-- With a few hundred labels in pg_enum, the planner would scan them all for each enum.
CREATE OR REPLACE FUNCTION pgarachne.get_enum_schema(type_oid oid, is_nullable boolean) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET enable_seqscan = off AS $$
DECLARE
  labels constant text[] := ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type_oid ORDER BY enumsortorder);
BEGIN
  RETURN format('{%s,%s"x-pg-type":%s}', pgarachne.format_type_keyword('{string}', is_nullable),
    '"enum":' || to_json(nullif(labels || CASE WHEN is_nullable THEN '{NULL}'::text[] END, '{}'))::text || ',',
    to_json(format_type(type_oid, NULL)));
END $$;

-- `dimension_count` is what a column declares. The result has no description: that is the column's or the argument's.
CREATE OR REPLACE FUNCTION pgarachne.get_type_schema(
  type_oid oid, modifier integer, dimension_count integer, is_nullable boolean, usage text
) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  resolved constant record := pgarachne.resolve_type(type_oid, modifier);
  has_json_cast boolean;
  schema text;
BEGIN
  -- to_json uses such a cast, as hstore and PostGIS have, and its output is unknown.
  IF usage = 'result' AND resolved.kind <> 'composite' AND resolved.base_oid >= 16384 THEN
    has_json_cast := EXISTS (
      SELECT FROM pg_cast WHERE (castsource, casttarget, castmethod) = (resolved.base_oid, 'json'::regtype, 'f'));
  END IF;
  dimension_count := coalesce(nullif(dimension_count, 0), resolved.dimension_count);
  IF resolved.kind = 'array'
     AND (usage = 'result' OR resolved.base_oid NOT IN ('int2vector'::regtype, 'oidvector'::regtype)) THEN
    schema := format('{%s,"items":%s}', pgarachne.format_type_keyword('{array}', is_nullable), CASE
      WHEN dimension_count > 1
      THEN pgarachne.get_type_schema(resolved.base_oid, resolved.modifier, dimension_count - 1, false, usage)
      ELSE pgarachne.get_type_schema(resolved.element_oid, resolved.modifier, 0,
                                     (SELECT NOT typnotnull FROM pg_type WHERE oid = resolved.element_oid), usage) END);
  ELSIF has_json_cast THEN
    schema := format('{"x-pg-type":%s}', to_json(format_type(resolved.base_oid, NULL)));
  ELSIF resolved.kind NOT IN ('composite', 'enum') THEN
    schema := pgarachne.get_scalar_schema(resolved.base_oid, resolved.modifier, is_nullable, usage);
    IF usage <> 'result' AND type_oid <> resolved.base_oid THEN
      schema := pgarachne.add_domain_keywords(schema, type_oid, resolved.base_oid, is_nullable);
    END IF;
  ELSIF usage = 'inline params' AND resolved.kind = 'enum' THEN
    schema := pgarachne.get_enum_schema(resolved.base_oid, is_nullable);
  ELSIF usage = 'inline params' THEN
    SELECT d.schema INTO schema FROM pgarachne.list_type_definitions(ARRAY[resolved.base_oid], is_nullable, usage) d;
  ELSE
    schema := format(CASE WHEN is_nullable THEN '{"anyOf":[%s,{"type":"null"}]}' ELSE '%s' END,
                     format('{"$ref":"#/$defs/%s"}', pgarachne.get_definition_name(resolved.base_oid, usage)));
  END IF;
  RETURN pgarachne.add_keyword(schema, 'x-pg-domain', to_json(format_type(nullif(type_oid, resolved.base_oid), NULL)));
END $$;

-- The comment of a user-defined type, or of the table whose row type it is.
-- It returns one row as a set so that the planner inlines it.
CREATE OR REPLACE FUNCTION pgarachne.find_type_comment(type_oid oid) RETURNS TABLE (type_comment text)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT CASE WHEN type_oid >= 16384 THEN coalesce(
    (SELECT description FROM pg_description WHERE (objoid, classoid, objsubid) = (type_oid, 'pg_type'::regclass, 0)),
    (SELECT description FROM pg_description WHERE (classoid, objsubid) = ('pg_class'::regclass, 0)
       AND objoid = (SELECT typrelid FROM pg_type WHERE oid = type_oid))) END;
END;

-- The schemas of the enums and composites among `type_oids`. Each distinct column type is mapped once.
-- A result has every column. Params may omit one, which makes it NULL, unless its domain is NOT NULL.
CREATE OR REPLACE FUNCTION pgarachne.list_type_definitions(type_oids oid[], is_nullable boolean, usage text)
RETURNS TABLE (type_oid oid, schema text)
LANGUAGE plpgsql STABLE PARALLEL SAFE
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN QUERY
  SELECT t.oid, pgarachne.get_enum_schema(t.oid, is_nullable)
  FROM pg_type t WHERE t.oid = ANY (type_oids) AND t.typtype = 'e';

  RETURN QUERY
  WITH composite AS MATERIALIZED (SELECT oid, typrelid FROM pg_type WHERE oid = ANY (type_oids) AND typtype = 'c'),
  field AS MATERIALIZED (
    SELECT attrelid, attnum, attname, atttypid, atttypmod, attndims::integer,
      attnotnull AND usage = 'result' OR atttypid >= 16384 AND (SELECT typnotnull FROM pg_type WHERE oid = atttypid)
        AS is_not_null,
      (SELECT description FROM pg_description
       WHERE (objoid, classoid, objsubid) = (attrelid, 'pg_class'::regclass, attnum)) AS description
    FROM pg_attribute
    WHERE attrelid = ANY (ARRAY(SELECT typrelid FROM composite)) AND attnum > 0 AND NOT attisdropped),
  field_type AS MATERIALIZED (
    SELECT *, pgarachne.get_type_schema(atttypid, atttypmod, attndims, NOT is_not_null, usage) AS type_schema,
      CASE WHEN usage <> 'result' AND atttypid >= 16384 THEN pgarachne.describe_domain_checks(atttypid) END AS checks
    FROM (SELECT DISTINCT atttypid, atttypmod, attndims, is_not_null FROM field) AS distinct_type,
      pgarachne.find_type_comment(atttypid))
  SELECT c.oid, format('{%s,"properties":{%s}%s%s,"x-pg-type":%s}', pgarachne.format_type_keyword('{object}', is_nullable),
    properties, ',"required":' || required::text, CASE WHEN usage <> 'result' THEN ',"additionalProperties":false' END,
    to_json(format_type(c.oid, NULL)))
  -- FULL, so that it is never a nested loop.
  FROM composite c FULL JOIN (
    SELECT attrelid,
      string_agg(to_json(attname)::text || ':' || pgarachne.add_keyword(
        type_schema, 'description', to_json(nullif(concat_ws(E'\n', coalesce(description, type_comment), checks), ''))),
        ',' ORDER BY attnum) AS properties,
      to_json(array_agg(attname ORDER BY attnum) FILTER (WHERE usage = 'result' OR is_not_null)) AS required
    FROM field FULL JOIN field_type USING (atttypid, atttypmod, attndims, is_not_null) GROUP BY attrelid
  ) AS fields ON attrelid = c.typrelid;
END $$;

-- The members of $defs, each as `"name":schema`, for the enums and composites that `type_oids` reach.
CREATE OR REPLACE FUNCTION pgarachne.list_definition_members(type_oids oid[], usage text)
RETURNS TABLE (type_oid oid, member text)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT d.type_oid, format('"%s":%s', pgarachne.get_definition_name(d.type_oid, usage),
    pgarachne.add_keyword(d.schema, 'description', to_json(type_comment)))
  FROM pgarachne.list_type_definitions(pgarachne.get_reachable_types(type_oids), false, usage) d,
    pgarachne.find_type_comment(d.type_oid);
END;

GRANT EXECUTE ON FUNCTION
  pgarachne.get_definition_name(oid, text),
  pgarachne.add_keyword(text, text, json),
  pgarachne.format_type_keyword(text[], boolean),
  pgarachne.get_scalar_schema(oid, integer, boolean, text),
  pgarachne.get_enum_schema(oid, boolean),
  pgarachne.get_type_schema(oid, integer, integer, boolean, text),
  pgarachne.find_type_comment(oid),
  pgarachne.list_type_definitions(oid[], boolean, text),
  pgarachne.list_definition_members(oid[], text)
TO PUBLIC;
