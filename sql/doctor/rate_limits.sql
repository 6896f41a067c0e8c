-- One line of the report for each rate limit. An anonymous caller has no claim sub, so its key is its address.
SELECT format('%I: %s calls of %s in %s for each %s', role, call_count, method_pattern, ltrim(period::text, '@ '),
              CASE WHEN (role, key_claim) = (anon_role, 'sub') THEN 'IP address' ELSE key_claim END)
  || coalesce(', ' || max_concurrency || ' at a time', '')
FROM pgarachne.rate_limits, settings
ORDER BY role, method_pattern, key_claim
