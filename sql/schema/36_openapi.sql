-- OpenAPI 3.1. It is assembled as text, which keeps members in a readable order and is faster than nesting jsonb.

-- The gateway's routes, keyed by their path relative to the database's path.
CREATE OR REPLACE FUNCTION pgarachne.get_openapi_routes() RETURNS json
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT $json${
  "/jsonrpc": {"post": {
    "operationId": "jsonrpc", "tags": ["Gateway"], "summary": "Call a method, or a batch of them",
    "parameters": [{"name": "atomic", "in": "query", "schema": {"type": "boolean", "default": false},
      "description": "Run a batch in one transaction, so that all of its calls commit or none."}],
    "requestBody": {"required": true, "content": {"application/json": {"schema": {"oneOf": [
      {"$ref": "#/components/schemas/JsonRpcRequest"},
      {"type": "array", "minItems": 1, "items": {"$ref": "#/components/schemas/JsonRpcRequest"}}]}}}},
    "responses": {
      "200": {"description": "The result, or a reply for each call of a batch.",
        "content": {"application/json": {"schema": {"oneOf": [
          {"$ref": "#/components/schemas/JsonRpcResponse"},
          {"type": "array", "items": {"oneOf": [
            {"$ref": "#/components/schemas/JsonRpcResponse"}, {"$ref": "#/components/schemas/JsonRpcError"}]}}]}}}},
      "204": {"description": "The notification has run."},
      "429": {"$ref": "#/components/responses/RateLimited"},
      "default": {"$ref": "#/components/responses/Error"}}}},
  "/file": {"post": {
    "operationId": "file", "tags": ["Gateway"], "summary": "Download what a file function returns",
    "requestBody": {"required": true, "content": {"application/json": {"schema": {
      "type": "object", "required": ["method"], "properties": {
        "method": {"type": "string"},
        "params": {},
        "options": {"type": "object", "properties": {
          "filename": {"type": "string"},
          "format": {"const": "csv", "description": "Send the rows of any set-returning function as CSV."},
          "force_zip": {"type": "boolean", "default": false},
          "compression_level": {"type": "integer", "minimum": 0, "maximum": 9, "default": 6}}},
        "idempotencyKey": {"type": "string", "maxLength": 256}}}}}},
    "responses": {
      "200": {"$ref": "#/components/responses/File"},
      "429": {"$ref": "#/components/responses/RateLimited"},
      "default": {"$ref": "#/components/responses/Error"}}}},
  "/token": {"post": {
    "operationId": "token", "tags": ["Gateway"], "summary": "Exchange a user name and a password for a JWT",
    "security": [{"BasicAuth": []}],
    "responses": {
      "200": {"description": "The token.", "content": {"application/json": {"schema": {
        "type": "object", "required": ["token", "token_type", "expires_in"], "properties": {
          "token": {"type": "string"},
          "token_type": {"const": "Bearer"},
          "expires_in": {"type": "integer", "description": "Seconds"}}}}}},
      "default": {"$ref": "#/components/responses/Error"}}}},
  "/sse": {"get": {
    "operationId": "sse", "tags": ["Gateway"], "summary": "Stream the events of channels",
    "parameters": [
      {"name": "channels", "in": "query", "required": true, "schema": {"type": "string"},
        "description": "Channel names, separated by commas."},
      {"name": "durable", "in": "query", "schema": {"type": "boolean", "default": false},
        "description": "Stream the stored events of pgarachne.publish_event, whose ids resume on any gateway."},
      {"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"},
        "description": "Replay the events after this one."}],
    "responses": {
      "200": {"description": "Server-sent events, each a JSON object with a channel and its data.",
        "content": {"text/event-stream": {"schema": {"type": "string"}}}},
      "default": {"description": "The stream request was rejected.", "content": {"application/json": {"schema": {
        "type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}}}}}}}
}$json$::json $$;

-- For the files that follow: adds `routes`, in the form of get_openapi_routes(), to that function's constant.
CREATE OR REPLACE PROCEDURE pgarachne.add_openapi_routes(routes json)
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format(
    'CREATE OR REPLACE FUNCTION pgarachne.get_openapi_routes() RETURNS json LANGUAGE sql IMMUTABLE PARALLEL SAFE AS %L',
    format('SELECT %L::json', (
      SELECT json_object_agg(key, value)
      FROM (SELECT * FROM json_each(pgarachne.get_openapi_routes()) UNION ALL SELECT * FROM json_each(routes)) AS route)));
END $$;

-- The paths of one method besides its /rpc/ path, each as `,"path":{...}`. `encoded_method` is for use in a URL.
CREATE OR REPLACE FUNCTION pgarachne.make_openapi_extra_paths(
  database_path text, id text, encoded_method text, schema text, description text, kind text, parameters text,
  name text
) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$ SELECT ''::text $$;

-- For the files that follow: appends `expression`, which may be NULL, to the body of make_openapi_extra_paths().
CREATE OR REPLACE PROCEDURE pgarachne.add_openapi_method_path(expression text)
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE (
    SELECT format('CREATE OR REPLACE FUNCTION %s(%s) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS %L',
                  oid::regproc, pg_get_function_arguments(oid), format($sql$%s || coalesce(',' || (%s), '')$sql$, prosrc, expression))
    FROM pg_proc WHERE oid = 'pgarachne.make_openapi_extra_paths(text,text,text,text,text,text,text,text)'::regprocedure);
END $$;
REVOKE ALL ON PROCEDURE pgarachne.add_openapi_routes(json), pgarachne.add_openapi_method_path(text) FROM PUBLIC;

-- Some generators decode a path twice, and fail on a percent sign in a name, so % is escaped as ~25, and ~ as ~7E.
CREATE OR REPLACE FUNCTION pgarachne.make_openapi_method_path(
  database_path text, id text, method text, schema text, description text, kind text
) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN concat(
  to_json(database_path || '/rpc/' || CASE
    WHEN strpos(method, '"') = 0 THEN method
    ELSE pgarachne.percent_encode(replace(replace(method, '~', '~7E'), '%', '~25')) END),
  ':{"post":{"operationId":"', id, '","tags":[', to_json(schema),
  '],"summary":', to_json(split_part(description, E'\n', 1)),
  ',"description":', to_json(concat(
    description, E'\n\nThis path is documentation only. To call the method, POST this to ',
    pgarachne.get_public_path(), database_path, CASE kind WHEN 'file' THEN '/file' ELSE '/jsonrpc' END, E':\n\n    {',
    CASE kind WHEN 'rpc' THEN '"jsonrpc":"2.0",' END, '"method":', to_json(method), ',"params":{}',
    CASE kind WHEN 'rpc' THEN ',"id":1' END, '}')),
  ',"requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/', id, '.Params"}}}},'
  '"responses":{"200":',
  CASE kind WHEN 'file' THEN '{"$ref":"#/components/responses/File"}' ELSE
    '{"description":"The result.","content":{"application/json":{"schema":{"type":"object","required":["result"],'
    '"properties":{"result":{"$ref":"#/components/schemas/' || id || '.Result"}}}}}}' END,
  ',"429":{"$ref":"#/components/responses/RateLimited"},"default":{"$ref":"#/components/responses/Error"}}}}');

CREATE OR REPLACE FUNCTION pgarachne.format_openapi_document(server_url_base text, db_name text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '64MB' AS $$
  -- The path is a column, because a function is not inlined if it repeats an argument that is a subquery.
  WITH listed AS (SELECT *, (SELECT pgarachne.make_database_path(db_name)) AS database_path FROM pgarachne.describe_methods(true))
  SELECT format($json${
    "openapi": "3.1.0",
    "info": {"title": %s, "version": "1", "description": "The methods that the caller may call."},
    "servers": [{"url": %s}],
    "security": [{"BearerAuth": []}, {"BasicAuth": []}, {"SessionCookie": []}%s],
    "paths": {%s%s%s},
    "components": {
      "securitySchemes": {
        "BearerAuth": {"type": "http", "scheme": "bearer", "description": "A JWT or an API token."},
        "SessionCookie": {"type": "apiKey", "in": "cookie", "name": %s},
        "BasicAuth": {"type": "http", "scheme": "basic"}},
      "responses": {
        "Error": {"description": "The call failed. The HTTP status and the error's code say why.",
          "content": {"application/json": {"schema": {"$ref": "#/components/schemas/JsonRpcError"}}}},
        "RateLimited": {"description": "A rate limit (code -32013) or a login limit (-32004) rejected the call.",
          "headers": {
            "Retry-After": {"description": "The seconds to wait.", "schema": {"type": "integer"}},
            "RateLimit": {"description": "The remaining calls under each limit.", "schema": {"type": "string"}},
            "RateLimit-Policy": {"description": "The quota and window of each limit.", "schema": {"type": "string"}}},
          "content": {"application/json": {"schema": {"$ref": "#/components/schemas/JsonRpcError"}}}},
        "File": {"description": "The one file, a ZIP archive of several, or CSV.",
          "content": {"application/octet-stream": {}, "application/zip": {}, "text/csv": {}}}},
      "schemas": {
        "JsonRpcRequest": {"type": "object", "required": ["method"], "properties": {
          "jsonrpc": {"const": "2.0"},
          "method": {"type": "string", "maxLength": 256},
          "params": {},
          "id": {"type": ["string", "number", "null"]},
          "idempotencyKey": {"type": "string", "maxLength": 256}}},
        "JsonRpcResponse": {"type": "object", "required": ["jsonrpc", "result", "id"], "properties": {
          "jsonrpc": {"const": "2.0"},
          "result": {},
          "id": {"type": ["string", "number", "null"]}}},
        "JsonRpcError": {"type": "object", "required": ["jsonrpc", "error", "id"], "properties": {
          "jsonrpc": {"const": "2.0"},
          "error": {"type": "object", "required": ["code", "message"], "properties": {
            "code": {"type": "integer"},
            "message": {"type": "string"},
            "data": {"type": "object", "additionalProperties": true,
              "properties": {"request_id": {"type": "string"}, "sqlstate": {"type": "string"}}}}},
          "id": {"type": ["string", "number", "null"]}}}%s%s}}}$json$,
    to_json(db_name), to_json(coalesce(nullif(rtrim(server_url_base, '/'), ''), '/')),
    CASE WHEN current_setting('pgarachne.anonymous', true) = 'on' THEN ', {}' END,
    (SELECT string_agg(format('%s:%s', to_json(pgarachne.make_database_path(db_name) || key), value), ',')
     FROM json_each(pgarachne.get_openapi_routes())),
    string_agg(CASE WHEN kind = 'upload' THEN '' ELSE ',' || pgarachne.make_openapi_method_path(
      database_path, id, method, schema, description, kind) END
      || pgarachne.make_openapi_extra_paths(database_path, id,
           pgarachne.percent_encode(method), schema, description, kind, parameters, name), ''),
    pgarachne.format_openapi_webhook_paths(pgarachne.make_database_path(db_name)),
    to_json(concat(CASE WHEN starts_with(server_url_base, 'https:') THEN '__Host-' END, 'pgspindle_session_',
                   pgarachne.percent_encode(db_name))),
    string_agg(concat(',"', id, '.Params":', parameters, ',"', id, '.Result":', result), ''),
    ',' || pgarachne.format_type_components(ARRAY(SELECT unnest(params_type_oids) FROM listed),
                                            ARRAY(SELECT unnest(result_type_oids) FROM listed)))
  FROM listed
$$;

CREATE OR REPLACE FUNCTION pgarachne.generate_openapi_spec(
  server_url_base text, db_name text DEFAULT current_database()
) RETURNS jsonb
LANGUAGE sql STABLE
RETURN pgarachne.format_openapi_document(server_url_base, coalesce(db_name, current_database()))::jsonb;
COMMENT ON FUNCTION pgarachne.generate_openapi_spec(text, text) IS
  'OpenAPI 3.1 for the methods that the current role may call. server_url_base is like https://api.example.com.';

GRANT EXECUTE ON FUNCTION
  pgarachne.get_openapi_routes(),
  pgarachne.make_openapi_method_path(text, text, text, text, text, text),
  pgarachne.make_openapi_extra_paths(text, text, text, text, text, text, text, text),
  pgarachne.format_openapi_document(text, text),
  pgarachne.generate_openapi_spec(text, text)
TO PUBLIC;
