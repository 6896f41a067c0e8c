-- The OpenAPI paths of webhook functions, each preceded by a comma. They are not methods, so describe_methods omits them.
CREATE OR REPLACE FUNCTION pgarachne.format_openapi_webhook_paths(database_path text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (
    SELECT coalesce(string_agg(format(
      ',%1$s:{"get":{"operationId":%2$s,%4$s},"post":{"operationId":%3$s,%4$s,"requestBody":{"content":{"*/*":{}}}}}',
      to_json(database_path || '/webhook/' || pgarachne.percent_encode(method)),
      to_json(method || '.webhook.get'), to_json(method || '.webhook.post'),
      format('"tags":[%s],"summary":%s,"description":%s,"responses":{%s,"default":{"$ref":"#/components/responses/Error"}}',
        to_json(n.nspname), to_json(split_part(description, E'\n', 1)), to_json(description),
        CASE p.prorettype
          WHEN 'void'::regtype THEN '"204":{"description":"The call has committed."}'
          WHEN 'pgarachne.http_response'::regtype
          THEN '"2XX":{"description":"The function sets the status, the headers and the body.","content":{"*/*":{}}}'
          ELSE '"200":{"description":"The result.","content":{"application/json":{"schema":{}}}}' END)), '' ORDER BY method), '')
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace, pgarachne.classify_function(p) c,
      concat(pgarachne.quote_method_identifier(n.nspname), '.', pgarachne.quote_method_identifier(p.proname)) AS method,
      coalesce(nullif(pgarachne.parse_comment(obj_description(p.oid, 'pg_proc')) ->> '', ''), 'No description') AS description
    WHERE p.oid = ANY (ARRAY(SELECT objid FROM pg_depend
                             WHERE (refclassid, refobjid, classid)
                                 = ('pg_type'::regclass, 'pgarachne.http_request'::regtype, 'pg_proc'::regclass)))
      AND p.pronargs = 1 AND p.proargtypes[0] = 'pgarachne.http_request'::regtype AND c.exclusion_reason IS NULL
      AND has_schema_privilege(n.oid, 'USAGE') AND pgarachne.granted_by_name(p.oid));
END $$;

GRANT EXECUTE ON FUNCTION pgarachne.format_openapi_webhook_paths(text) TO PUBLIC;
