-- name: unsuccessful_runs
SELECT key AS fanout_id, ARRAY(
    SELECT id FROM fanout_run
    WHERE id BETWEEN RUNS_OF(key) AND status IN ('failed', 'cancelled')
) AS keys
FROM unnest(%(fanouts)s::bigint[]) key

-- name: reopen
-- Puts these runs of a fan-out back in the queue, with their counts of failures reset. The
-- fan-out inherits the deadline and the pause of the open fan-outs above it. If it is below a run
-- that needs a new approval, its own timeout starts later, in `start_timeouts`.
WITH chosen AS (
    SELECT id, status, attempts FROM fanout_run WHERE id = ANY(%(keys)b::bigint[])
), reopened AS (
    UPDATE fanout_run r
    SET status = 'pending', losses = 0, failures = 0, deferrals = 0, crashes = 0, error = NULL,
        place = NULL, cause = NULL, summary = NULL, started_at = NULL, completed_at = NULL,
        output_bytes = NULL, output = CASE WHEN delegated_to IS NOT NULL THEN output END,
        position = r.id - FIRST_RUN_OF(r.fanout_id)
    WHERE id = ANY(%(keys)b::bigint[])
), logged AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, run_id, kind, attempts)
    SELECT %(tenant)s, %(fanout)s, id, 'agent.run.retried', attempts FROM chosen WHERE attempts > 0
), lineage AS (
    SELECT bool_or(ended_at IS NULL AND paused) AS paused,
        bool_or(cost_usd >= max_cost_usd) AS spent,
        min(CASE WHEN ended_at IS NULL THEN deadline
            WHEN id = %(fanout)s AND NOT
                -- include: is_below_gate
            THEN greatest(now(), start_at) + make_interval(secs => timeout_seconds) END) AS deadline
    FROM fanout_fanout f WHERE id = ANY(%(lineage)s::bigint[])
)
UPDATE fanout_fanout f
SET completed = completed - (SELECT count(*) FROM chosen WHERE status = 'completed'),
    failed = failed - (SELECT count(*) FROM chosen WHERE status = 'failed'),
    cancelled = cancelled - (SELECT count(*) FROM chosen WHERE status = 'cancelled'),
    ended_at = NULL, outcome = NULL, outcome_reason = NULL, paused = l.paused, verdict = NULL,
    reopened_at = CASE WHEN ended_at IS NULL THEN reopened_at ELSE now() END,
    priority = (SELECT priority FROM fanout_fanout WHERE id = f.root_id),
    stop_reason = CASE WHEN l.spent THEN 'budget_exceeded' END, deadline = l.deadline
FROM lineage l WHERE id = %(fanout)s
