-- ENABLE TRIGGER, which `pg_restore --disable-triggers` runs, does not restore ALWAYS.
SELECT format('Trigger %s on pgarachne.sessions is %s, so gateways empty their session cache twice a second.', expected.name,
              CASE WHEN t.oid IS NULL THEN 'missing' ELSE 'not enabled ALWAYS' END),
  CASE WHEN t.oid IS NULL THEN format('Run `pgspindle install %s`.', current_database())
       ELSE format('ALTER TABLE pgarachne.sessions ENABLE ALWAYS TRIGGER %s;', expected.name) END
FROM settings, unnest('{log_deletion,log_update}'::name[]) AS expected (name)
  LEFT JOIN pg_trigger t ON t.tgrelid = 'pgarachne.sessions'::regclass AND t.tgname = expected.name
WHERE settings.has_sessions AND t.tgenabled IS DISTINCT FROM 'A'
ORDER BY 1
