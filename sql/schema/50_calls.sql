-- What the gateway runs around each call. All of it runs as the caller, so it grants no privilege.
-- A routine without a SET clause runs under the caller's search_path, so every name in it is qualified.

-- Removes what a committed transaction can leave on the session, except for statements made by PREPARE.
CREATE OR REPLACE FUNCTION pgarachne.reset_session_state()
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  ignored boolean;
BEGIN
  SET SESSION AUTHORIZATION DEFAULT;
  SET ROLE NONE;
  RESET ALL;
  EXECUTE 'CLOSE ALL';
  UNLISTEN *;
  DISCARD TEMP;
  DISCARD SEQUENCES;
  ignored := pg_catalog.pg_advisory_unlock_all() IS NULL;
END $$;

-- The full reset, which also removes statements made by PREPARE and counts the others. It commits, so that a later
-- failure in the pipeline cannot restore the state.
-- Behind a pooler only the session knows for whom its plans were made: they are discarded unless `plan_key` equals
-- that of the previous reset. An empty `plan_key` keeps them.
CREATE OR REPLACE PROCEDURE pgarachne.reset_session_fully(
  plan_key text, time_zone text, date_style text, OUT statement_count bigint)
LANGUAGE plpgsql AS $$
DECLARE
  session_plan_key text := pg_catalog.current_setting('pgarachne.plan_key', true);
  sql_statement_names text[];
  statement_name text;
BEGIN
  PERFORM pgarachne.reset_session_state();
  -- PgBouncer applies a client's startup parameters with SET, so RESET ALL has restored the server's values.
  SET client_encoding = 'UTF8';
  IF time_zone IS NOT NULL OR date_style IS NOT NULL THEN
    PERFORM pg_catalog.set_config('TimeZone', time_zone, false), pg_catalog.set_config('DateStyle', date_style, false);
  END IF;
  SELECT pg_catalog.count(*) FILTER (WHERE NOT from_sql), pg_catalog.array_agg(name) FILTER (WHERE from_sql)
  INTO statement_count, sql_statement_names FROM pg_catalog.pg_prepared_statement();
  FOREACH statement_name IN ARRAY coalesce(sql_statement_names, '{}') LOOP
    EXECUTE pg_catalog.format('DEALLOCATE %I', statement_name);
  END LOOP;
  IF plan_key OPERATOR(pg_catalog.<>) '' AND (plan_key OPERATOR(pg_catalog.=) session_plan_key) IS NOT TRUE THEN
    DISCARD PLANS;
    session_plan_key := plan_key;
  END IF;
  session_plan_key := pg_catalog.set_config('pgarachne.plan_key', session_plan_key, false);
  COMMIT;
END $$;

-- Sets a timeout for this transaction to `requested`, or to the session's default if that is empty, but to at most
-- `max_milliseconds`.
CREATE OR REPLACE FUNCTION pgarachne.set_timeout(setting_name text, requested text, max_milliseconds text)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  timeout interval := pg_catalog.set_config(
    setting_name, CASE WHEN requested OPERATOR(pg_catalog.<>) '' THEN requested END, true);
BEGIN
  IF timeout OPERATOR(pg_catalog.>) '0' AND timeout OPERATOR(pg_catalog.<) pg_catalog.concat(max_milliseconds, 'ms')::interval THEN
    RETURN NULL;
  END IF;
  RETURN pg_catalog.set_config(setting_name, max_milliseconds, true);
END $$;

-- Makes the next statement use a generic plan. That statement calls restore_plan_cache_mode before its function.
CREATE OR REPLACE FUNCTION pgarachne.force_generic_plan()
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_catalog.set_config('pgarachne.plan_cache_mode', pg_catalog.current_setting('plan_cache_mode'), true);
  SET LOCAL plan_cache_mode = force_generic_plan;
END $$;

-- STABLE, for the same reason as raise_error.
CREATE OR REPLACE FUNCTION pgarachne.restore_plan_cache_mode()
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN pg_catalog.set_config('plan_cache_mode', pg_catalog.current_setting('pgarachne.plan_cache_mode'), true) IS NOT NULL;
END $$;

