-- The WAL positions by which the gateway decides whether a replica may serve a read. They reveal nothing else.

-- The end of the last WAL record. On an empty page the insert position is behind the page header of at most 40 bytes,
-- where no replica would arrive before the next record.
CREATE OR REPLACE FUNCTION pgarachne.get_wal_end(OUT timeline bigint, OUT lsn bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  insert_lsn constant pg_lsn := pg_current_wal_insert_lsn();
  page_offset constant bigint := (insert_lsn - '0/0') % current_setting('wal_block_size')::int;
BEGIN
  timeline := ('x' || left(pg_walfile_name(insert_lsn), 8))::bit(32)::bigint;
  lsn := insert_lsn - '0/0' - CASE WHEN page_offset <= 40 THEN page_offset ELSE 0 END;
END $$;

-- The value of X-Read-After for everything that has been committed so far, or NULL on a standby. The clock is read
-- first, so a value that sorts later also covers the writes of one that sorts earlier.
CREATE OR REPLACE FUNCTION pgarachne.get_read_after()
RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  microseconds constant bigint := extract(epoch FROM clock_timestamp()) * 1000000;
  wal_end record;
BEGIN
  IF pg_is_in_recovery() THEN
    RETURN NULL;
  END IF;
  wal_end := pgarachne.get_wal_end();
  RETURN lpad(to_hex(microseconds), 14, '0') || lpad(to_hex(wal_end.timeline), 8, '0') || lpad(to_hex(wal_end.lsn), 16, '0');
END $$;

-- On a standby, both positions are what it has replayed. On a primary, `commit_lsn` covers the commits so far and
-- `end_lsn` every record. They differ because WAL without a commit, as from pruning, can stay unflushed for 15 seconds,
-- during which no replica can reach `end_lsn`.
--
-- A standby's timeline is that of its WAL receiver, or NULL: the control file keeps the old one for minutes after the
-- standby has followed another primary. SECURITY DEFINER, because pg_stat_wal_receiver needs pg_read_all_stats.
CREATE OR REPLACE FUNCTION pgarachne.get_wal_status(
  OUT is_standby boolean, OUT system_id bigint, OUT timeline bigint, OUT commit_lsn bigint, OUT end_lsn bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  is_standby := pg_is_in_recovery();
  system_id := (pg_control_system()).system_identifier;
  IF is_standby THEN
    end_lsn := pg_last_wal_replay_lsn() - '0/0';
    commit_lsn := end_lsn;
    -- Read after the position, so that a position on a new timeline is never paired with the old timeline.
    SELECT received_tli INTO timeline FROM pg_stat_wal_receiver;
  ELSE
    SELECT wal_end.timeline, wal_end.lsn INTO timeline, end_lsn FROM pgarachne.get_wal_end() AS wal_end;
    commit_lsn := CASE WHEN current_setting('synchronous_commit') = 'off' THEN end_lsn
                       ELSE least(end_lsn, pg_current_wal_flush_lsn() - '0/0') END;
    -- The WAL writer flushes whole pages, and so can stop inside a record, where no replica can arrive. The commit of an
    -- otherwise empty transaction makes it flush the rest.
    IF commit_lsn < end_lsn AND commit_lsn % current_setting('wal_block_size')::int = 0 THEN
      PERFORM pg_current_xact_id();
    END IF;
  END IF;
END $$;

GRANT EXECUTE ON FUNCTION pgarachne.get_wal_end(), pgarachne.get_read_after(), pgarachne.get_wal_status() TO PUBLIC;
