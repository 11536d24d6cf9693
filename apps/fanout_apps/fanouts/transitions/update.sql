-- name: lock_unfinished
-- In key order, as settles lock them.
SELECT count(*) AS runs FROM unnest(%(fanouts)b::bigint[]) key, LATERAL (
    SELECT FROM fanout_run
    WHERE id BETWEEN RUNS_OF(key) AND status IN ('pending', 'running', 'waiting')
    ORDER BY id FOR NO KEY UPDATE
) r

-- name: move_start
-- Gives a fan-out's delayed runs its new start, or puts them in the queue if that has come.
UPDATE fanout_run r
SET status = CASE WHEN later IS NULL THEN 'pending' ELSE 'waiting' END,
    wait_reason = CASE WHEN later IS NOT NULL THEN 'delayed' END, wake_at = later
FROM (
    SELECT CASE WHEN start_at > clock_timestamp() THEN start_at END AS later
    FROM fanout_fanout WHERE id = %(fanout)s
) f
WHERE r.id BETWEEN RUNS_OF(%(fanout)s::bigint)
  AND (r.wait_reason = 'delayed' OR later IS NOT NULL AND (
    r.status = 'pending' OR r.wait_reason IN ('checking_cache', 'awaiting_equal')))

-- name: lineage_of_each
-- A FROM and WHERE clause on the row `each` (id, ancestor_runs): it and the fan-outs above it, as `f`.
FROM fanout_fanout f
WHERE f.id = ANY(each.id || ARRAY(SELECT ITS_FANOUT(run) FROM unnest(each.ancestor_runs) run))

-- name: reset_deadlines
-- The past deadline of a fan-out that has ended does not bind work that a retry reopened below it.
UPDATE fanout_fanout each SET deadline = (
    SELECT min(deadline) FROM (
        SELECT ended_at, greatest(created_at, start_at, reopened_at)
            + make_interval(secs => timeout_seconds) AS deadline
        -- include: lineage_of_each
        AND NOT
        -- include: is_below_gate
    ) own WHERE ended_at IS NULL OR deadline > now())
WHERE id = ANY(%(fanouts)b::bigint[])

-- name: reset_budget_flags
UPDATE fanout_fanout each SET stop_reason = (
    SELECT CASE WHEN bool_or(cost_usd >= max_cost_usd) THEN 'budget_exceeded' END
    -- include: lineage_of_each
)
WHERE id = ANY(%(fanouts)b::bigint[]) AND (stop_reason IS NULL OR stop_reason = 'budget_exceeded')
