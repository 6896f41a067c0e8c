-- `install` grants these functions to the role pgarachne, but DB_USER may name another role.
SELECT format('The service login %s lacks EXECUTE on the functions for %s, so those requests fail.', service.name, feature.name),
  format('GRANT EXECUTE ON FUNCTION %s TO %s;', string_agg(p.oid::regproc::text, ', ' ORDER BY p.proname), service.name)
FROM service, settings, pg_proc p, LATERAL (VALUES
  ('sessions', settings.has_sessions, '{create_session,read_session,renew_sessions,delete_session,
                                        poll_session_revocations}'::name[]),
  ('passkeys', settings.has_passkeys, '{open_passkey_account,add_passkey,find_passkey,record_passkey_use,
                                        use_passkey_challenge,list_passkeys,delete_passkey,find_passkey_enrollment}')
) AS feature (name, is_enabled, function_names)
WHERE feature.is_enabled AND p.pronamespace = 'pgarachne'::regnamespace AND p.proname = ANY (feature.function_names)
  AND NOT has_function_privilege(service.oid, p.oid, 'EXECUTE')
GROUP BY service.name, feature.name
ORDER BY feature.name