-- The slow path of the statement that sets a call's identity. `privileged_roles` is from describe_role, or empty.
CREATE OR REPLACE FUNCTION pgarachne.check_identity(is_own_login boolean, privileged_roles text, max_milliseconds text)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  role_oid pg_catalog.oid;
BEGIN
  -- Only a superuser has the privileges of a role that does not exist.
  IF pg_catalog.pg_has_role(0::pg_catalog.oid, 'USAGE') THEN
    RAISE EXCEPTION 'role % is a superuser', current_user USING ERRCODE = 'PS004';
  ELSIF NOT is_own_login AND current_user OPERATOR(pg_catalog.=) session_user THEN
    RAISE EXCEPTION 'role % is the service login', current_user USING ERRCODE = 'PS004';
  END IF;
  IF privileged_roles OPERATOR(pg_catalog.<>) '' THEN
    FOREACH role_oid IN ARRAY privileged_roles::pg_catalog.oid[] LOOP
      IF pg_catalog.pg_has_role(role_oid, 'USAGE') THEN
        RAISE EXCEPTION 'the role''s memberships have changed' USING ERRCODE = 'PS001';
      END IF;
    END LOOP;
  END IF;
  IF pg_catalog.current_setting('statement_timeout') OPERATOR(pg_catalog.=) '0' THEN
    RETURN pg_catalog.set_config('statement_timeout', max_milliseconds, true);
  END IF;
  RETURN pgarachne.set_timeout('statement_timeout', '', max_milliseconds);
END $$;

