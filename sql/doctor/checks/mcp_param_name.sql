-- Model APIs restrict the names of a tool's arguments, and an MCP host drops the tool or fails the whole request.
, tools AS MATERIALIZED (
  SELECT signature, pronargs, proargtypes, proargnames, proargmodes,
    coalesce(pgarachne.parse_block_object(parts ->> 'INPUT'),
             pgarachne.make_params_schema(pgarachne.parse_block_object(parts ->> 'PARAMS')))::jsonb AS schema
  FROM commented_methods f, coalesce(pgarachne.parse_block_object(parts ->> 'MCP')::jsonb, '{}') AS options
  WHERE NOT (f.proretset AND pgarachne.is_file_function(f.oid)) AND NOT options @> '{"hidden": true}'
    AND coalesce(options ->> 'kind', CASE WHEN NOT options ? 'uri' THEN 'tool' END) = 'tool'
), param_names AS (
  SELECT signature, name
  FROM tools,
    LATERAL (SELECT schema
             UNION ALL SELECT schema #> (string_to_array(schema ->> '$ref', '/'))[2:]
             UNION ALL SELECT jsonb_path_query(schema -> keyword, 'lax $[*]')
                       FROM unnest('{allOf,anyOf,oneOf}'::text[]) AS keyword) AS merged (part),
    jsonb_object_keys(CASE WHEN jsonb_typeof(part -> 'properties') = 'object' THEN part -> 'properties' END) AS name
  WHERE schema IS NOT NULL
  UNION
  SELECT signature, name FROM tools, unnest(proargnames, proargmodes) AS argument (name, mode)
  WHERE NOT (pronargs = 1 AND proargtypes[0] = 'jsonb'::regtype) AND coalesce(mode, 'i') IN ('i', 'b', 'v')
    AND name <> ''
)
SELECT format('The MCP tool of %s has the parameter "%s". Some MCP hosts reject a tool unless each name is 1 to 64 '
              'ASCII letters, digits, "_", "." and "-".', signature, name),
  'Rename the parameter, or hide the function from MCP with the block --- MCP --- {"hidden": true}.'
FROM param_names
WHERE name COLLATE "C" !~ '^[A-Za-z0-9_.-]{1,64}$'
ORDER BY 1
