-- The CHECK constraints of domains, for the schemas of params. The callers set search_path to pg_catalog, so a
-- user-defined operator or function is deparsed with its schema, and is never taken for a built-in one.

-- The constraints of a domain and of the domains under it, outermost first. Other types have none.
CREATE OR REPLACE FUNCTION pgarachne.get_domain_checks(type_oid oid) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  expressions text[] := '{}';
BEGIN
  WHILE type_oid <> 0 LOOP
    SELECT typbasetype, expressions || ARRAY(
      SELECT pg_get_expr(conbin, 0, true) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' ORDER BY conname)
    INTO type_oid, expressions FROM pg_type t WHERE t.oid = type_oid;
  END LOOP;
  RETURN expressions;
END $$;

-- A line for each constraint of the type and, for an array, of its elements. NULL if there is none.
CREATE OR REPLACE FUNCTION pgarachne.describe_domain_checks(type_oid oid) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  resolved constant record := pgarachne.resolve_type(type_oid, -1);
BEGIN
  RETURN nullif(concat_ws(E'\n',
    (SELECT string_agg('Constraint: ' || expression, E'\n') FROM unnest(pgarachne.get_domain_checks(type_oid)) AS expression),
    (SELECT string_agg('Constraint on each element: ' || expression, E'\n')
     FROM unnest(pgarachne.get_domain_checks(resolved.element_oid)) AS expression WHERE resolved.kind = 'array')), '');
END $$;

-- The JSON Schema keywords that accept exactly the values that `expression` does, or NULL unless each of its AND terms
-- has such a keyword. An `enum` omits null.
CREATE OR REPLACE FUNCTION pgarachne.translate_domain_check(expression text, base_type regtype) RETURNS jsonb[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
  -- In SQL_ASCII a character is a byte. character(n) ignores trailing spaces, and floats round at a bound.
  is_string constant boolean :=
    base_type IN ('text'::regtype, 'varchar'::regtype) AND getdatabaseencoding() <> 'SQL_ASCII';
  is_number constant boolean := base_type = ANY ('{smallint,integer,bigint,numeric}'::regtype[]);
  -- A cast to any other type could change the value.
  subject constant text := format('VALUE(?:::%s)?(?:::%s)?', base_type, CASE WHEN is_string THEN 'text' ELSE 'numeric' END);
  -- The lookahead excludes a fraction that its cast rounds.
  number constant text := $re$(?![-0-9']*\.[0-9']*(?:::numeric)?::(?:integer|bigint))$re$
    || $re$'?(-?[0-9]+(?:\.[0-9]+)?)'?(?:::(?:integer|bigint))?(?:::numeric)?$re$;
  string constant text := $re$'(?:[^'\\]|'')*'::(?:text|character varying(?:::text)?)$re$;
  term_end constant text := '(?: AND |\Z)';
  -- The syntax that PostgreSQL and ECMAScript read alike. They differ in `.`, and in classes such as \d and \w.
  portable_pattern constant text := $re$(?x)^(?: [$^|] | \((?!\?) |
    (?: [^][$^|(.*+?{}\\] | \\[][$^|().*+?{}/] | \[\^?[^][^\\]+\] ) (?: [*+?] | \{[0-9]+(?:,[0-9]*)?\} )? )*\Z$re$;
  rest text COLLATE "C" := expression;
  parts text[];
  keywords jsonb[] := '{}';
BEGIN
  WHILE rest <> '' LOOP
    IF is_number AND rest ~ ('^' || subject || ' [<>]') THEN
      parts := regexp_match(rest, format('^(%s ([<>]=?) %s%s)', subject, number, term_end));
      keywords := keywords || jsonb_build_object(
        CASE parts[2] WHEN '>=' THEN 'minimum' WHEN '>' THEN 'exclusiveMinimum' WHEN '<=' THEN 'maximum'
                      ELSE 'exclusiveMaximum' END, parts[3]::numeric);
    -- bigint and numeric also accept a string, which an enum of numbers would reject.
    ELSIF base_type IN ('smallint'::regtype, 'integer'::regtype) THEN
      parts := regexp_match(rest, format('^(\(?%s = ANY \(ARRAY\[((?:[0-9]+(?:, )?)+)\]\)\)?%s)', subject, term_end));
      keywords := keywords || jsonb_build_object('enum', string_to_array(parts[2], ', ')::numeric[]);
    ELSIF NOT is_string THEN
      RETURN NULL;
    ELSIF rest ~ '^\w*length' THEN
      parts := regexp_match(rest, format('^((?:char_|character_)?length\(%s\) ([<>]=?|=) ([0-9]+)%s)', subject, term_end));
      keywords := keywords || jsonb_strip_nulls(jsonb_build_object(
        'minLength', CASE WHEN parts[2] !~ '<' THEN parts[3]::numeric + (parts[2] = '>')::integer END,
        'maxLength', CASE WHEN parts[2] !~ '>' THEN parts[3]::numeric - (parts[2] = '<')::integer END));
      IF (parts[2], parts[3]) = ('<', '0') THEN
        RETURN NULL;
      END IF;
    ELSIF rest ~ ('^' || subject || ' <>') THEN
      parts := regexp_match(rest, format($re$^(%s <> ''::text%s)$re$, subject, term_end));
      keywords := keywords || '{"minLength": 1}'::jsonb;
    ELSIF rest ~ ('^' || subject || ' ~') THEN
      parts := regexp_match(rest, format($re$^(%s ~ '((?:[^']|'')*)'::text%s)$re$, subject, term_end));
      keywords := keywords || jsonb_build_object('pattern', replace(parts[2], '''''', ''''));
      -- A range such as [a-z] follows the order of the database's encoding.
      IF parts[2] COLLATE "C" !~ portable_pattern
         OR getdatabaseencoding() <> 'UTF8' AND parts[2] COLLATE "C" ~ '[^ -~]' THEN
        RETURN NULL;
      END IF;
    ELSE
      parts := regexp_match(rest, format('^(\(?%s = ANY \(ARRAY\[((?:%s(?:, )?)+)\](?:::text\[\])?\)\)?%s)',
                                         subject, string, term_end));
      keywords := keywords || jsonb_build_object('enum', ARRAY(
        SELECT replace(label[1], '''''', '''') FROM regexp_matches(parts[2], $re$'((?:[^']|'')*)'$re$, 'g') AS label));
    END IF;
    IF parts IS NULL THEN
      RETURN NULL;
    END IF;
    rest := substr(rest, length(parts[1]) + 1);
  END LOOP;
  RETURN keywords;
END $$;

-- Adds the keywords of a domain's constraints to the schema of its base type. Of several bounds the tightest is kept,
-- and of several patterns or enums the first.
CREATE OR REPLACE FUNCTION pgarachne.add_domain_keywords(schema text, domain_oid oid, base_oid oid, is_nullable boolean)
RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET standard_conforming_strings = on AS $$
BEGIN
  -- Under a nondeterministic collation, different strings can be equal.
  IF (SELECT NOT collisdeterministic FROM pg_type t JOIN pg_collation c ON c.oid = t.typcollation WHERE t.oid = domain_oid) THEN
    RETURN schema;
  END IF;
  RETURN pgarachne.merge_objects(schema::json, (
    SELECT json_object_agg(key, CASE WHEN key = 'enum' AND is_nullable THEN value || '[null]' ELSE value END)
    FROM (
      SELECT DISTINCT ON (key) key, value
      FROM unnest(ARRAY(
          SELECT unnest(pgarachne.translate_domain_check(expression, base_oid))
          FROM unnest(pgarachne.get_domain_checks(domain_oid)) AS expression) || schema::jsonb
        ) WITH ORDINALITY AS term (keywords, term_index), jsonb_each(keywords)
      WHERE key ~* '^(exclusive)?(min|max)|^(pattern|enum)$'
      ORDER BY key, CASE WHEN key ~* 'min' THEN -value::numeric WHEN key ~* 'max' THEN value::numeric END, term_index
    ) AS keyword));
END $$;

GRANT EXECUTE ON FUNCTION
  pgarachne.get_domain_checks(oid),
  pgarachne.describe_domain_checks(oid),
  pgarachne.translate_domain_check(text, regtype),
  pgarachne.add_domain_keywords(text, oid, oid, boolean)
TO PUBLIC;
