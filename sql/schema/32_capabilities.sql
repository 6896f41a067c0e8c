-- Helpers of the listings.

CREATE OR REPLACE FUNCTION pgarachne.get_api_prefix() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(nullif(current_setting('pgarachne.api_prefix', true), ''), 'db');

-- The path of PUBLIC_URL, which a proxy removes from each request.
CREATE OR REPLACE FUNCTION pgarachne.get_public_path() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(current_setting('pgarachne.public_path', true), '');

CREATE OR REPLACE FUNCTION pgarachne.percent_encode(segment text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  unreserved constant bytea := 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.~-';
BEGIN
  IF segment COLLATE "C" ~ '^[\w.~-]*$' THEN
    RETURN segment;
  END IF;
  RETURN (
    SELECT string_agg(CASE WHEN position(byte IN unreserved) > 0 THEN encode(byte, 'escape')
                           ELSE '%' || upper(encode(byte, 'hex')) END, '' ORDER BY byte_index)
    FROM convert_to(segment, 'UTF8') AS bytes, generate_series(1, length(bytes)) AS byte_index,
      substr(bytes, byte_index, 1) AS byte);
END
$$;

CREATE OR REPLACE FUNCTION pgarachne.make_database_path(database text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN '/' || pgarachne.get_api_prefix() || '/' || pgarachne.percent_encode(database);

-- Unlike quote_ident it leaves keywords unquoted, since a method name is never parsed as SQL.
CREATE OR REPLACE FUNCTION pgarachne.quote_method_identifier(identifier text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN identifier COLLATE "C" ~ '^[a-z_][a-z0-9_]*$' THEN identifier ELSE quote_ident(identifier) END;

-- Whether the function's rows, declared as OUT parameters or as a composite type, have a path and a content.
CREATE OR REPLACE FUNCTION pgarachne.is_file_function(function oid) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
  RETURN (
    SELECT count(*) = 2
    FROM pg_catalog.pg_proc p, LATERAL (
      SELECT name, type FROM unnest(p.proargnames, p.proallargtypes, p.proargmodes) AS argument (name, type, mode)
      WHERE mode IN ('o', 'b', 't')
      UNION
      SELECT a.attname, a.atttypid
      FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid WHERE t.oid = p.prorettype
    ) AS output
    WHERE p.oid = $1 AND p.proretset
      AND (output.name, output.type)
        IN (('path', 'pg_catalog.text'::regtype), ('content', 'pg_catalog.bytea'::regtype)));
END
$$;

-- The JSON Schema for a PARAMS block. A property whose value is a string gets that string as its type if it is a JSON
-- or common SQL type name, and otherwise as its description.
CREATE OR REPLACE FUNCTION pgarachne.make_params_schema(properties json) RETURNS json
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
  IF properties::jsonb @? 'strict $.* ? (@.type() != "object")' THEN
    -- The block is a complete schema, although only its properties are expected.
    IF properties ->> 'type' = 'object' AND json_typeof(properties -> 'properties') = 'object' THEN
      RETURN properties;
    END IF;
    SELECT json_object_agg(key, CASE WHEN json_typeof(value) = 'object' THEN value
                                     WHEN json_typeof(value) <> 'string' THEN '{}'
                                     WHEN type_name IS NOT NULL THEN json_build_object('type', type_name)
                                     ELSE json_build_object('description', value) END)
    INTO properties FROM json_each(properties), jsonb_extract_path_text(
      '{"string": "string", "text": "string", "varchar": "string", "integer": "integer", "int": "integer",
        "smallint": "integer", "bigint": "integer", "number": "number", "numeric": "number", "float": "number",
        "boolean": "boolean", "bool": "boolean", "array": "array", "object": "object"}', value #>> '{}') AS type_name;
  END IF;
  RETURN json_build_object('type', 'object', 'properties', coalesce(properties, '{}'));
END
$$;

-- Changes whenever capabilities() may have changed for the current role, at a fraction of its cost: every update of a
-- catalog row gives that row a new xmin. Objects of initdb, with OIDs below 16384, are never listed.
CREATE OR REPLACE FUNCTION pgarachne.get_catalog_version() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  RETURN (
    SELECT concat_ws(' ', current_user, count(*), sum(hashoidextended(object, row_xmin::text::bigint)),
                     pgarachne.get_type_fingerprint())
    FROM (
      SELECT oid, xmin FROM pg_proc WHERE oid >= 16384
      UNION ALL
      SELECT oid, xmin FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
      UNION ALL
      SELECT objoid, xmin FROM pg_description WHERE objoid >= 16384 AND classoid = 'pg_proc'::regclass
      UNION ALL
      SELECT * FROM pgarachne.list_extension_functions()
      UNION ALL
      SELECT oid, '0' FROM pg_roles WHERE pg_has_role(oid, 'USAGE')
    ) AS catalog (object, row_xmin));
END
$$;

GRANT EXECUTE ON FUNCTION
  pgarachne.get_api_prefix(),
  pgarachne.get_public_path(),
  pgarachne.percent_encode(text),
  pgarachne.make_database_path(text),
  pgarachne.quote_method_identifier(text),
  pgarachne.is_file_function(oid),
  pgarachne.make_params_schema(json),
  pgarachne.get_catalog_version()
TO PUBLIC;
