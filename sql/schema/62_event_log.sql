-- Durable events. A publisher only inserts into the outbox, so publishers never wait for each other. Gateways move the
-- committed rows into the log, one gateway at a time, and number them consecutively.

-- The tables are created together, and only once, because CREATE INDEX blocks publishers even when the index exists.
DO $$
BEGIN
  IF to_regclass('pgarachne.event_outbox') IS NOT NULL THEN
    RETURN;
  END IF;

  -- The empty channel holds the change records of live queries. No stream can name it.
  CREATE TABLE pgarachne.event_outbox (
    transaction_id bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    sequence_number bigint GENERATED ALWAYS AS IDENTITY,
    published_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    channel text COLLATE "C" NOT NULL,
    payload text NOT NULL,
    PRIMARY KEY (transaction_id, sequence_number)
  ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

  -- A ring of segments, so that retention is a TRUNCATE. The first row of a segment is a marker, without a channel.
  CREATE TABLE pgarachne.event_log (
    log_position bigint NOT NULL,
    -- Random, and shared by the rows of one move. After a failover or a restore, a position is reused with another one.
    batch_id bigint NOT NULL,
    published_at timestamptz NOT NULL,
    segment integer NOT NULL,
    channel text COLLATE "C",
    payload text,
    -- Only in the last row of a move: the transactions that had not ended, and the ID of the moving transaction.
    pending_transactions int8multirange,
    moved_by xid
  ) PARTITION BY LIST (segment);
  CREATE INDEX event_log_channel ON pgarachne.event_log (channel, log_position);
  -- Each segment has its own primary key, because `pg_restore --clean` fails to drop an inherited one.
  FOR segment IN 0..3 LOOP
    EXECUTE format('CREATE TABLE pgarachne.event_log_%s PARTITION OF pgarachne.event_log (PRIMARY KEY (log_position)) '
                   'FOR VALUES IN (%1$s)', segment);
  END LOOP;

  CREATE TABLE pgarachne.event_log_key (id_key text PRIMARY KEY);
END $$;
COMMENT ON TABLE pgarachne.event_outbox IS 'Events that have no position yet. See pgarachne.publish_event.';
COMMENT ON TABLE pgarachne.event_log IS 'Durable events in delivery order. See pgarachne.publish_event.';
COMMENT ON TABLE pgarachne.event_log_key IS 'The key that encrypts the ids of durable events.';
REVOKE ALL ON pgarachne.event_outbox, pgarachne.event_log, pgarachne.event_log_key, pgarachne.event_log_0,
  pgarachne.event_log_1, pgarachne.event_log_2, pgarachne.event_log_3 FROM PUBLIC;
REVOKE ALL ON SEQUENCE pgarachne.event_outbox_sequence_number_seq FROM PUBLIC;

-- IMMUTABLE, so that the planner folds it.
CREATE OR REPLACE FUNCTION pgarachne.is_utf8_database() RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN getdatabaseencoding() = 'UTF8';

-- The conversion also rejects bytes that no reader could be sent, which a SQL_ASCII database can hold.
CREATE OR REPLACE FUNCTION pgarachne.count_utf8_bytes(value text) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN pgarachne.is_utf8_database() THEN octet_length(value) ELSE octet_length(convert_to(value, 'UTF8')) END;

-- Each publisher pays for this function, so it has no SET clause. It runs under the caller's search_path: every
-- function, operator, type and collation in it must be qualified.
CREATE OR REPLACE FUNCTION pgarachne.publish_event(channel text, payload jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  payload_text constant pg_catalog.text := coalesce(payload::pg_catalog.text, 'null');
BEGIN
  IF pgarachne.count_utf8_bytes(payload_text) OPERATOR(pg_catalog.>) 1048576 THEN
    RAISE program_limit_exceeded USING MESSAGE = pg_catalog.format(
      'publish_event: payload has %s bytes as text, and the limit is 1048576', pgarachne.count_utf8_bytes(payload_text));
  ELSIF (channel OPERATOR(pg_catalog.<>) '' AND pgarachne.count_utf8_bytes(channel) OPERATOR(pg_catalog.<=) 63
         AND channel OPERATOR(pg_catalog.!~~) E'pgarachne\\_mcp%' COLLATE pg_catalog."C") IS NOT TRUE THEN
    RAISE invalid_parameter_value USING
      MESSAGE = 'publish_event: channel must have 1 to 63 bytes, and must not start with pgarachne_mcp';
  END IF;
  INSERT INTO pgarachne.event_outbox (channel, payload) VALUES (channel, payload_text);
END $$;
COMMENT ON FUNCTION pgarachne.publish_event(text, jsonb) IS
  'Stores an event of up to 1 MiB in this transaction, for the durable streams of the channel.';

-- Like pg_notify, it is open to every role. Conditional, so that an administrator's REVOKE is kept.
DO $$
BEGIN
  IF 'pgarachne.publish_event(text, jsonb)'::regprocedure
    <> ALL (current_setting('pgarachne.objects_before_install')::oid[]) THEN
    GRANT EXECUTE ON FUNCTION pgarachne.publish_event(text, jsonb) TO PUBLIC;
  END IF;
END $$;

-- The log's last row, and the outbox rows to move, under one snapshot. The outbox is searched only for the transactions
-- that have ended since the last move. So the cost depends neither on the dead rows that an old snapshot keeps, nor on
-- the rows of a transaction that is still open.
CREATE OR REPLACE FUNCTION pgarachne.get_event_log_state(
  OUT head_position bigint, OUT head_batch_id bigint, OUT head_segment integer,
  OUT ended_transactions int8multirange, OUT pending_transactions int8multirange, OUT has_outbox_rows boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  snapshot constant pg_snapshot := pg_current_snapshot();
BEGIN
  SELECT range_agg(transactions) INTO pending_transactions FROM (
    SELECT int8range(id::text::bigint, id::text::bigint + 1)
    FROM (SELECT pg_snapshot_xip(snapshot) UNION ALL SELECT pg_current_xact_id_if_assigned()) AS open (id)
    WHERE id IS NOT NULL
    UNION ALL
    SELECT int8range(pg_snapshot_xmax(snapshot)::text::bigint, NULL)) AS pending (transactions);

  -- A row that was restored from a dump has another xmin. Its transaction IDs, and the outbox's, are another cluster's.
  SELECT l.log_position, l.batch_id, l.segment,
         CASE WHEN l.xmin = l.moved_by THEN l.pending_transactions - get_event_log_state.pending_transactions END
  INTO head_position, head_batch_id, head_segment, ended_transactions
  FROM pgarachne.event_log l ORDER BY l.log_position DESC LIMIT 1;
  ended_transactions := coalesce(ended_transactions, '{[0,9223372036854775807)}');

  has_outbox_rows := EXISTS (
    SELECT FROM unnest(ended_transactions) AS ended, LATERAL (
      SELECT FROM pgarachne.event_outbox o
      WHERE o.transaction_id >= lower(ended) AND o.transaction_id < upper(ended) LIMIT 1) AS first_row);
END $$;

-- Serializes the writers of the log. It is a table lock, because any role can take an advisory lock.
CREATE OR REPLACE FUNCTION pgarachne.lock_event_log() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE invalid_transaction_state USING MESSAGE = 'The event log must be written at isolation level READ COMMITTED';
  END IF;
  -- A restore creates each primary key after it has loaded the table.
  IF (SELECT count(*) < 6 FROM pg_index WHERE indisprimary AND indisvalid AND indrelid IN (
        'pgarachne.event_outbox'::regclass, 'pgarachne.event_log_key'::regclass,
        'pgarachne.event_log_0'::regclass, 'pgarachne.event_log_1'::regclass,
        'pgarachne.event_log_2'::regclass, 'pgarachne.event_log_3'::regclass)) THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = 'The event log has no primary key: a restore is incomplete';
  END IF;
  LOCK TABLE pgarachne.event_log_key IN EXCLUSIVE MODE;
  -- A position that a reader has seen must survive a crash.
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'local', true);
  END IF;
END $$;

-- 48 random bits. random() would repeat them after a caller's setseed().
CREATE OR REPLACE FUNCTION pgarachne.make_event_batch_id() RETURNS bigint
LANGUAGE sql
RETURN ('x' || right(gen_random_uuid()::text, 12))::bit(48)::bigint;

-- Moves the committed outbox rows into the log, in the order of their publication. If `starts_segment` is set or the
-- log is empty, a marker precedes them and starts the next segment. advance_event_log describes the other arguments
-- and the result.
CREATE OR REPLACE FUNCTION pgarachne.move_events(
  starts_segment boolean, after_position bigint DEFAULT NULL, after_batch_id bigint DEFAULT NULL)
RETURNS TABLE (log_position bigint, batch_id bigint, channel text, payload text)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
  state record;
  new_batch_id constant bigint := pgarachne.make_event_batch_id();
  new_segment integer;
  is_reader_at_head boolean;
BEGIN
  PERFORM pgarachne.lock_event_log();
  state := pgarachne.get_event_log_state();
  starts_segment := starts_segment OR state.head_position IS NULL;
  new_segment := coalesce((state.head_segment + starts_segment::integer) % 4, 0);
  is_reader_at_head := state.head_position = after_position AND state.head_batch_id = after_batch_id;

  RETURN QUERY
  WITH moved AS (
    DELETE FROM pgarachne.event_outbox WHERE ctid = ANY (ARRAY(
      SELECT committed.ctid FROM unnest(state.ended_transactions) AS ended, LATERAL (
        SELECT o.ctid FROM pgarachne.event_outbox o
        WHERE o.transaction_id >= lower(ended) AND o.transaction_id < upper(ended) OFFSET 0) AS committed))
    RETURNING sequence_number, published_at, channel, payload
  ), numbered AS (
    SELECT coalesce(state.head_position, 0) + row_number() OVER batch AS log_position, published_at, channel, payload,
           row_number() OVER batch = count(*) OVER batch AS is_last,
           is_reader_at_head AND count(*) OVER batch <= 2000 AND sum(octet_length(payload)) OVER batch <= 262144 AS is_page
    FROM (TABLE moved UNION ALL SELECT 0, clock_timestamp(), NULL, NULL WHERE starts_segment) AS new_rows
    WINDOW batch AS (ORDER BY sequence_number ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
  ), inserted AS (
    INSERT INTO pgarachne.event_log
    SELECT log_position, new_batch_id, published_at, new_segment, channel, payload,
           CASE WHEN is_last THEN state.pending_transactions END, CASE WHEN is_last THEN pg_current_xact_id()::xid END
    FROM numbered
  )
  SELECT log_position, new_batch_id, CASE WHEN is_page THEN channel END, CASE WHEN is_page THEN payload END
  FROM numbered WHERE is_page OR is_last ORDER BY 1;
  IF NOT FOUND THEN
    RETURN QUERY SELECT state.head_position, state.head_batch_id, NULL::text, NULL::text;
  END IF;
END $$;

-- The gateway's functions. Their settings keep the plans on the indexes, whatever the statistics of a table that is
-- empty most of the time say. They also apply to the functions above.

-- Gives every committed event a position. It writes nothing if there is no new event. The last row is the log's last
-- position. If the log ended at `after_position`, and the new events fit in a page of read_events, the rows are those
-- events, which saves the caller a query. Otherwise there is one row, without a channel.
-- `expects_events` skips the check that avoids the lock while the outbox is empty.
CREATE OR REPLACE FUNCTION pgarachne.advance_event_log(after_position bigint, after_batch_id bigint, expects_events boolean)
RETURNS TABLE (log_position bigint, batch_id bigint, channel text, payload text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '5s'
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  state record;
BEGIN
  IF NOT expects_events THEN
    state := pgarachne.get_event_log_state();
    IF NOT state.has_outbox_rows AND state.head_position IS NOT NULL THEN
      RETURN QUERY SELECT state.head_position, state.head_batch_id, NULL::text, NULL::text;
      RETURN;
    END IF;
  END IF;
  RETURN QUERY SELECT * FROM pgarachne.move_events(false, after_position, after_batch_id);
END $$;

-- Returns the key for event ids, which it creates on first use. Fails on a standby, which cannot move events.
CREATE OR REPLACE FUNCTION pgarachne.open_event_log() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '5s' AS $$
BEGIN
  PERFORM pgarachne.lock_event_log();
  INSERT INTO pgarachne.event_log_key
  SELECT gen_random_uuid()::text || gen_random_uuid()::text WHERE NOT EXISTS (SELECT FROM pgarachne.event_log_key);
  RETURN (SELECT min(id_key) FROM pgarachne.event_log_key);
END $$;

-- One page of the events after a position, up to another: at most 2,000, and 256 KiB plus one event. `channels` is a
-- JSON array, or null for all. The last row is where the next page starts, and has no channel unless it is an event.
-- No row means a gap: the log lacks one of the two positions, or the start and the next event are older than `max_age`.
CREATE OR REPLACE FUNCTION pgarachne.read_events(
  after_position bigint, after_batch_id bigint, until_position bigint, until_batch_id bigint, channels jsonb,
  max_age interval)
RETURNS TABLE (log_position bigint, batch_id bigint, channel text, payload text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  max_rows constant integer := 2000;
  max_bytes constant integer := 262144;
  start_time constant timestamptz := (
    SELECT l.published_at FROM pgarachne.event_log l WHERE l.log_position = after_position AND l.batch_id = after_batch_id);
  events refcursor;
  published_at timestamptz;
  row_count integer := 0;
  byte_count integer := 0;
BEGIN
  IF start_time IS NULL OR after_position > until_position OR NOT EXISTS (
    SELECT FROM pgarachne.event_log l WHERE l.log_position = until_position AND l.batch_id = until_batch_id) THEN
    RETURN;
  END IF;
  IF channels = 'null' THEN
    OPEN events FOR
      SELECT l.log_position, l.batch_id, l.channel, l.payload, l.published_at FROM pgarachne.event_log l
      WHERE l.log_position > after_position AND l.log_position <= until_position ORDER BY l.log_position;
  ELSE
    -- The row comparison can only use the channel's index, so a quiet channel does not scan the events of the others.
    OPEN events FOR
      SELECT e.* FROM jsonb_array_elements_text(channels) AS requested (name), LATERAL (
        SELECT l.log_position, l.batch_id, l.channel, l.payload, l.published_at FROM pgarachne.event_log l
        WHERE (l.channel, l.log_position) > (requested.name, after_position) AND l.channel <= requested.name
        ORDER BY l.channel, l.log_position LIMIT max_rows) AS e
      WHERE e.log_position <= until_position ORDER BY e.log_position LIMIT max_rows;
  END IF;
  WHILE row_count < max_rows AND byte_count < max_bytes LOOP
    FETCH events INTO log_position, batch_id, channel, payload, published_at;
    IF NOT FOUND THEN
      RETURN QUERY SELECT until_position, until_batch_id, NULL::text, NULL::text;
      EXIT;
    END IF;
    EXIT WHEN row_count = 0 AND now() - greatest(start_time, published_at) > max_age;
    RETURN NEXT;
    row_count := row_count + 1;
    byte_count := byte_count + coalesce(octet_length(payload), 0);
  END LOOP;
  CLOSE events;
END $$;

-- The segments in use, oldest first. A segment has ended when the next one starts.
CREATE OR REPLACE FUNCTION pgarachne.get_event_segments()
RETURNS TABLE (segment integer, marker_position bigint, started_at timestamptz, ended_at timestamptz)
LANGUAGE sql STABLE AS $$
  WITH markers AS MATERIALIZED (SELECT segment, log_position, published_at FROM pgarachne.event_log WHERE channel IS NULL)
  SELECT *, lead(published_at) OVER (ORDER BY log_position) FROM markers ORDER BY log_position
$$;

-- A segment takes events for half of `retention`, and is truncated `retention` after it has ended.
CREATE OR REPLACE FUNCTION pgarachne.expire_events(retention interval) RETURNS interval
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '5s'
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  state record := pgarachne.get_event_log_state();
  expired_segment integer;
BEGIN
  IF retention > '0' IS NOT TRUE THEN
    RAISE invalid_parameter_value USING MESSAGE = 'expire_events: retention must be a positive interval';
  END IF;
  IF state.head_position IS NULL AND NOT state.has_outbox_rows THEN
    RETURN NULL;
  END IF;

  -- This precedes lock_event_log, whose waiters hold a lock on every segment. Readers queue behind a waiting TRUNCATE,
  -- so it times out soon, for example during pg_dump.
  BEGIN
    SET LOCAL lock_timeout = '250ms';
    FOREACH expired_segment IN ARRAY ARRAY(
      SELECT segment FROM pgarachne.get_event_segments() WHERE marker_position <= (
        SELECT max(marker_position) FROM pgarachne.get_event_segments() WHERE now() - ended_at >= retention))
    LOOP
      EXECUTE format('TRUNCATE pgarachne.event_log_%s', expired_segment);
    END LOOP;
    SET LOCAL lock_timeout = '5s';
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN NULL;
  END;

  PERFORM pgarachne.move_events(false);
  state := pgarachne.get_event_log_state();
  IF (SELECT count(*) < 4 AND max(marker_position) < state.head_position AND now() - max(started_at) >= retention / 2
      FROM pgarachne.get_event_segments()) THEN
    PERFORM pgarachne.move_events(true);
    state := pgarachne.get_event_log_state();
  END IF;

  RETURN (SELECT least(min(ended_at) + retention,
                       CASE WHEN max(marker_position) < state.head_position THEN max(started_at) + retention / 2 END)
          FROM pgarachne.get_event_segments()) - now();
END $$;
COMMENT ON FUNCTION pgarachne.expire_events(interval) IS
  'Removes the durable events that are older than the interval. Returns the time until it has work again, or NULL.';

-- For `doctor`, which any role can run.
CREATE OR REPLACE FUNCTION pgarachne.has_event_backlog() RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT coalesce(
    (SELECT now() - published_at > '1 day' FROM pgarachne.event_outbox ORDER BY transaction_id, sequence_number LIMIT 1),
    false)
$$;
GRANT EXECUTE ON FUNCTION pgarachne.has_event_backlog() TO PUBLIC;

REVOKE ALL ON FUNCTION
  pgarachne.is_utf8_database(),
  pgarachne.count_utf8_bytes(text),
  pgarachne.get_event_log_state(),
  pgarachne.lock_event_log(),
  pgarachne.make_event_batch_id(),
  pgarachne.move_events(boolean, bigint, bigint),
  pgarachne.get_event_segments(),
  pgarachne.advance_event_log(bigint, bigint, boolean),
  pgarachne.open_event_log(),
  pgarachne.read_events(bigint, bigint, bigint, bigint, jsonb, interval),
  pgarachne.expire_events(interval)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
  pgarachne.advance_event_log(bigint, bigint, boolean),
  pgarachne.open_event_log(),
  pgarachne.read_events(bigint, bigint, bigint, bigint, jsonb, interval)
TO pgarachne;
GRANT EXECUTE ON FUNCTION pgarachne.expire_events(interval) TO pgarachne, pgarachne_admin;
