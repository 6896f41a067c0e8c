-- The demo: a task tracker shared by several tenants. It can be run again, and keeps its data.
--
-- Tables are in schema demo and the functions that callers use in schema api. The functions run as the caller and
-- never mention a tenant: row-level security decides which rows each caller sees.

-- Roles -----------------------------------------------------------------------------------------------------------

DO $$
BEGIN
  -- What every end user runs as. A token's tenant_id claim selects the tenant whose rows it sees.
  IF to_regrole('demo_member') IS NULL THEN
    CREATE ROLE demo_member NOLOGIN;
  END IF;
  -- A member with a password, for curl and the Explorer.
  IF to_regrole('demo_user') IS NULL THEN
    CREATE ROLE demo_user LOGIN PASSWORD 'user_password';
  END IF;
END
$$;
GRANT demo_member TO demo_user;
-- Tokens can only run as roles that the service login has been granted.
GRANT demo_member, demo_user TO pgarachne;

-- Tables ----------------------------------------------------------------------------------------------------------

CREATE SCHEMA IF NOT EXISTS demo;

CREATE TABLE IF NOT EXISTS demo.tenants (
  id text PRIMARY KEY CHECK (id ~ '^[a-z0-9]{1,40}$'),
  name text NOT NULL
);

-- A database login carries no tenant_id claim, so its tenant is recorded here.
CREATE TABLE IF NOT EXISTS demo.logins (
  login name PRIMARY KEY,
  tenant_id text NOT NULL REFERENCES demo.tenants
);

CREATE OR REPLACE FUNCTION demo.current_tenant() RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((SELECT tenant_id FROM demo.logins WHERE login = current_user), pgarachne.claims() ->> 'tenant_id');

