-- Corkboard: each team shares a board of notes. The file can be run again, and keeps its data.

CREATE EXTENSION IF NOT EXISTS pgcrypto SCHEMA public;

-- The tables and the gateway's hook functions.
CREATE SCHEMA IF NOT EXISTS corkboard_private;

-- The API. It holds no data, so each run replaces it, and a changed signature leaves no old overload.
DROP SCHEMA IF EXISTS corkboard CASCADE;
CREATE SCHEMA corkboard;
SELECT pgarachne.expose_schema('corkboard');

-- The gateway rejects an argument that violates its domain, with HTTP 400.
CREATE DOMAIN corkboard.short_name AS text NOT NULL CHECK (VALUE ~ '^[A-Za-z0-9_-]{1,40}$');
CREATE DOMAIN corkboard.note_text AS text NOT NULL CHECK (length(VALUE) BETWEEN 1 AND 2000);
CREATE DOMAIN corkboard.password AS text NOT NULL CHECK (octet_length(VALUE) BETWEEN 10 AND 72); -- bcrypt ignores the rest

-- Two roles serve all users. The claims identify the user and the team.
DO $$
BEGIN
  IF to_regrole('corkboard_member') IS NULL THEN
    CREATE ROLE corkboard_visitor ROLE pgarachne;
    CREATE ROLE corkboard_member ROLE pgarachne;
  END IF;
END
$$;

-- Tables ----------------------------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION corkboard_private.get_team_id() RETURNS uuid
LANGUAGE sql STABLE RETURN (pgarachne.claims() ->> 'team_id')::uuid;

CREATE TABLE IF NOT EXISTS corkboard_private.teams (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  name text NOT NULL UNIQUE
);

CREATE TABLE IF NOT EXISTS corkboard_private.members (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  team_id uuid NOT NULL DEFAULT corkboard_private.get_team_id() REFERENCES corkboard_private.teams,
  name text NOT NULL,
  owner boolean NOT NULL DEFAULT false,
  password_hash text NOT NULL,
  UNIQUE (team_id, name)
);

