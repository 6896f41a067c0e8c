-- The prefix of each of doctor's queries. $1 holds the gateway's settings.
-- A file in checks/ returns a problem and its fix for each finding. Its name is the id of the check.
WITH settings AS (
  -- From PostgreSQL 16 a role can be granted to a member once per grantor, each time with SET and INHERIT options.
  SELECT *, current_setting('server_version_num')::integer >= 160000 AS has_membership_options
  FROM jsonb_to_record($1::jsonb) AS setting (
    db_user text, anon_role text, jwt_allowed_roles text[], basic_auth boolean, max_total_conns integer,
    pre_request text, login_function text, has_sessions boolean, has_passkeys boolean)
), service AS (
  -- A GRANT without the SET option keeps that of an existing grant.
  SELECT r.*, quote_ident(r.rolname) AS name,
    CASE WHEN has_membership_options THEN ' WITH SET TRUE' END AS set_option_clause
  FROM pg_roles r, settings WHERE r.rolname = settings.db_user
), memberships AS (
  SELECT m.roleid, m.member, m.grantor, m.admin_option,
    coalesce((to_jsonb(m) -> 'set_option')::boolean, true) AS set_option,
    coalesce((to_jsonb(m) -> 'inherit_option')::boolean, false) AS inherit_option
  FROM pg_auth_members m
), token_roles AS (
  SELECT r.*, quote_ident(r.rolname) AS name FROM pg_roles r, service, settings
  WHERE r.oid <> service.oid
    AND pg_has_role(service.oid, r.oid, CASE WHEN has_membership_options THEN 'SET' ELSE 'MEMBER' END)
), callers AS (
  SELECT r.oid, r.rolname, quote_ident(r.rolname) AS name, r.rolsuper, access.credentials
  FROM pg_roles r, settings, LATERAL (SELECT array_remove(ARRAY[
    CASE WHEN settings.basic_auth AND r.rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')
         THEN 'password' END,
    CASE WHEN r.oid IN (SELECT oid FROM token_roles) THEN 'token' END,
    CASE WHEN r.rolname = settings.anon_role THEN 'anonymous' END], NULL)
  ) AS access (credentials)
  WHERE cardinality(access.credentials) > 0 AND r.rolname <> settings.db_user AND NOT starts_with(r.rolname, 'pg_')
), user_functions AS (
  SELECT p.*, p.oid::regprocedure::text AS signature, n.nspname,
    c.is_exposed, c.exclusion_reason, c.exclusion_reason IS NULL AS is_method,
    p.prokind = 'f' AND NOT c.is_typed AS takes_jsonb,
    ARRAY(SELECT grantee FROM aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) WHERE grantee <> 0)
      AS named_grantees
  FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace, pgarachne.classify_function(p) c
  WHERE NOT starts_with(n.nspname, 'pg_') AND n.nspname NOT IN ('information_schema', 'pgarachne')
    AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'e')
), method_grants AS MATERIALIZED (
  -- `f(jsonb)` hides its typed overloads from the roles that may call it, which are the members of `hiding_grantees`.
  SELECT oid AS function_oid, pronamespace, nspname, proname, unnest(named_grantees) AS grantee,
    CASE WHEN NOT takes_jsonb THEN max(named_grantees) FILTER (WHERE takes_jsonb) OVER (PARTITION BY pronamespace, proname) END
      AS hiding_grantees
  FROM user_functions WHERE is_method
), method_grantees AS MATERIALIZED (
  SELECT DISTINCT grantee FROM method_grants
), method_schemas AS MATERIALIZED (
  SELECT DISTINCT pronamespace FROM method_grants
), role_access AS MATERIALIZED (
  -- Roles with the privileges of the same grantees, and USAGE on the same schemas, can call the same methods. They have
  -- one `access_id`, which is the OID of one of them.
  SELECT *, min(role_oid) OVER (PARTITION BY grantees, schema_oids) AS access_id
  FROM (SELECT r.oid AS role_oid,
          ARRAY(SELECT grantee FROM method_grantees WHERE pg_has_role(r.oid, grantee, 'USAGE')) AS grantees,
          ARRAY(SELECT pronamespace FROM method_schemas WHERE has_schema_privilege(r.oid, pronamespace, 'USAGE')) AS schema_oids
        FROM pg_roles r WHERE NOT r.rolsuper) AS privileges
), caller_access AS MATERIALIZED (
  SELECT * FROM role_access WHERE role_oid IN (SELECT oid FROM callers)
), callable_methods AS MATERIALIZED (
  -- A row for each grant that applies. FULL and OFFSET 0 rule out a nested loop over all roles and functions.
  SELECT access_id, function_oid, nspname, proname
  FROM (SELECT * FROM method_grants
        FULL JOIN (SELECT *, unnest(grantees) AS grantee FROM role_access WHERE role_oid = access_id) AS access USING (grantee)
        OFFSET 0) AS granted
  WHERE pronamespace = ANY (schema_oids) AND (grantees && hiding_grantees) IS NOT TRUE
), called_functions AS MATERIALIZED (
  -- IS TRUE makes an IN a hashed subquery, where a join could become a nested loop.
  SELECT DISTINCT function_oid FROM callable_methods WHERE (access_id IN (SELECT access_id FROM caller_access)) IS TRUE
), commented_methods AS NOT MATERIALIZED (
  -- `parts` is NULL if the comment has no marker and no object. OFFSET 0 parses each comment once.
  SELECT f.*, (
    SELECT pgarachne.parse_comment(description) FROM pg_description
    WHERE (objoid, classoid, objsubid) = (f.oid, 'pg_proc'::regclass, 0)
      AND (strpos(description, '---') > 0 OR strpos(description, '{') > 0)) AS parts
  FROM user_functions f WHERE f.is_method OFFSET 0
), blocks AS (
  SELECT signature, marker, parts ->> marker AS block
  FROM commented_methods, unnest('{INPUT,MCP,PARAMS,RESULT}'::text[]) AS marker
  WHERE parts ? marker
), hooks AS (
  SELECT hook.*, (
    SELECT f.oid FROM user_functions f
    WHERE ARRAY[f.nspname, f.proname]::text[] = parse_ident(hook.name) AND f.prokind = 'f'
      AND CASE WHEN hook.arguments = '' THEN f.pronargs = f.pronargdefaults ELSE f.takes_jsonb END
    ORDER BY f.pronargs LIMIT 1)
  FROM settings, LATERAL (VALUES ('DB_PRE_REQUEST', pre_request, ''), ('DB_LOGIN_FUNCTION', login_function, 'jsonb'))
    AS hook (setting, name, arguments)
  WHERE hook.name <> ''
), grant_candidates AS MATERIALIZED (
  -- The callers of this gateway and of those with another DB_USER. A grant to ANON_ROLE or to one of its groups would
  -- open a function to anonymous callers, who have never had PUBLIC's privileges.
  SELECT r.oid, quote_ident(r.rolname) AS name FROM pg_roles r, settings
  WHERE NOT r.rolsuper AND NOT starts_with(r.rolname, 'pg_')
    AND r.rolname NOT IN (settings.db_user, 'pgarachne', 'pgarachne_admin')
    AND (r.oid IN (SELECT oid FROM callers) OR EXISTS (
      SELECT FROM pg_roles login
      WHERE login.rolcanlogin AND NOT login.rolinherit AND NOT login.rolsuper AND login.oid <> r.oid
        AND pg_has_role(login.oid, r.oid, 'MEMBER')))
    AND NOT EXISTS (SELECT FROM pg_roles anon
                    WHERE anon.rolname = settings.anon_role AND pg_has_role(anon.oid, r.oid, 'USAGE'))
), public_methods AS (
  SELECT pronamespace, named_grantees, NOT named_grantees <@ ARRAY[proowner] AS has_named_grantee,
    array_agg(signature) AS signatures
  FROM user_functions f
  WHERE takes_jsonb AND has_function_privilege('public', f.oid, 'EXECUTE')
    AND NOT EXISTS (SELECT FROM hooks WHERE hooks.oid = f.oid)
  GROUP BY 1, 2, 3
), missing_grants AS (
  -- The methods that a role can execute only through PUBLIC. A role that inherits from another candidate is omitted.
  SELECT signature, has_named_grantee, format('GRANT EXECUTE ON FUNCTION %s TO %s;', signature, role_names) AS statement
  FROM public_methods f, LATERAL (
    SELECT f.signatures, string_agg(r.name, ', ' ORDER BY r.name) AS role_names FROM grant_candidates r
    WHERE has_schema_privilege(r.oid, f.pronamespace, 'USAGE')
      AND NOT EXISTS (SELECT FROM unnest(f.named_grantees) AS grantee WHERE pg_has_role(r.oid, grantee, 'USAGE'))
      AND NOT EXISTS (
        SELECT FROM pg_auth_members m
        WHERE m.member = r.oid AND m.roleid IN (SELECT oid FROM grant_candidates)
          AND pg_has_role(r.oid, m.roleid, 'USAGE') AND has_schema_privilege(m.roleid, f.pronamespace, 'USAGE'))
    HAVING count(*) > 0) AS missing, unnest(missing.signatures) AS signature
)