CREATE TABLE IF NOT EXISTS demo.tasks (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  tenant_id text NOT NULL DEFAULT demo.current_tenant() REFERENCES demo.tenants,
  title text NOT NULL CHECK (length(title) BETWEEN 1 AND 200),
  done boolean NOT NULL DEFAULT false,
  created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS tasks_by_tenant ON demo.tasks (tenant_id, id);

-- These comments appear in the listings and in the generated client.
COMMENT ON TABLE demo.tasks IS 'A task of one tenant.';
COMMENT ON COLUMN demo.tasks.title IS 'What is to be done, in 1 to 200 characters';

-- Only a new tenant gets the sample tasks.
WITH added AS (
  INSERT INTO demo.tenants VALUES ('acme', 'Acme'), ('globex', 'Globex') ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO demo.tasks (tenant_id, title, done)
SELECT sample.* FROM (VALUES
  ('acme', 'Start pgspindle', true),
  ('acme', 'Call a function with curl', false),
  ('acme', 'Write a function of your own', false),
  ('globex', 'Keep this from Acme', false)
) AS sample (tenant_id, title, done)
WHERE tenant_id IN (SELECT id FROM added);
INSERT INTO demo.logins VALUES ('demo_user', 'acme') ON CONFLICT DO NOTHING;

ALTER TABLE demo.logins ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own_login ON demo.logins;
CREATE POLICY own_login ON demo.logins USING (login = current_user);

-- As a subquery, the tenant is evaluated once for each statement instead of once for each row.
ALTER TABLE demo.tasks ENABLE ROW LEVEL SECURITY;
DROP POLICY IF EXISTS own_tenant ON demo.tasks;
CREATE POLICY own_tenant ON demo.tasks USING (tenant_id = (SELECT demo.current_tenant()));

-- Live updates ----------------------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION demo.announce_task() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
  task demo.tasks := coalesce(NEW, OLD);
BEGIN
  PERFORM pg_notify('tasks_' || task.tenant_id, json_build_object('change', lower(TG_OP), 'id', task.id)::text);
  RETURN NULL;
END
$$;
CREATE OR REPLACE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON demo.tasks
  FOR EACH ROW EXECUTE FUNCTION demo.announce_task();

DO $$
BEGIN
  PERFORM pgarachne.grant_channel('tasks_{tenant_id}', 'demo_member');
  PERFORM pgarachne.grant_channel('tasks_acme', 'demo_user');
  -- A write to these tables reruns the live queries that read them, such as those of the Explorer's Live switch.
  PERFORM pgarachne.track_table('demo.tasks', 'tenant_id'), pgarachne.track_table('demo.logins');
END
$$;

-- Methods ---------------------------------------------------------------------------------------------------------

-- `install` has exposed schema api, so each function's arguments are its params, and its types are the API's types.
-- A comment is optional. Its blocks add what a signature cannot express.

CREATE OR REPLACE FUNCTION api.hello_world(name text DEFAULT 'world') RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('message', format('Hello, %s!', name));

COMMENT ON FUNCTION api.hello_world(text) IS $$Greets someone.
--- RESULT ---
{"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]}$$;

CREATE OR REPLACE FUNCTION api.list_tasks(done boolean DEFAULT NULL, after bigint DEFAULT 0, "limit" integer DEFAULT 100)
RETURNS SETOF demo.tasks
LANGUAGE sql STABLE AS $$
  SELECT * FROM demo.tasks task
  WHERE task.id > coalesce(after, 0) AND task.done = coalesce(list_tasks.done, task.done)
  ORDER BY task.id LIMIT "limit"
$$;

COMMENT ON FUNCTION api.list_tasks(boolean, bigint, integer) IS $$Lists your tenant's tasks, oldest first.
--- INPUT ---
{"properties": {
  "done": {"description": "Only finished, or only open, tasks"},
  "after": {"description": "The last id of the previous page"},
  "limit": {"type": "integer", "minimum": 1, "maximum": 1000}}}$$;

CREATE OR REPLACE FUNCTION api.add_task(title text) RETURNS demo.tasks
LANGUAGE sql AS $$
  INSERT INTO demo.tasks (title) VALUES (title) RETURNING *
$$;

COMMENT ON FUNCTION api.add_task(text) IS 'Adds a task.';

CREATE OR REPLACE FUNCTION api.complete_task(id bigint) RETURNS demo.tasks
LANGUAGE plpgsql AS $$
DECLARE
  task demo.tasks;
BEGIN
  UPDATE demo.tasks SET done = true WHERE tasks.id = complete_task.id RETURNING * INTO task;
  IF NOT FOUND THEN
    -- A PT code makes the message public, and sets the HTTP status.
    RAISE 'There is no task %', id USING ERRCODE = 'PT404', HINT = 'api.list_tasks shows the ids.';
  END IF;
  RETURN task;
END
$$;

COMMENT ON FUNCTION api.complete_task(bigint) IS 'Marks a task as done.';

CREATE OR REPLACE FUNCTION api.export_tasks() RETURNS TABLE (path text, content bytea, mime_type text)
LANGUAGE sql STABLE AS $$
  SELECT 'tasks.json', convert_to(coalesce(json_agg(task ORDER BY id), '[]')::text, 'UTF8'), 'application/json'
  FROM demo.tasks task
$$;

COMMENT ON FUNCTION api.export_tasks() IS 'Downloads all your tenant''s tasks as a JSON file.';

-- Privileges ------------------------------------------------------------------------------------------------------

GRANT USAGE ON SCHEMA api, demo TO demo_member;
GRANT SELECT ON demo.logins TO demo_member;
GRANT SELECT, INSERT, UPDATE, DELETE ON demo.tasks TO demo_member;

-- A function is a method only for the roles that are granted EXECUTE by name. PUBLIC's default grant does not count for
-- the gateway; the REVOKE also closes the functions to direct database sessions.
REVOKE ALL ON FUNCTION demo.current_tenant(), demo.announce_task(), api.hello_world(text),
  api.list_tasks(boolean, bigint, integer), api.add_task(text), api.complete_task(bigint), api.export_tasks() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION demo.current_tenant(), api.hello_world(text),
  api.list_tasks(boolean, bigint, integer), api.add_task(text), api.complete_task(bigint), api.export_tasks() TO demo_member;
