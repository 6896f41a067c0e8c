-- Searches the text between the valid markers for words between dashes that precede a JSON object.
-- The pattern also accepts the en dashes, em dashes and no-break spaces that editors substitute.
SELECT format('The comment of %s has "%s", which is not a valid marker: the object after it is '
              'neither parsed nor enforced%s.',
              f.signature, btrim(marker_match[1], E' \t'),
              CASE WHEN starts_with(f.parts ->> 'INPUT', '"The marker ')
                   THEN ', and every call fails' END),
  format('Write --- PARAMS ---, --- INPUT ---, --- RESULT --- or --- MCP ---, or remove the dashes, with '
         'COMMENT ON FUNCTION %s.', f.signature)
FROM commented_methods f, jsonb_each_text(f.parts) AS part,
  regexp_matches(part.value COLLATE "C", format(
    '(?n)(^%2$s%1$s%2$s%3$s%2$s(?:%1$s|$)|---+%2$s%3$s%2$s---+)\s*(?:```\w*\s*)?\{',
    '(?:[-=]{2,}|[\u2013\u2014]+-?|-(?=\s*$))', '[ \t\u00A0]*', '\w[\w :]*'), 'g') AS marker_match
ORDER BY 1
