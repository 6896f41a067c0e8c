-- OpenRPC. It describes the jsonrpc route, so file functions are omitted.

-- OpenRPC lists params one by one, the required ones first.
CREATE OR REPLACE FUNCTION pgarachne.make_openrpc_params(parameters json) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  -- Schema generators often put the whole schema behind one $ref, whose first four segments point to `parameters`.
  object json := CASE WHEN parameters -> 'properties' IS NULL AND parameters -> '$ref' IS NOT NULL
                      THEN parameters #> (string_to_array(parameters ->> '$ref', '/'))[5:] ELSE parameters END;
  required jsonb := coalesce(object -> 'required', '[]');
BEGIN
  RETURN (
    SELECT coalesce(json_agg(json_build_object('name', key, 'required', required ? key, 'schema', value)
                             ORDER BY NOT required ? key, property_index), '[]')
    FROM json_each(object -> 'properties') WITH ORDINALITY AS property (key, value, property_index) WHERE key <> '');
END
$$;

CREATE OR REPLACE FUNCTION pgarachne.make_openrpc_document(base_url text) RETURNS json
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '64MB' AS $$
  WITH listed AS (SELECT * FROM pgarachne.describe_methods(true) WHERE kind = 'rpc' OR is_upload_optional)
  SELECT format(
    '{"openrpc":"1.3.2","info":{"title":%s,"version":"1"},"servers":[{"name":%1$s,"url":%2$s}],'
    '"methods":[%s],"components":{"schemas":{%s}}}',
    to_json(current_database()), to_json(base_url || '/jsonrpc'),
    string_agg(format(
      '{"name":%s,"summary":%s,"description":%s,"paramStructure":"%6$s","params":%4$s,'
      '"x-params-schema":{"$ref":"#/components/schemas/%5$s.Params"},'
      '"result":{"name":"result","schema":{"$ref":"#/components/schemas/%5$s.Result"}}}',
      to_json(method), to_json(split_part(description, E'\n', 1)), to_json(description),
      pgarachne.make_openrpc_params(parameters::json), id,
      CASE WHEN is_positional THEN 'either' ELSE 'by-name' END), ','),
    string_agg(format('"%1$s.Params":%2$s,"%1$s.Result":%3$s', id, parameters, result), ',')
      || coalesce(',' || pgarachne.format_type_components(ARRAY(SELECT unnest(params_type_oids) FROM listed),
                                                          ARRAY(SELECT unnest(result_type_oids) FROM listed)), ''))::json
  FROM listed
$$;

CREATE OR REPLACE FUNCTION pgarachne.discover(params jsonb DEFAULT '{}') RETURNS json
LANGUAGE sql STABLE
RETURN pgarachne.make_openrpc_document(
  coalesce(nullif(current_setting('pgarachne.base_url', true), ''), pgarachne.make_database_path(current_database())));
COMMENT ON FUNCTION pgarachne.discover(jsonb) IS 'The method rpc.discover: OpenRPC for what the current role may call.';

GRANT EXECUTE ON FUNCTION
  pgarachne.make_openrpc_params(json),
  pgarachne.make_openrpc_document(text),
  pgarachne.discover(jsonb)
TO PUBLIC;
