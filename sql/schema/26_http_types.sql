-- The argument and result types of upload functions and webhook functions. The gateway writes the first two in binary
-- form, so the order and the types of their fields are fixed.
DO $$
BEGIN
  IF to_regtype('pgarachne.upload') IS NULL THEN
    CREATE TYPE pgarachne.upload AS (filename text, media_type text, content bytea);
  END IF;
  IF to_regtype('pgarachne.http_request') IS NULL THEN
    CREATE TYPE pgarachne.http_request AS (method text, query jsonb, headers jsonb, body bytea);
  END IF;
  IF to_regtype('pgarachne.http_response') IS NULL THEN
    CREATE TYPE pgarachne.http_response AS (status integer, headers jsonb, body bytea);
  END IF;
END $$;
COMMENT ON TYPE pgarachne.upload IS 'An uploaded file. The sender chooses its name and its media type.';
COMMENT ON TYPE pgarachne.http_request IS 'The input of a webhook function.';
COMMENT ON TYPE pgarachne.http_response IS 'The HTTP response of a webhook function.';
GRANT USAGE ON TYPE pgarachne.upload, pgarachne.http_request, pgarachne.http_response TO PUBLIC;

-- The types that take files: pgarachne.upload, domains over it, arrays of those, and domains over the arrays.
-- `element_oid` is NULL unless the type is an array.
CREATE OR REPLACE FUNCTION pgarachne.list_upload_types() RETURNS TABLE (type_oid oid, element_oid oid)
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 2 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  RETURN QUERY
    WITH RECURSIVE upload_type (oid, element) AS (
      SELECT 'pgarachne.upload'::regtype::oid, NULL::oid
      UNION
      SELECT t.oid, CASE WHEN t.typelem = base.oid THEN base.oid ELSE base.element END
      FROM upload_type AS base, LATERAL (
        SELECT oid, typelem, typbasetype FROM pg_type WHERE oid = ANY (ARRAY(
          SELECT objid FROM pg_depend
          WHERE (refclassid, refobjid, classid) = ('pg_type'::regclass, base.oid, 'pg_type'::regclass))) OFFSET 0) AS t
      WHERE t.typbasetype = base.oid OR t.typelem = base.oid AND base.element IS NULL)
    TABLE upload_type;
END $$;
GRANT EXECUTE ON FUNCTION pgarachne.list_upload_types() TO PUBLIC;

-- The response as the gateway reads it. It is validated here, so that an invalid one rolls the call back.
CREATE OR REPLACE FUNCTION pgarachne.format_http_response(response pgarachne.http_response) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  headers constant jsonb := coalesce(nullif(response.headers, 'null'), '{}');
  max_header_bytes constant integer := 16384;
BEGIN
  IF response.status NOT BETWEEN 200 AND 599 THEN
    RAISE EXCEPTION 'http_response.status must be from 200 to 599';
  ELSIF jsonb_typeof(headers) <> 'object' THEN
    RAISE EXCEPTION 'http_response.headers must be a JSON object';
  ELSIF octet_length(headers::text) > max_header_bytes THEN
    RAISE EXCEPTION 'http_response.headers is larger than % bytes', max_header_bytes;
  ELSIF EXISTS (SELECT FROM jsonb_each(headers)
                WHERE key COLLATE "C" !~ '^[\w!#$%&''*+.^`|~-]+$' OR jsonb_typeof(value) IN ('object', 'array')) THEN
    RAISE EXCEPTION 'http_response.headers must have HTTP header names as keys, and scalars as values';
  END IF;
  RETURN json_build_object(
    'status', coalesce(response.status, CASE WHEN response.body IS NULL THEN 204 ELSE 200 END),
    'headers', (SELECT json_object_agg(lower(key COLLATE "C"), value) FROM jsonb_each_text(headers) WHERE value IS NOT NULL),
    'body', replace(encode(response.body, 'base64'), E'\n', ''));
END $$;
GRANT EXECUTE ON FUNCTION pgarachne.format_http_response(pgarachne.http_response) TO PUBLIC;
