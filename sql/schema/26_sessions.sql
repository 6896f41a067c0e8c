-- Browser sessions. A row holds a hash of its cookie, and claims that the gateway has encrypted with JWT_SECRET and bound
-- to that cookie. So reading the table yields no usable session, and writing it cannot create or alter one.

-- Conditional, because CREATE INDEX blocks a running gateway even when it changes nothing.
DO $$
BEGIN
  IF to_regclass('pgarachne.sessions') IS NULL THEN
    CREATE TABLE pgarachne.sessions (
      id uuid PRIMARY KEY,
      subject text NOT NULL,
      role text NOT NULL,
      role_id regrole NOT NULL,
      requires_login boolean NOT NULL,
      encrypted_state text NOT NULL,
      created_at timestamptz NOT NULL DEFAULT now(),
      expires_at timestamptz NOT NULL,
      max_expires_at timestamptz NOT NULL
    );
    CREATE INDEX sessions_subject_idx ON pgarachne.sessions (subject);
    CREATE INDEX sessions_expires_at_idx ON pgarachne.sessions (expires_at);
  END IF;
  -- The epoch is NULL if a trigger is missing, or is not enabled ALWAYS, as after `pg_restore --disable-triggers`.
  IF pgarachne.get_session_log_epoch() IS NULL THEN
    CREATE OR REPLACE TRIGGER log_deletion AFTER DELETE ON pgarachne.sessions REFERENCING OLD TABLE AS deleted_sessions
    FOR EACH STATEMENT EXECUTE FUNCTION pgarachne.log_session_revocation();
    CREATE OR REPLACE TRIGGER log_update AFTER UPDATE ON pgarachne.sessions FOR EACH ROW
    WHEN (NEW.expires_at < OLD.expires_at
          OR (NEW.id, NEW.role, NEW.role_id::oid, NEW.requires_login, NEW.encrypted_state)
          <> (OLD.id, OLD.role, OLD.role_id::oid, OLD.requires_login, OLD.encrypted_state))
    EXECUTE FUNCTION pgarachne.log_session_revocation();
    -- ALWAYS includes sessions with session_replication_role = replica.
    ALTER TABLE pgarachne.sessions ENABLE ALWAYS TRIGGER log_deletion, ENABLE ALWAYS TRIGGER log_update;
  END IF;
END
$$;
COMMENT ON TABLE pgarachne.sessions IS 'Browser sessions. Deleting a row revokes its session within a second.';
COMMENT ON COLUMN pgarachne.sessions.id IS 'The first 16 bytes of the SHA-256 hash of the cookie.';
COMMENT ON COLUMN pgarachne.sessions.requires_login IS 'The session is valid only while its role can log in.';
COMMENT ON COLUMN pgarachne.sessions.expires_at IS 'Advances while the session is used, up to max_expires_at.';
REVOKE ALL ON pgarachne.sessions FROM PUBLIC;
GRANT SELECT, DELETE ON pgarachne.sessions TO pgarachne_admin;

-- The gateway's functions skip locked rows, so that an uncommitted revocation does not block other users.
CREATE OR REPLACE FUNCTION pgarachne.delete_expired_sessions() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  DELETE FROM pgarachne.sessions WHERE id = ANY (ARRAY(
    SELECT id FROM pgarachne.sessions WHERE expires_at <= now() ORDER BY expires_at LIMIT 1000 FOR UPDATE SKIP LOCKED))
$$;

-- A subject keeps at most 100 sessions. Those that have been idle longest are deleted.
CREATE OR REPLACE FUNCTION pgarachne.create_session(
  session_id uuid, subject text, role_name text, role_id oid, requires_login boolean, encrypted_state text,
  idle_timeout interval, max_age interval
) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT pgarachne.delete_expired_sessions(), pgarachne.sequence_session_revocations();
  DELETE FROM pgarachne.sessions WHERE id = ANY (ARRAY(
    SELECT id FROM pgarachne.sessions WHERE id = ANY (ARRAY(
      SELECT s.id FROM pgarachne.sessions s WHERE s.subject = $2 ORDER BY s.expires_at DESC OFFSET 99))
    FOR UPDATE SKIP LOCKED));
  INSERT INTO pgarachne.sessions (id, subject, role, role_id, requires_login, encrypted_state, expires_at, max_expires_at)
  VALUES ($1, $2, $3, $4, $5, $6, now() + least(idle_timeout, max_age), now() + max_age);
$$;

-- The planner inlines this function and the next, whose callers set search_path. IS TRUE keeps it from choosing the index
-- on expires_at instead of the primary key.
CREATE OR REPLACE FUNCTION pgarachne.list_valid_sessions() RETURNS SETOF pgarachne.sessions
LANGUAGE sql STABLE AS $$
  SELECT * FROM pgarachne.sessions s
  WHERE (s.expires_at > now()) IS TRUE AND (
    SELECT rolname = s.role AND (NOT s.requires_login OR (rolcanlogin AND (rolvaliduntil <= now()) IS NOT TRUE))
    FROM pg_roles WHERE oid = s.role_id)
