-- Why a function that looks like a method is not listed for any caller, or is listed under a name that needs quotes.
-- These are not findings: a schema can have helper functions that nobody should call.
, caller_grants AS MATERIALIZED (
  SELECT DISTINCT unnest(grantees) AS grantee, schema_oids FROM caller_access
), granted_functions AS MATERIALIZED (
  SELECT f.*, f.oid IN (SELECT function_oid FROM called_functions) AS is_listed
  FROM user_functions f
  -- A grant suggests a method, unless a policy, a default, a view or another function depends on the function.
  WHERE (f.is_exposed OR f.takes_jsonb OR f.nspname = 'api' OR NOT f.named_grantees <@ ARRAY[f.proowner]
         AND f.oid NOT IN (SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_proc'::regclass))
    AND NOT EXISTS (SELECT FROM hooks WHERE hooks.oid = f.oid)
)
SELECT signature, note FROM granted_functions f, LATERAL (SELECT CASE
  WHEN is_listed AND pronargs = 1 AND proargtypes[0] = 'pgarachne.http_request'::regtype
    THEN 'is a webhook function: only the webhook route calls it, and only OpenAPI lists it.'
  WHEN is_listed THEN CASE WHEN (nspname || proname) COLLATE "C" ~ '[A-Z]' THEN format(
    'is called as %s.%s, with the quotes: an unquoted name is folded to lower case.',
    pgarachne.quote_method_identifier(nspname), pgarachne.quote_method_identifier(proname)) END
  WHEN exclusion_reason IS NOT NULL THEN format('is not listed: %s.', exclusion_reason)
  WHEN NOT named_grantees && ARRAY(SELECT DISTINCT grantee FROM caller_grants) THEN CASE
    WHEN (SELECT oid FROM service) = ANY (array_remove(named_grantees, proowner))
    THEN 'is not listed: it is granted to the service login and to no caller, as a login function should be.'
    ELSE 'is not listed: no caller holds EXECUTE on it by name. DROP FUNCTION also drops the grants.' END
  WHEN NOT EXISTS (SELECT FROM unnest(named_grantees) AS named_grantee
                   WHERE ((named_grantee, pronamespace) IN (SELECT grantee, unnest(schema_oids) FROM caller_grants)) IS TRUE)
    THEN format('is not listed: no caller that holds EXECUTE on it has USAGE on schema %I.', nspname)
  ELSE 'is not listed: its overload with one jsonb input takes every call.' END) AS explanation (note)
WHERE note IS NOT NULL
ORDER BY signature COLLATE "C"
