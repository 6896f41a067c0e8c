-- A superuser's row has no methods and no channels, because the gateway rejects its requests.
-- Of the rows with the same access_id, only the first has the methods.
, method_lists AS (
  SELECT access_id, json_agg(pgarachne.quote_method_identifier(nspname) || '.' || pgarachne.quote_method_identifier(proname)
                             ORDER BY nspname, proname) AS methods
  FROM (SELECT DISTINCT access_id, nspname, proname FROM callable_methods
        WHERE (access_id IN (SELECT access_id FROM caller_access)) IS TRUE) AS method
  GROUP BY access_id
)
SELECT caller.rolname, to_json(caller.credentials),
  CASE WHEN row_number() OVER (PARTITION BY access_id ORDER BY caller.rolname) = 1 THEN methods END,
  CASE WHEN caller.rolsuper THEN '[]' ELSE pgarachne.channel_patterns(caller.rolname, caller.credentials = '{anonymous}') END,
  caller.rolsuper, coalesce(access_id, 0),
  CASE WHEN NOT caller.rolsuper AND 'anonymous' = ANY (caller.credentials)
       THEN pgarachne.channel_patterns(caller.rolname, true) END
FROM callers caller FULL JOIN (caller_access FULL JOIN method_lists USING (access_id)) ON role_oid = caller.oid
ORDER BY caller.rolsuper, caller.rolname
