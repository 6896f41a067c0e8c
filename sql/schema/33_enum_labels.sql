-- The labels of each enum that `type_oids` reach, and of each domain over one, by type name. The gateway checks arguments
-- against them, so that its error can locate the value and list the labels.
CREATE OR REPLACE FUNCTION pgarachne.describe_enum_labels(type_oids oid[]) RETURNS json
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (
    SELECT json_object_agg(format_type(type_oid, NULL), ARRAY(
      SELECT enumlabel::text FROM pg_enum WHERE enumtypid = base_oid ORDER BY enumsortorder) ORDER BY type_oid)
    FROM unnest(pgarachne.get_reachable_types(type_oids)) AS type_oid, pgarachne.resolve_type(type_oid, -1)
    WHERE type_oid >= 16384 AND kind = 'enum');
END $$;

GRANT EXECUTE ON FUNCTION pgarachne.describe_enum_labels(oid[]) TO PUBLIC;
