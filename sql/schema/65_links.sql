-- Links: tokens that each run one read-only call as their creator.
--
-- Any function can change the settings `role` and `request.jwt.claims`, so create_link does not read the creator from
-- them. The gateway attests the caller at the start of the transaction instead. Each row has a MAC, so write access to
-- pgarachne.links can neither add a link nor alter one.

CREATE TABLE IF NOT EXISTS pgarachne.link_key (
  is_singleton boolean PRIMARY KEY DEFAULT true CHECK (is_singleton),
  inner_key bytea NOT NULL,
  outer_key bytea NOT NULL
);
COMMENT ON TABLE pgarachne.link_key IS 'The key of the MACs in pgarachne.links. Whoever reads it can forge links.';

CREATE TABLE IF NOT EXISTS pgarachne.links (
  token_hash text PRIMARY KEY,
  method text NOT NULL,
  params jsonb NOT NULL,
  role_id regrole NOT NULL,
  -- The role had LOGIN when the link was created, so NOLOGIN ends the link.
  requires_login boolean NOT NULL,
  claims jsonb NOT NULL,
  -- The session_user that created the link: the service login if `is_attested`.
  login_id regrole NOT NULL,
  is_attested boolean NOT NULL,
  expires_at timestamptz NOT NULL,
  mac bytea NOT NULL
);
COMMENT ON TABLE pgarachne.links IS 'The links from pgarachne.create_link. Deleting a row revokes its link.';

DO $$
BEGIN
  -- CREATE INDEX IF NOT EXISTS would lock the table on every install.
  IF to_regclass('pgarachne.links_expires_at') IS NULL THEN
    CREATE INDEX links_expires_at ON pgarachne.links (expires_at);
  END IF;
END
$$;

-- 32 bytes, from the 366 random bits of three UUIDs.
CREATE OR REPLACE FUNCTION pgarachne.generate_link_secret() RETURNS bytea
LANGUAGE sql
RETURN sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

INSERT INTO pgarachne.link_key (inner_key, outer_key)
VALUES (pgarachne.generate_link_secret() || pgarachne.generate_link_secret(),
        pgarachne.generate_link_secret() || pgarachne.generate_link_secret())
ON CONFLICT DO NOTHING;

-- HMAC-SHA-256's construction with two independent keys, because hmac() is in an extension.
CREATE OR REPLACE FUNCTION pgarachne.compute_link_mac(message jsonb) RETURNS bytea
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT sha256(outer_key || sha256(inner_key || convert_to(message::text, 'UTF8'))) FROM pgarachne.link_key);
END $$;

-- It covers the roles' names, so a link survives a dump and restore, and is invalid if another role gets its OID.
CREATE OR REPLACE FUNCTION pgarachne.sign_link(link pgarachne.links) RETURNS bytea
LANGUAGE sql STABLE
RETURN pgarachne.compute_link_mac(jsonb_build_array(
  'link', link.token_hash, link.method, link.params, pg_get_userbyid(link.role_id), link.requires_login, link.claims,
  pg_get_userbyid(link.login_id), link.is_attested, extract(epoch FROM link.expires_at)));

CREATE OR REPLACE FUNCTION pgarachne.sign_attestation(caller jsonb) RETURNS text
LANGUAGE sql
RETURN encode(pgarachne.compute_link_mac(
  jsonb_build_array('attestation', caller, session_user, pg_current_xact_id()::text)), 'hex');

