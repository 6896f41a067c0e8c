-- The demo's part for AI agents. Every function of demo.sql is an MCP tool already; these show what else MCP offers.

-- A tool that reports its progress ------------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION api.import_tasks(titles text[]) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
  total constant integer := cardinality(titles);
BEGIN
  FOR step IN 1 .. total LOOP
    INSERT INTO demo.tasks (title) VALUES (titles[step]);
    PERFORM pgarachne.mcp_progress(step, total, titles[step]);
  END LOOP;
  RETURN json_build_object('imported', total);
END
$$;

COMMENT ON FUNCTION api.import_tasks(text[]) IS $$Adds several tasks at once.
--- INPUT ---
{"properties": {"titles": {"type": "array", "maxItems": 1000}}}
--- MCP ---
{"annotations": {"destructiveHint": false}}$$;

-- A tool that asks before it deletes ----------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION api.clear_done_tasks() RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
  deleted bigint;
BEGIN
  DELETE FROM demo.tasks WHERE done;
  GET DIAGNOSTICS deleted = ROW_COUNT;
  -- Asking rolls the DELETE back. The function runs again once the user has answered.
  IF deleted > 0 AND NOT pgarachne.mcp_confirm(format('Delete %s finished task(s) for good?', deleted)) THEN
    RAISE 'The user chose to keep the tasks' USING ERRCODE = 'PT409';
  END IF;
  RETURN json_build_object('deleted', deleted);
END
$$;

COMMENT ON FUNCTION api.clear_done_tasks() IS
  'Deletes all finished tasks once the user has confirmed it. Needs an MCP client that can ask the user.';

-- A prompt ------------------------------------------------------------------------------------------------------------

-- A function whose only input is one jsonb gets the whole params, and a comment block describes them.
CREATE OR REPLACE FUNCTION api.plan_my_day(params jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format(E'Plan a %s day around these open tasks:\n%s', coalesce(params ->> 'pace', 'relaxed'),
                string_agg('- ' || title, E'\n' ORDER BY id))
  FROM demo.tasks WHERE NOT done
$$;

COMMENT ON FUNCTION api.plan_my_day(jsonb) IS $$Asks the model to plan a day around your open tasks.
--- PARAMS ---
{"pace": {"type": "string", "enum": ["relaxed", "busy"], "description": "How full the day may be"}}
--- MCP ---
{"kind": "prompt", "name": "plan_my_day"}$$;

-- A resource ----------------------------------------------------------------------------------------------------------

-- It reads a tracked table, so a subscriber is notified whenever its result changes.
CREATE OR REPLACE FUNCTION api.open_tasks(params jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
  -- Row-level security hides the tasks anyway. NULL also rejects a subscription to another tenant's URI.
  SELECT (SELECT coalesce(string_agg('- [ ] ' || title, E'\n' ORDER BY id), '') FROM demo.tasks WHERE NOT done)
  WHERE params ->> 'tenant' = demo.current_tenant()
$$;

COMMENT ON FUNCTION api.open_tasks(jsonb) IS $$A tenant's open tasks, as a checklist.
--- PARAMS ---
{"tenant": {"type": "string", "description": "Your own tenant, such as acme"}}
--- MCP ---
{"kind": "resource", "uri": "tasks://{tenant}/open", "mimeType": "text/markdown"}$$;

REVOKE ALL ON FUNCTION api.import_tasks(text[]), api.clear_done_tasks(), api.plan_my_day(jsonb),
  api.open_tasks(jsonb) FROM PUBLIC;
GRANT EXECUTE ON FUNCTION api.import_tasks(text[]), api.clear_done_tasks(), api.plan_my_day(jsonb),
  api.open_tasks(jsonb) TO demo_member;