$$;

-- The tolerance limits how often a busy session's row is written.
CREATE OR REPLACE FUNCTION pgarachne.needs_session_renewal(session pgarachne.sessions, idle_timeout interval) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT session.expires_at
    NOT BETWEEN least(now() + idle_timeout - least(idle_timeout / 10, '1 minute'), session.max_expires_at)
    AND now() + idle_timeout + least(idle_timeout / 10, '1 minute')
$$;

-- Renews the valid sessions among `session_ids`, and returns the other ids. A custom plan would estimate the selectivity
-- of each id, which costs more than finding its row.
CREATE OR REPLACE FUNCTION pgarachne.renew_sessions(session_ids uuid[], idle_timeout interval) RETURNS SETOF uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  valid_ids uuid[];
  outdated_ids uuid[];
BEGIN
  SELECT array_agg(s.id), array_agg(s.id) FILTER (WHERE pgarachne.needs_session_renewal(s, idle_timeout))
  INTO valid_ids, outdated_ids
  FROM pgarachne.list_valid_sessions() s WHERE s.id = ANY (session_ids);

  -- Sessions stay usable for reads while the gateway is connected to a standby.
  IF NOT current_setting('transaction_read_only')::boolean THEN
    -- A call can wait for this function, so its commit waits for neither the disk nor a synchronous standby. The next
    -- renewal repeats a write that a crash has lost.
    PERFORM set_config('synchronous_commit', 'off', true);
    UPDATE pgarachne.sessions SET expires_at = least(now() + idle_timeout, max_expires_at)
    WHERE id = ANY (ARRAY(SELECT id FROM pgarachne.sessions WHERE id = ANY (outdated_ids) FOR UPDATE SKIP LOCKED));
    PERFORM pgarachne.delete_expired_sessions();
  END IF;
  RETURN QUERY SELECT unnest(session_ids) EXCEPT SELECT unnest(valid_ids);
END
$$;

-- Renews and returns a session. Returns no row unless it is valid.
CREATE OR REPLACE FUNCTION pgarachne.read_session(session_id uuid, idle_timeout interval)
RETURNS TABLE (encrypted_state text, role text, role_id oid, requires_login boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  needs_renewal boolean;
BEGIN
  SELECT s.encrypted_state, s.role, s.role_id, s.requires_login, pgarachne.needs_session_renewal(s, idle_timeout)
  INTO encrypted_state, role, role_id, requires_login, needs_renewal
  FROM pgarachne.list_valid_sessions() s WHERE s.id = session_id;
  IF NOT FOUND THEN
    RETURN;
  ELSIF needs_renewal THEN
    PERFORM FROM pgarachne.renew_sessions(ARRAY[session_id], idle_timeout);
  END IF;
  RETURN NEXT;
END
$$;

CREATE OR REPLACE FUNCTION pgarachne.delete_session(session_id uuid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  DELETE FROM pgarachne.sessions WHERE id = session_id
$$;

CREATE OR REPLACE FUNCTION pgarachne.revoke_sessions(subject text) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  WITH revoked AS (DELETE FROM pgarachne.sessions s WHERE s.subject = $1 RETURNING s.expires_at)
  SELECT count(*) FROM revoked WHERE expires_at > now()
$$;
COMMENT ON FUNCTION pgarachne.revoke_sessions(text) IS 'Ends the sessions with this "sub" claim, and returns their number.';

-- Any login can set the claims, so they identify the caller only on a connection of the service login.
CREATE OR REPLACE FUNCTION pgarachne.revoke_own_sessions() RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  revoked_count integer;
BEGIN
  IF has_function_privilege(session_user, 'pgarachne.delete_session(uuid)', 'EXECUTE') THEN
    RETURN pgarachne.revoke_sessions(pgarachne.claims() ->> 'sub');
  END IF;
  WITH revoked AS (
    DELETE FROM pgarachne.sessions WHERE subject = session_user::text COLLATE "default" AND role = subject RETURNING expires_at)
  SELECT count(*) INTO revoked_count FROM revoked WHERE expires_at > now();
  RETURN revoked_count;
END
$$;
COMMENT ON FUNCTION pgarachne.revoke_own_sessions() IS 'Ends all sessions of the caller, and returns their number.';

REVOKE ALL ON FUNCTION pgarachne.delete_expired_sessions, pgarachne.create_session, pgarachne.list_valid_sessions,
  pgarachne.needs_session_renewal, pgarachne.renew_sessions, pgarachne.read_session, pgarachne.delete_session,
  pgarachne.revoke_sessions FROM PUBLIC;
GRANT EXECUTE ON FUNCTION pgarachne.create_session, pgarachne.renew_sessions, pgarachne.read_session,
  pgarachne.delete_session TO pgarachne;
GRANT EXECUTE ON FUNCTION pgarachne.revoke_sessions TO pgarachne_admin;
GRANT EXECUTE ON FUNCTION pgarachne.revoke_own_sessions TO PUBLIC;