CREATE TABLE IF NOT EXISTS corkboard_private.notes (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  team_id uuid NOT NULL DEFAULT corkboard_private.get_team_id() REFERENCES corkboard_private.teams,
  author text NOT NULL DEFAULT pgarachne.claims() ->> 'name',
  text text NOT NULL,
  created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS notes_by_team ON corkboard_private.notes (team_id, created_at);

-- These policies isolate the teams, so the functions on notes and members need no team filter.
ALTER TABLE corkboard_private.notes ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own_team ON corkboard_private.notes;
CREATE POLICY own_team ON corkboard_private.notes USING (team_id = (SELECT corkboard_private.get_team_id()));

ALTER TABLE corkboard_private.members ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own_team ON corkboard_private.members;
CREATE POLICY own_team ON corkboard_private.members USING (team_id = (SELECT corkboard_private.get_team_id()));
DROP POLICY IF EXISTS owner_adds ON corkboard_private.members;
CREATE POLICY owner_adds ON corkboard_private.members AS RESTRICTIVE FOR INSERT
  WITH CHECK (pgarachne.claims() @> '{"owner": true}');
DROP POLICY IF EXISTS owner_removes ON corkboard_private.members;
CREATE POLICY owner_removes ON corkboard_private.members AS RESTRICTIVE FOR DELETE
  USING (pgarachne.claims() @> '{"owner": true}' AND NOT owner);

-- A write reruns the live queries of the row's team.
SELECT pgarachne.track_table('corkboard_private.notes', 'team_id');
SELECT pgarachne.track_table('corkboard_private.members', 'team_id');

-- Each team shares one quota for all add_ methods. A visitor has no claims, so that limit is for each IP address.
SELECT pgarachne.set_rate_limit('corkboard_member', 200, '1 day', 'corkboard.add_*', key_claim => 'team_id');
SELECT pgarachne.set_rate_limit('corkboard_visitor', 20, '1 hour', 'corkboard.sign_up');

-- Signing up and in -----------------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION corkboard_private.hash_password(password text) RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN public.crypt(password, public.gen_salt('bf', 10));

-- A visitor has no table privileges, so this runs as its owner.
CREATE FUNCTION corkboard.sign_up(team corkboard.short_name, name corkboard.short_name, password corkboard.password)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  WITH new_team AS (INSERT INTO corkboard_private.teams (name) VALUES (lower(team)) RETURNING id)
  INSERT INTO corkboard_private.members (team_id, name, owner, password_hash)
  SELECT id, lower(name), true, corkboard_private.hash_password(password) FROM new_team;
EXCEPTION WHEN unique_violation THEN
  -- A PT code makes the message public, and sets the HTTP status.
  RAISE 'The team name % is taken', team USING ERRCODE = 'PT409';
END
$$;
COMMENT ON FUNCTION corkboard.sign_up IS 'Starts a team, with you as its owner. Then sign in as `name@team`.';

-- DB_LOGIN_FUNCTION. It returns the claims of the session or JWT, or NULL. The gateway limits the attempts.
CREATE OR REPLACE FUNCTION corkboard_private.sign_in(login jsonb) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  username text := lower(login ->> 'username');
  password text := login ->> 'password';
  member corkboard_private.members;
  hash text;
BEGIN
  SELECT m.* INTO member FROM corkboard_private.members m JOIN corkboard_private.teams t ON t.id = m.team_id
  WHERE m.name = split_part(username, '@', 1) AND t.name = substring(username FROM '@(.*)');
  -- Hash for unknown names too, to prevent user enumeration by timing.
  hash := public.crypt(password, coalesce(member.password_hash, public.gen_salt('bf', 10)));
  RETURN CASE WHEN hash = member.password_hash AND octet_length(password) <= 72 THEN jsonb_build_object(
    'db_role', 'corkboard_member', 'sub', member.id, 'team_id', member.team_id, 'name', member.name, 'owner', member.owner) END;
END
$$;

-- DB_PRE_REQUEST. It rejects a removed member's sessions, JWTs and links.
CREATE OR REPLACE FUNCTION corkboard_private.check_member() RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF current_user = 'corkboard_member' THEN
    IF NOT EXISTS (SELECT FROM corkboard_private.members WHERE id = (pgarachne.claims() ->> 'sub')::uuid) THEN
      RAISE 'You are no longer a member of this team' USING ERRCODE = 'PT401';
    END IF;
  END IF;
END
$$;

-- Members ---------------------------------------------------------------------------------------------------------

CREATE FUNCTION corkboard.list_members() RETURNS TABLE (name text, owner boolean)
LANGUAGE sql STABLE AS $$ SELECT name, owner FROM corkboard_private.members ORDER BY name $$;
COMMENT ON FUNCTION corkboard.list_members IS 'Lists the members of your team.';

CREATE FUNCTION corkboard.add_member(name corkboard.short_name, password corkboard.password) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO corkboard_private.members (name, password_hash) VALUES (lower(name), corkboard_private.hash_password(password));
EXCEPTION WHEN unique_violation THEN
  RAISE 'Your team has a member named % already', name USING ERRCODE = 'PT409';
END
$$;
COMMENT ON FUNCTION corkboard.add_member IS 'Adds a member to your team. Only its owner may.';

CREATE FUNCTION corkboard.remove_member(name text) RETURNS text
LANGUAGE sql AS $$ DELETE FROM corkboard_private.members m WHERE m.name = lower(remove_member.name) RETURNING m.name $$;
COMMENT ON FUNCTION corkboard.remove_member IS 'Removes a member, if you own the team. Returns the name, or null if nobody was removed.';

-- Notes and photos ------------------------------------------------------------------------------------------------

-- Unlike CREATE TABLE IF NOT EXISTS, this also adds the columns to a table that exists.
ALTER TABLE corkboard_private.notes ADD IF NOT EXISTS photo bytea, ADD IF NOT EXISTS photo_type text;

CREATE FUNCTION corkboard.list_notes() RETURNS TABLE (id uuid, author text, text text, has_photo boolean, created_at timestamptz)
LANGUAGE sql STABLE AS $$
  SELECT id, author, text, photo IS NOT NULL, created_at FROM corkboard_private.notes ORDER BY created_at DESC, id LIMIT 500
$$;
COMMENT ON FUNCTION corkboard.list_notes IS 'Lists the latest 500 notes on your team''s board, newest first.';

CREATE FUNCTION corkboard.add_note(text corkboard.note_text) RETURNS uuid
LANGUAGE sql AS $$ INSERT INTO corkboard_private.notes (text) VALUES (text) RETURNING id $$;
COMMENT ON FUNCTION corkboard.add_note IS 'Pins a note to your team''s board, and returns its id.';

CREATE FUNCTION corkboard.remove_note(id uuid) RETURNS uuid
LANGUAGE sql AS $$ DELETE FROM corkboard_private.notes n WHERE n.id = remove_note.id RETURNING n.id $$;
COMMENT ON FUNCTION corkboard.remove_note IS 'Removes a note. Returns its id, or null if there is no such note.';

CREATE FUNCTION corkboard.add_photo(text corkboard.note_text, photo pgarachne.upload) RETURNS uuid LANGUAGE sql AS $$
  INSERT INTO corkboard_private.notes (text, photo, photo_type) VALUES (text, photo.content, photo.media_type) RETURNING id
$$;
COMMENT ON FUNCTION corkboard.add_photo IS $$Pins a note with a photo, and returns its id.
--- INPUT ---
{"properties": {"photo": {"type": "object", "properties": {"media_type": {"enum": ["image/jpeg", "image/png"]}}}}}$$;

-- A read-only function that returns path and content has a URL, which the page uses in <img>.
CREATE FUNCTION corkboard.get_photo(id uuid) RETURNS TABLE (path text, content bytea, mime_type text) LANGUAGE sql STABLE AS $$
  SELECT replace(photo_type, 'image/', 'photo.'), photo, photo_type FROM corkboard_private.notes n
  WHERE n.id = get_photo.id AND photo IS NOT NULL
$$;
COMMENT ON FUNCTION corkboard.get_photo IS 'Downloads a note''s photo.';

CREATE FUNCTION corkboard.add_photo_link(id uuid) RETURNS text
LANGUAGE sql RETURN pgarachne.create_link('corkboard.get_photo', jsonb_build_object('id', id), '7 days');
COMMENT ON FUNCTION corkboard.add_photo_link IS 'Returns a token for link/{token}, which shows a note''s photo to anybody for 7 days.';

-- The webhook -----------------------------------------------------------------------------------------------------

ALTER TABLE corkboard_private.teams ADD IF NOT EXISTS webhook_secret text NOT NULL DEFAULT gen_random_uuid();

CREATE FUNCTION corkboard.get_webhook_secret() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT webhook_secret FROM corkboard_private.teams
  WHERE id = corkboard_private.get_team_id() AND pgarachne.claims() @> '{"owner": true}'
$$;
COMMENT ON FUNCTION corkboard.get_webhook_secret IS 'Returns the secret that signs your team''s webhook, if you own the team.';

-- Pins the commit message of each GitHub push to the board of the team in ?team=.
CREATE FUNCTION corkboard.receive_push(request pgarachne.http_request) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  team corkboard_private.teams := (SELECT t FROM corkboard_private.teams t WHERE name = lower(request.query ->> 'team'));
  signature text := 'sha256=' || encode(public.hmac(request.body, convert_to(team.webhook_secret, 'UTF8'), 'sha256'), 'hex');
BEGIN
  -- Comparing digests keeps the comparison's duration from revealing the signature. NULL is rejected too.
  IF (public.digest(request.headers ->> 'x-hub-signature-256', 'sha256') = public.digest(signature, 'sha256')) IS NOT TRUE THEN
    RAISE 'Invalid signature' USING ERRCODE = 'PT403';
  END IF;
  -- The id derives from the signature, so a repeated delivery adds no second note. A ping has no commit.
  INSERT INTO corkboard_private.notes (id, team_id, author, text)
  SELECT md5(signature)::uuid, team.id, 'GitHub', left(message, 2000)
  FROM jsonb_extract_path_text(convert_from(request.body, 'UTF8')::jsonb, 'head_commit', 'message') AS message
  WHERE message <> '' ON CONFLICT DO NOTHING;
END
$$;

-- Privileges ------------------------------------------------------------------------------------------------------

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA corkboard, corkboard_private FROM PUBLIC;
GRANT USAGE ON SCHEMA corkboard, corkboard_private TO corkboard_visitor, corkboard_member;

-- The login function runs as the service login, and the hook as each caller.
GRANT USAGE ON SCHEMA corkboard_private TO pgarachne;
GRANT EXECUTE ON FUNCTION corkboard_private.sign_in TO pgarachne;
GRANT EXECUTE ON FUNCTION corkboard_private.check_member TO corkboard_visitor, corkboard_member;

GRANT EXECUTE ON FUNCTION corkboard.sign_up, corkboard.receive_push TO corkboard_visitor;

GRANT SELECT, INSERT (text, photo, photo_type), DELETE ON corkboard_private.notes TO corkboard_member;
GRANT SELECT (id, name, owner), INSERT (name, password_hash), DELETE ON corkboard_private.members TO corkboard_member;
GRANT EXECUTE ON FUNCTION
  corkboard.list_members, corkboard.add_member, corkboard.remove_member, corkboard.get_webhook_secret,
  corkboard.list_notes, corkboard.add_note, corkboard.remove_note, corkboard.add_photo, corkboard.get_photo,
  corkboard.add_photo_link, corkboard_private.get_team_id, corkboard_private.hash_password
TO corkboard_member;
