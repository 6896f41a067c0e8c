-- The OpenAPI paths of upload functions.

-- The schema of a form: `parameters`, with each pgarachne.upload replaced by a file.
CREATE OR REPLACE FUNCTION pgarachne.make_form_schema(parameters json) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  -- `format` is for the generators that do not know contentMediaType yet.
  file_schema constant json := '{"type":"string","format":"binary","contentMediaType":"application/octet-stream"}';
BEGIN
  RETURN (
    SELECT json_build_object(
      'type', 'object', 'required', coalesce(parameters -> 'required', '[]'),
      'properties', json_object_agg(key, CASE
        WHEN strpos(value::text, '/pgarachne.upload.Input"') = 0 THEN value
        WHEN value -> 'items' IS NULL THEN file_schema
        ELSE json_build_object('type', 'array', 'items', file_schema) END))
    FROM json_each(parameters -> 'properties'));
END $$;

-- PL/pgSQL, so that a listing without upload functions does not plan it.
CREATE OR REPLACE FUNCTION pgarachne.make_openapi_upload_path(
  database_path text, id text, encoded_method text, schema text, description text, parameters json
) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN format(
    '%s:{"post":{"operationId":"%2$s.upload","tags":[%3$s],"summary":%4$s,"description":%5$s,'
    '"parameters":[{"name":"Idempotency-Key","in":"header","schema":{"type":"string","maxLength":256}}],'
    '"requestBody":{"required":true,"content":{"multipart/form-data":{"schema":%6$s}}},'
    '"responses":{"200":{"description":"The result.","content":{"application/json":{"schema":{"type":"object",'
    '"required":["result"],"properties":{"result":{"$ref":"#/components/schemas/%2$s.Result"}}}}}},'
    '"default":{"$ref":"#/components/responses/Error"}}}}',
    to_json(database_path || '/upload/' || encoded_method), id, to_json(schema),
    to_json(split_part(description, E'\n', 1)), to_json(description), pgarachne.make_form_schema(parameters));
END $$;

-- A method with an ordinary overload has the kind rpc, so the params decide.
CALL pgarachne.add_openapi_method_path($$
  CASE WHEN strpos(parameters, '/pgarachne.upload.Input"') > 0
       THEN pgarachne.make_openapi_upload_path(database_path, id, encoded_method, schema, description, parameters::json) END$$);

GRANT EXECUTE ON FUNCTION
  pgarachne.make_form_schema(json),
  pgarachne.make_openapi_upload_path(text, text, text, text, text, json)
TO PUBLIC;