-- For the gateway: records the caller for create_link. It assigns the transaction's id, and does nothing once there is
-- one, so the functions that run later cannot replace the attestation. Anyone may call it, because the service login
-- can have any name; find_link accepts only the attestations of the login that calls it.
CREATE OR REPLACE FUNCTION pgarachne.attest_caller(role_name text, claims text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  caller constant jsonb := jsonb_build_object('role', role_name, 'claims', claims);
BEGIN
  IF pg_current_xact_id_if_assigned() IS NULL AND current_setting('transaction_read_only') = 'off' THEN
    PERFORM set_config('pgarachne.attestation', pgarachne.sign_attestation(caller) || caller::text, true);
  END IF;
END $$;

-- The read-only functions that `method` names.
CREATE OR REPLACE FUNCTION pgarachne.list_link_functions(method text) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT p.oid FROM parse_ident(method) AS parts, pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
  WHERE cardinality(parts) = 2 AND n.nspname = parts[1]::name AND p.proname = parts[2]::name AND p.provolatile <> 'v'
$$;

-- DB_USER can have any name, so it is recognized by the grant that `install` or `doctor` gives it.
CREATE OR REPLACE FUNCTION pgarachne.is_service_login(login_id oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT EXISTS (
    SELECT FROM pg_proc, aclexplode(proacl) AS privilege
    WHERE proname = 'expire_requests' AND pronamespace = 'pgarachne'::regnamespace
      AND privilege.grantee = login_id AND login_id <> proowner)
$$;

CREATE OR REPLACE FUNCTION pgarachne.create_link(method text, params jsonb, valid_for interval) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  max_params_bytes constant integer := 65536;
  token constant text := translate(encode(pgarachne.generate_link_secret(), 'base64'), '+/=', '-_');
  attestation constant text := nullif(current_setting('pgarachne.attestation', true), '');
  caller constant jsonb := substr(attestation, 65);
  link pgarachne.links;
BEGIN
  link.token_hash := encode(sha256(convert_to(token, 'UTF8')), 'hex');
  link.method := method;
  link.params := coalesce(params, '{}');
  link.expires_at := clock_timestamp() + valid_for;
  link.login_id := pgarachne.get_role_id(session_user);
  link.is_attested := attestation IS NOT NULL;
  IF link.is_attested THEN
    IF left(attestation, 64) IS DISTINCT FROM pgarachne.sign_attestation(caller) THEN
      RAISE EXCEPTION 'The setting pgarachne.attestation has been changed' USING ERRCODE = 'insufficient_privilege';
    END IF;
    link.role_id := pgarachne.get_role_id(caller ->> 'role');
    link.claims := caller ->> 'claims';
  ELSIF pgarachne.is_service_login(link.login_id) THEN
    -- find_link accepts only the attested links of its own login.
    RAISE EXCEPTION 'The service login % (DB_USER) can create a link only for the caller of a method', link.login_id
      USING ERRCODE = 'insufficient_privilege',
        HINT = 'Call create_link from a VOLATILE method, or connect as another login. A member of pgarachne_admin can SET ROLE first.';
  ELSIF pg_has_role(session_user, 'pgarachne_admin', 'USAGE') THEN
    -- An administrator can also create an API token with any role and claims.
    link.role_id := pgarachne.get_role_id(coalesce(nullif(current_setting('role'), 'none'), session_user));
    link.claims := pgarachne.claims();
  ELSE
    -- What a Basic login gets.
    link.role_id := link.login_id;
    link.claims := jsonb_build_object('sub', session_user);
  END IF;
  link.requires_login := (SELECT rolcanlogin FROM pg_roles WHERE oid = link.role_id);

  IF (link.expires_at > statement_timestamp() AND valid_for > '0' AND isfinite(link.expires_at)) IS NOT TRUE THEN
    RAISE EXCEPTION 'valid_for must be a positive, finite interval' USING ERRCODE = 'invalid_parameter_value';
  ELSIF octet_length(link.params::text) > max_params_bytes THEN
    RAISE EXCEPTION 'The params of a link exceed % bytes', max_params_bytes USING ERRCODE = 'program_limit_exceeded';
  ELSIF NOT EXISTS (SELECT FROM pgarachne.list_link_functions(method)) THEN
    RAISE EXCEPTION 'Method % does not exist, or is not a STABLE or IMMUTABLE function', method
      USING ERRCODE = 'invalid_parameter_value';
  ELSIF (SELECT rolsuper FROM pg_roles WHERE oid = link.role_id) THEN
    RAISE EXCEPTION 'Role % is a superuser, and the gateway runs no request as a superuser', link.role_id
      USING ERRCODE = 'invalid_parameter_value', HINT = 'Run SET ROLE first.';
  END IF;

  -- Removing more rows than are added bounds the table without a background job.
  DELETE FROM pgarachne.links WHERE token_hash = ANY (ARRAY(
    SELECT token_hash FROM pgarachne.links WHERE expires_at <= statement_timestamp()
    ORDER BY expires_at LIMIT 100 FOR UPDATE SKIP LOCKED));
  link.mac := pgarachne.sign_link(link);
  INSERT INTO pgarachne.links SELECT link.*;
  RETURN token;
END $$;
COMMENT ON FUNCTION pgarachne.create_link(text, jsonb, interval) IS
  'Returns a token for GET link/{token}, which runs this read-only call as the current caller. Only its hash is stored.';

CREATE OR REPLACE FUNCTION pgarachne.revoke_link(token text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  WITH revoked AS (DELETE FROM pgarachne.links WHERE token_hash = encode(sha256(convert_to(token, 'UTF8')), 'hex')
                   RETURNING expires_at)
  SELECT EXISTS (SELECT FROM revoked WHERE expires_at > statement_timestamp())
$$;
COMMENT ON FUNCTION pgarachne.revoke_link(text) IS 'Deletes the link with this token. False if there is none.';

CREATE OR REPLACE FUNCTION pgarachne.revoke_links(subject text) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  WITH revoked AS (DELETE FROM pgarachne.links WHERE claims ->> 'sub' = subject RETURNING expires_at)
  SELECT count(*) FROM revoked WHERE expires_at > statement_timestamp()
$$;
COMMENT ON FUNCTION pgarachne.revoke_links(text) IS
  'Ends the links whose creator had this "sub" claim, and returns their number.';

-- For the gateway: the valid link with this SHA-256 hash. It reveals nothing without the hash.
CREATE OR REPLACE FUNCTION pgarachne.find_link(token_hash text)
RETURNS TABLE (method text, params jsonb, role name, claims jsonb, is_file boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN QUERY
    SELECT link.method, link.params, r.rolname, link.claims,
      EXISTS (SELECT FROM pgarachne.list_link_functions(link.method) AS f WHERE pgarachne.is_file_function(f))
    FROM pgarachne.links AS link
      JOIN pg_roles AS r ON r.oid = link.role_id JOIN pg_roles AS login ON login.oid = link.login_id
    WHERE link.token_hash = find_link.token_hash AND link.mac = pgarachne.sign_link(link)
      AND least(link.expires_at, r.rolvaliduntil, login.rolvaliduntil) > statement_timestamp()
      AND (r.rolcanlogin OR NOT link.requires_login)
      AND login.rolcanlogin AND link.is_attested = (login.rolname = session_user);
END $$;

REVOKE ALL ON FUNCTION pgarachne.generate_link_secret(), pgarachne.compute_link_mac(jsonb),
  pgarachne.sign_link(pgarachne.links), pgarachne.sign_attestation(jsonb), pgarachne.list_link_functions(text),
  pgarachne.is_service_login(oid), pgarachne.revoke_links(text) FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgarachne.revoke_links(text) TO pgarachne_admin;
GRANT EXECUTE ON FUNCTION pgarachne.attest_caller(text, text), pgarachne.create_link(text, jsonb, interval),
  pgarachne.revoke_link(text), pgarachne.find_link(text) TO PUBLIC;
REVOKE ALL ON pgarachne.links, pgarachne.link_key FROM PUBLIC, pgarachne_admin;
GRANT SELECT, DELETE ON pgarachne.links TO pgarachne_admin;
