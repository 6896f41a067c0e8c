SELECT format('%s names %s(%s), which does not exist.', setting, name, arguments),
  format('Create that function, or change %s.', setting)
FROM hooks WHERE oid IS NULL
UNION ALL
-- DB_LOGIN_FUNCTION runs as the service login, and DB_PRE_REQUEST as each caller.
SELECT format('%s may not run %s, which %s names.', executor.name, f.signature, hooks.setting),
  format('GRANT USAGE ON SCHEMA %I TO %s; GRANT EXECUTE ON FUNCTION %s TO %2$s;', f.nspname, executor.name, f.signature)
FROM hooks JOIN user_functions f USING (oid), LATERAL (
  SELECT oid, name FROM service WHERE hooks.setting = 'DB_LOGIN_FUNCTION'
  UNION ALL
  SELECT oid, name FROM token_roles r
  WHERE hooks.setting = 'DB_PRE_REQUEST' AND (r.oid IN (
    SELECT role_oid FROM role_access WHERE (access_id IN (SELECT DISTINCT access_id FROM callable_methods)) IS TRUE)) IS TRUE
) AS executor
WHERE NOT (has_schema_privilege(executor.oid, f.pronamespace, 'USAGE')
           AND has_function_privilege(executor.oid, f.oid, 'EXECUTE'))
UNION ALL
-- The grant may be to a group. Another grantor's grant is removed together with its grant option.
SELECT format('%s can call the login function %s directly, and so guess passwords without a login limit.',
              caller.name, f.signature),
  concat(
    (SELECT format('REVOKE GRANT OPTION FOR EXECUTE ON FUNCTION %s FROM %s CASCADE; ', f.signature,
                   string_agg(grantee::regrole::text, ', '))
     FROM aclexplode(f.proacl) WHERE is_grantable AND grantor = f.proowner HAVING count(*) > 0),
    format('REVOKE EXECUTE ON FUNCTION %s FROM %s; GRANT EXECUTE ON FUNCTION %1$s TO %3$s;', f.signature,
           (SELECT string_agg(DISTINCT grantee::regrole::text, ', ') FROM unnest(f.named_grantees) AS grantee
            WHERE pg_has_role(caller.oid, grantee, 'USAGE')),
           service.name))
FROM hooks JOIN user_functions f USING (oid), service, token_roles caller
WHERE hooks.setting = 'DB_LOGIN_FUNCTION'
  AND (caller.oid IN (
    SELECT role_oid FROM role_access WHERE access_id = ANY (ARRAY(
      SELECT access_id FROM callable_methods
      WHERE function_oid = (SELECT oid FROM hooks WHERE setting = 'DB_LOGIN_FUNCTION'))))) IS TRUE
