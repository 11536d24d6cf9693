-- name: by_index
-- A plan that was made while a table was tiny would go on scanning all of it.
SELECT set_config('enable_seqscan', 'off', true) AS scans, set_config('jit', 'off', true) AS jit

-- name: finished_trees
-- The fan-outs of those of `roots` in whose trees everything ended before `cutoff`.
-- A run that waits for an approval keeps its fan-out open.
SELECT array_agg(id) AS keys, array_agg(uuid) AS uuids, sum(total)::bigint AS runs
FROM fanout_fanout WHERE root_id = ANY(%(roots)s::bigint[])
GROUP BY root_id HAVING bool_and(ended_at IS NOT NULL AND ended_at < %(cutoff)s)

-- name: delete_trees
-- These fan-outs, their runs, and every row that refers to either. No foreign key cascades here.
WITH span AS (
    SELECT FIRST_RUN_OF(key) AS first, LAST_RUN_OF(key) AS last FROM unnest(%(keys)s::bigint[]) key
), runs AS (
    DELETE FROM fanout_run USING span WHERE id BETWEEN first AND last
), steps AS (
    DELETE FROM fanout_step USING span WHERE run_id BETWEEN first AND last
), waits AS (
    DELETE FROM fanout_wait USING span WHERE run_id BETWEEN first AND last
), signals AS (
    DELETE FROM fanout_signal USING span WHERE run_id BETWEEN first AND last
), spends AS (
    DELETE FROM fanout_spend USING span WHERE run_id BETWEEN first AND last
), logs AS (
    DELETE FROM fanout_log USING span WHERE run_id BETWEEN first AND last
), misses AS (
    DELETE FROM fanout_cache_miss USING span WHERE run_id BETWEEN first AND last
), meters AS (
    DELETE FROM fanout_meter USING span WHERE run_id BETWEEN first AND last
), events AS (
    DELETE FROM fanout_event WHERE fanout_id = ANY(%(keys)s::bigint[])
), merges AS (
    DELETE FROM fanout_merge WHERE fanout_id = ANY(%(keys)s::bigint[])
), feeds AS (
    DELETE FROM fanout_feed WHERE fanout_id = ANY(%(keys)s::bigint[])
), feed_pages AS (
    DELETE FROM fanout_feed_page WHERE fanout_id = ANY(%(keys)s::bigint[])
), approvals AS (
    DELETE FROM fanout_approval WHERE root_id = ANY(%(keys)s::bigint[])
), reservations AS (
    DELETE FROM fanout_reservation WHERE root_id = ANY(%(keys)s::bigint[])
), changes AS (
    DELETE FROM fanout_change WHERE root_id = ANY(%(keys)s::bigint[])
)
DELETE FROM fanout_fanout WHERE id = ANY(%(keys)s::bigint[])