-- The ALTER ROLE ... SET values of a role in this database. SET ROLE does not apply them, so the gateway does:
-- all but those that `login` may not set, and those that would break the gateway's session.
CREATE OR REPLACE FUNCTION pgarachne.role_settings(role_name name, login name DEFAULT session_user)
RETURNS TABLE (name text, value text, applies boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  FOR name, value IN
    SELECT DISTINCT ON (1) lower(split_part(entry, '=', 1)), substr(entry, strpos(entry, '=') + 1)
    FROM pg_db_role_setting AS s, unnest(s.setconfig) AS entry
    WHERE s.setrole = (SELECT oid FROM pg_roles WHERE rolname = role_name)
      AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    ORDER BY 1, s.setdatabase DESC
  LOOP
    applies := name NOT IN ('role', 'session_authorization', 'client_encoding') AND coalesce(
      (SELECT known.context = 'user' OR (known.context = 'superuser' AND has_parameter_privilege(login, known.name, 'SET'))
       FROM pg_settings AS known WHERE lower(known.name) = role_settings.name),
      -- pg_settings lacks custom settings, which anyone may set, and those that only a superuser may see.
      CASE WHEN pg_settings_get_flags(name) IS NULL THEN name LIKE '%.%'
           ELSE name LIKE '%.%' AND 'NO_SHOW_ALL' = ANY (pg_settings_get_flags(name)) END);
    RETURN NEXT;
  END LOOP;
END $$;

-- Changes whenever something that describe_call reads has changed, whatever the current role: every update of a
-- catalog row gives it a new xmin. The objects that initdb creates, with OIDs below 16384, are taken as constant.
-- The low 32 bits cover roles and the high 32 bits everything else, because some applications create roles all day.
CREATE OR REPLACE FUNCTION pgarachne.get_catalog_fingerprint()
RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
BEGIN
  RETURN (
    SELECT hashtext(concat_ws(' ',
        (SELECT sum(hash_record_extended((oid, xmin), 0)) FROM pg_proc WHERE oid >= 16384),
        pgarachne.get_type_fingerprint(),
        sum(hash_record_extended((object, version), 0))))::bigint << 32
      | (hashtext(concat_ws(' ',
          (SELECT sum(hash_record_extended((oid, rolname, rolsuper, rolinherit), 0)) FROM pg_roles),
          (SELECT sum(hash_record_extended((roleid, member, xmin), 0)) FROM pg_auth_members),
          (SELECT sum(hash_record_extended((id, xmin), 0)) FROM pgarachne.rate_limits),
          (SELECT sum(hash_record_extended((setrole, xmin), 0)) FROM pg_db_role_setting))) & x'ffffffff'::bigint)
    FROM (
      SELECT oid, xmin FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
      UNION ALL
      SELECT objoid, xmin FROM pg_description WHERE objoid >= 16384 AND classoid = 'pg_proc'::regclass
      UNION ALL SELECT oid, xmin FROM pg_parameter_acl
      UNION ALL SELECT oid, xmin FROM pg_database WHERE datname = current_database()
      UNION ALL SELECT oid, xmin FROM pg_policy WHERE (SELECT relrowsecurity FROM pg_class WHERE oid = polrelid)
      UNION ALL SELECT oid, xmin FROM pg_rewrite WHERE oid >= 16384
      UNION ALL SELECT oid, xmin FROM pg_trigger WHERE NOT tgisinternal
      UNION ALL SELECT oid, xmin FROM pg_operator WHERE oid >= 16384
      UNION ALL SELECT oid, xmin FROM pg_cast WHERE oid >= 16384
    ) AS catalog_row (object, version));
END $$;

-- The fingerprint and, unless its high bits equal those of `known_fingerprint`, what the gateway must know about the whole database.
CREATE OR REPLACE FUNCTION pgarachne.describe_catalog(known_fingerprint bigint)
RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  fingerprint constant bigint := pgarachne.get_catalog_fingerprint();
BEGIN
  IF fingerprint >> 32 = known_fingerprint >> 32 THEN
    RETURN json_build_object('fingerprint', fingerprint);
  END IF;
  RETURN json_build_object(
    'fingerprint', fingerprint,
    'schema_digest', pgarachne.schema_digest(),
    'schema_version', pgarachne.schema_version(),
    'caller_dependent_functions', (
      SELECT string_agg(signature, ', ') FROM (
        SELECT function_oid::regprocedure::text FROM pgarachne.find_caller_dependent_immutables() ORDER BY 1 LIMIT 10
      ) AS listed (signature)));
END $$;

-- PostgreSQL checks USAGE on a schema, and EXECUTE on a function that it inlines or folds, only while it plans, and a
-- session keeps the plans inside functions whatever the role. So only roles with the same `planning_privileges` may
-- share plans. `privileged_roles` are those whose membership would add to the current role's.
CREATE OR REPLACE FUNCTION pgarachne.describe_role()
RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
  RETURN (
    WITH denied (name, acl, implicit_grantees) AS MATERIALIZED (
      SELECT 's' || oid, nspacl, ARRAY[nspowner, 'pg_read_all_data'::regrole, 'pg_write_all_data'::regrole]
      FROM pg_namespace
      WHERE NOT starts_with(nspname, 'pg_temp_') AND NOT starts_with(nspname, 'pg_toast')
        AND NOT has_schema_privilege(oid, 'USAGE')
      UNION ALL
      -- One function stands for all that have the same ACL.
      SELECT 'f' || min(oid), proacl, '{}' FROM pg_proc
      WHERE oid >= 16384 AND proacl IS NOT NULL
        AND (provolatile = 'i' OR prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql')
                                  AND NOT prosecdef AND proconfig IS NULL)
      GROUP BY proacl HAVING NOT has_function_privilege(min(oid), 'EXECUTE'))
    SELECT json_build_object(
      'settings', (SELECT json_object_agg(name, value ORDER BY name) FROM pgarachne.role_settings(current_user) WHERE applies),
      'planning_privileges',
        -- In these releases a cached plan can keep another role's row-level policies (CVE-2024-10976).
        CASE WHEN current_setting('server_version_num')::int
                  <@ '{[0,150009), [160000,160005), [170000,170001)}'::int4multirange THEN 'role ' || current_user
             ELSE md5(coalesce((SELECT string_agg(name, ',' ORDER BY name) FROM denied), '')) END,
      'privileged_roles', (
        SELECT array_agg(oid ORDER BY oid)::text FROM pg_roles
        WHERE oid IN (SELECT (aclexplode(acl)).grantee FROM denied UNION SELECT unnest(implicit_grantees) FROM denied)
          AND NOT rolsuper AND NOT pg_has_role(oid, 'USAGE'))));
END $$;

-- `grantee` is the role that holds EXECUTE by name on the current role's behalf.
CREATE OR REPLACE FUNCTION pgarachne.describe_function(function_oid oid, is_typed boolean)
RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (
  SELECT json_build_object(
    'oid', p.oid::bigint,
    'version', pgarachne.get_function_version(p.oid),
    'schema_oid', n.oid::bigint,
    'label', CASE WHEN (n.nspname, p.proname) = ('pgarachne', 'capabilities') THEN 'capabilities'
                  ELSE format('%I.%I', n.nspname, p.proname) END,
    'missing_grants', concat_ws(' ',
      CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE')
           THEN format('GRANT USAGE ON SCHEMA %I TO %I;', n.nspname, current_user) END,
      CASE WHEN named.grantee IS NULL
           THEN format('GRANT EXECUTE ON FUNCTION %s TO %I;', p.oid::regprocedure, current_user) END),
    'grantee', CASE WHEN named.is_group THEN named.grantee::bigint END,
    -- The two methods that describe the API have no effects, and many callees to analyze.
    'effects', CASE WHEN named.grantee IS NOT NULL AND NOT (n.nspname = 'pgarachne' AND p.proname IN ('capabilities', 'discover'))
                    THEN ARRAY(SELECT effect FROM pgarachne.find_effects(ARRAY[p.oid], p.provolatile = 'v')) END,
    'read_only', p.provolatile <> 'v',
    'returns_set', p.proretset,
    'null_row_test', CASE WHEN p.proretset THEN pgarachne.get_null_row_test(p.prorettype) END,
    'signature', CASE WHEN is_typed THEN pgarachne.describe_signature(p.oid) END,
    'enum_labels', CASE WHEN is_typed AND 16384 <= ANY (p.proargtypes::oid[])
                        THEN pgarachne.describe_enum_labels(p.proargtypes::oid[]) END,
    'upload_types', CASE WHEN 16384 <= ANY (p.proargtypes::oid[]) THEN ARRAY(
      SELECT json_build_object('oid', type_oid::bigint, 'element', element_oid::bigint)
      FROM pgarachne.list_upload_types() WHERE type_oid = ANY (p.proargtypes::oid[])) END,
    'is_webhook', p.pronargs = 1 AND p.proargtypes[0] = 'pgarachne.http_request'::regtype,
    'returns_http_response', p.prorettype = 'pgarachne.http_response'::regtype,
    'type', CASE WHEN p.prorettype IN ('json'::regtype, 'jsonb'::regtype, 'void'::regtype)
                 THEN p.prorettype::regtype::text END,
    'columns', (
      SELECT json_object_agg(c.name, c.type::regtype::text ORDER BY c.name)
      FROM (SELECT a.name, a.type
            FROM unnest(p.proargnames, p.proallargtypes, p.proargmodes) AS a (name, type, mode)
            WHERE a.mode IN ('o', 't', 'b')
            UNION ALL
            SELECT a.attname, a.atttypid
            FROM pg_type AS t JOIN pg_attribute AS a ON a.attrelid = t.typrelid
            WHERE t.oid = p.prorettype AND NOT a.attisdropped) AS c
      WHERE p.proretset AND c.name IN ('path', 'content', 'mime_type', 'media_type', 'store_only')),
    'settings', (SELECT json_object_agg(split_part(entry, '=', 1), substr(entry, strpos(entry, '=') + 1))
                 FROM unnest(p.proconfig) AS entry
                 WHERE split_part(entry, '=', 1) IN ('statement_timeout', 'default_transaction_isolation')),
    'input', (SELECT pgarachne.comment_block(d.description, 'INPUT')
              FROM pg_description AS d
              WHERE d.objoid = p.oid AND d.classoid = 'pg_proc'::regclass AND d.objsubid = 0))
  FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    LEFT JOIN LATERAL (
      SELECT grantee, grantee <> 0 AND pg_get_userbyid(grantee) <> current_user AS is_group
      FROM aclexplode(coalesce(p.proacl, acldefault('f', p.proowner)))
      -- PUBLIC counts only for the two methods that describe the API.
      WHERE CASE WHEN grantee = 0 THEN n.nspname = 'pgarachne' AND p.proname IN ('capabilities', 'discover')
                 ELSE pg_has_role(grantee, 'USAGE') END
      ORDER BY is_group, grantee LIMIT 1) AS named ON true
  WHERE p.oid = function_oid);
END $$;

-- The functions of a method: either `f(jsonb)` alone, or its typed overloads. Those that the role may call come first,
-- and decide which of the two it is.
CREATE OR REPLACE FUNCTION pgarachne.describe_overloads(schema_name text, function_name text)
RETURNS json[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN ARRAY(
    SELECT description FROM (
      SELECT description, c.is_typed = first_value(c.is_typed) OVER preference AS is_preferred,
        row_number() OVER preference AS overload_index
      FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace, pgarachne.classify_function(p) AS c,
        LATERAL (SELECT pgarachne.describe_function(p.oid, c.is_typed) WHERE c.exclusion_reason IS NULL OFFSET 0)
          AS described (description)
      WHERE n.nspname = schema_name AND p.proname = function_name
        AND n.oid <> pg_my_temp_schema() AND NOT pg_is_other_temp_schema(n.oid)
      WINDOW preference AS (ORDER BY description ->> 'missing_grants' <> '', c.is_typed, p.oid)) AS overload
    WHERE is_preferred ORDER BY overload_index);
END $$;

-- All that the gateway must know to call a function as the current role. It holds for as long as the fingerprint does.
-- `request` has the function's `schema` and `function`, the same for the hook as `hook_schema` and `hook_function`,
-- `known_fingerprint` for describe_catalog, and `is_cached` when the gateway has a description for that fingerprint.
-- `is_verified` says that the gateway has recently verified that fingerprint. Then the result for a missing function
-- has no `catalog`, which would be most of the cost of a flood of invented names, unless it has rate limits: the gateway
-- caches those by fingerprint.
CREATE OR REPLACE FUNCTION pgarachne.describe_call(request jsonb)
RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  rate_limits constant json := pgarachne.describe_rate_limits();
  catalog json;
  overloads json[];
BEGIN
  IF request -> 'is_verified' IS DISTINCT FROM 'true' OR request ->> 'function' = ''
     OR rate_limits IS NOT NULL OR EXISTS (SELECT FROM pg_proc WHERE proname = (request ->> 'function')::name) THEN
    catalog := pgarachne.describe_catalog((request ->> 'known_fingerprint')::bigint);
    IF request -> 'is_cached' = 'true' AND catalog ->> 'fingerprint' = request ->> 'known_fingerprint' THEN
      RETURN json_build_object('catalog', catalog);
    END IF;
    overloads := pgarachne.describe_overloads(request ->> 'schema', request ->> 'function');
  END IF;
  IF coalesce(cardinality(overloads), 0) = 0 AND request ->> 'function' <> '' THEN
    RETURN json_build_object('catalog', catalog, 'rate_limits', rate_limits, 'missing_function_cause',
                             pgarachne.explain_missing_method(request ->> 'schema', request ->> 'function'));
  END IF;
  RETURN json_build_object(
    'catalog', catalog,
    'overloads', overloads,
    'role', pgarachne.describe_role(),
    'rate_limits', rate_limits,
    'hook_effects', ARRAY(SELECT effect FROM pgarachne.find_effects(ARRAY(
      SELECT p.oid FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
      WHERE n.nspname = request ->> 'hook_schema' AND p.proname = request ->> 'hook_function'), true)));
END $$;

-- Changes with the function's row, which has its name and ACL, and with its schema's name: after a schema is renamed,
-- the same qualified name can resolve to another function. NULL if the function does not exist.
CREATE OR REPLACE FUNCTION pgarachne.get_function_version(function_oid oid)
RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT hashtextextended(n.nspname, p.xmin::text::bigint)
          FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace WHERE p.oid = function_oid);
END $$;
GRANT EXECUTE ON FUNCTION pgarachne.get_function_version(oid) TO PUBLIC;

-- IMMUTABLE on purpose: the call is folded into the plan of a statement that calls the function, and PostgreSQL plans
-- that again whenever the function or any schema changes.
CREATE OR REPLACE FUNCTION pgarachne.is_function_unchanged(function_oid oid, version bigint)
RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN pgarachne.get_function_version(function_oid) IS NOT DISTINCT FROM version;
END $$;

-- STABLE, so that a condition that contains it is evaluated once, before the function that it guards.
CREATE OR REPLACE FUNCTION pgarachne.raise_error(code text, reason text)
RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RAISE EXCEPTION USING ERRCODE = code, MESSAGE = reason;
END $$;

-- The slow path of the check on each result: it is NULL or large, or the function has changed client_encoding.
CREATE OR REPLACE FUNCTION pgarachne.check_result(result anyelement, max_bytes bigint)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF pg_column_compression(result) IS NOT NULL OR pg_column_size(result) > max_bytes THEN
    IF octet_length(result::text) > max_bytes THEN
      RAISE EXCEPTION 'the result is too large' USING ERRCODE = 'PS002';
    END IF;
  END IF;
  RETURN set_config('client_encoding', 'UTF8', false) IS NOT NULL;
END $$;

GRANT EXECUTE ON ROUTINE
  pgarachne.reset_session_state(),
  pgarachne.reset_session_fully(text, text, text),
  pgarachne.set_timeout(text, text, text),
  pgarachne.force_generic_plan(),
  pgarachne.restore_plan_cache_mode(),
  pgarachne.check_identity(boolean, text, text),
  pgarachne.role_settings(name, name),
  pgarachne.get_catalog_fingerprint(),
  pgarachne.describe_catalog(bigint),
  pgarachne.describe_role(),
  pgarachne.describe_function(oid, boolean),
  pgarachne.describe_overloads(text, text),
  pgarachne.describe_call(jsonb),
  pgarachne.is_function_unchanged(oid, bigint),
  pgarachne.raise_error(text, text),
  pgarachne.check_result(anyelement, bigint)
TO PUBLIC;
