-- Callable functions that use the upload or webhook types in a way that those routes do not recognize.
, http_types AS MATERIALIZED (
  SELECT root_oid AS argument_type, array_agg(type_oid) AS reachable_types
  FROM pgarachne.list_reachable_types(ARRAY(SELECT DISTINCT unnest(proargtypes::oid[]) FROM user_functions))
  WHERE type_oid IN ('pgarachne.http_request'::regtype, 'pgarachne.upload'::regtype)
  GROUP BY root_oid
), http_arguments AS MATERIALIZED (
  SELECT f.signature, f.pronargs, argument_type, reachable_types
  FROM http_types JOIN user_functions f ON argument_type = ANY (f.proargtypes::oid[])
  WHERE (f.oid IN (SELECT function_oid FROM called_functions)) IS TRUE
)
SELECT format('%s is not a webhook function, because a pgarachne.http_request is not its only input. It is an ordinary '
              'method, whose callers can pass any request.', signature),
  format('Give it one argument, of exactly that type. If it is a helper, revoke EXECUTE on %s from its callers.', signature)
FROM http_arguments
WHERE 'pgarachne.http_request'::regtype = ANY (reachable_types)
  AND NOT (pronargs = 1 AND argument_type = 'pgarachne.http_request'::regtype)
UNION
SELECT format('%s cannot receive a file in its argument of type %s.', signature, argument_type::regtype),
  'Declare the argument as pgarachne.upload, an array of it, or a domain over either.'
FROM http_arguments
WHERE 'pgarachne.upload'::regtype = ANY (reachable_types)
  AND argument_type NOT IN (SELECT type_oid FROM pgarachne.list_upload_types())
ORDER BY 1
