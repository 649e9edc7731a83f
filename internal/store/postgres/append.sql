-- timerd_append stores records, and returns the partition and epoch of each that it stored.
-- It is a function so that the server keeps its plan: a pool would lose a prepared statement.
-- It makes its own settings, which is cheaper than parsing a statement that does.
--
-- Without FOR SHARE, a deposed owner could commit after its successor had replayed. Asking for
-- the record before keeps a database that has lost commits, in an asynchronous failover, from
-- getting a gap as well. A record that is sent again is written again, so that its commit
-- waits for the standby.
CREATE FUNCTION timerd_append(integer[], bigint[], bigint[], bigint[], bytea[], schema text) RETURNS TABLE (stored_partition integer, stored_epoch bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off SET lock_timeout = '10s' AS $$
DECLARE
    -- Unlike the settings above, these last until the commit.
    settings text := set_config('search_path', schema, true) || set_config('synchronous_commit', 'on', true)
        || set_config('client_min_messages', 'warning', true) || set_config('idle_in_transaction_session_timeout', '5s', true);
BEGIN
    RETURN QUERY
    INSERT INTO timerd_journal AS stored (partition, epoch, seq, record)
    SELECT a.partition, a.epoch, a.seq, a.record
    FROM unnest($1, $2, $3, $4, $5) AS a (partition, epoch, owner, seq, record)
    JOIN timerd_partitions p USING (partition, epoch, owner)
    WHERE a.seq = 1 OR (SELECT true FROM timerd_journal j WHERE j.partition = a.partition AND j.seq = a.seq - 1)
    FOR SHARE OF p
    ON CONFLICT (partition, seq) DO UPDATE SET epoch = excluded.epoch WHERE stored.epoch = excluded.epoch
    RETURNING partition, epoch;
END
$$;
