-- name: delay_runs
-- Puts the pending runs of a fan-out on the timer, if its start is still to come.
UPDATE fanout_run r SET status = 'waiting', wait_reason = 'delayed', wake_at = f.start_at
FROM (SELECT start_at FROM fanout_fanout WHERE id = %(fanout)s AND start_at > now()) f
WHERE r.fanout_id = %(fanout)s AND r.status = 'pending'

-- name: due_verdict
-- A column on the rows `f` (a fan-out) and `t` (its tally): the status that stopAfter now decides on.
-- An execution (depth 0) only passes its counts on to its stages, and a cancel or a timeout stands.
-- A fan-out that already had its successes has been retried, so it runs to its end and completes.
-- Failures do not count while the budget is spent.
CASE WHEN f.depth = 0 OR f.stop_reason <> 'budget_exceeded' THEN NULL
    WHEN f.completed >= f.stop_after_successes THEN CASE
        WHEN f.completed + f.failed + f.cancelled + t.completed + t.failed + t.cancelled = f.total
        AND f.open_until IS NULL THEN 'completed' END
    WHEN f.completed + t.completed >= f.stop_after_successes THEN 'completed'
    WHEN f.failed + t.failed >= f.stop_after_failures AND t.failed > 0 AND f.stop_reason IS NULL
    THEN 'failed' END AS verdict

-- name: is_cut_short
-- A condition on the row `r` (status, fanout_id): stopAfter is about to cancel the run.
(r.status <> 'completed' AND (SELECT verdict IS NOT NULL FROM fanout_fanout WHERE id = r.fanout_id))

-- name: end_decided
-- Other outcomes wait behind this statement, so it leaves a long queue to the sweeper.
WITH due AS (
    SELECT ARRAY(
        SELECT r.id FROM fanout_fanout f, LATERAL (
            -- include: unfinished_of
        ) r
        WHERE f.id = ANY(%(fanouts)b::bigint[]) AND f.ended_at IS NULL AND f.verdict IS NOT NULL
        LIMIT 1000
    ) AS keys
),
-- include: end_due_runs

-- name: lanes_beside
-- The lanes that may have got work as these runs left their slots: those of their own fan-outs,
-- of their parents' and of the fan-outs that they dispatched.
WITH own AS (SELECT DISTINCT ITS_FANOUT(run) AS id FROM unnest(%(runs)b::bigint[]) run)
SELECT f.tenant_id, f.id AS fanout_id, capability AS capability_id, f.root_id, head.position,
    f.priority
FROM (
    SELECT * FROM fanout_fanout WHERE id = ANY(ARRAY(
        SELECT id FROM own
        UNION SELECT (SELECT ITS_FANOUT(parent_run_id) FROM fanout_fanout WHERE id = own.id) FROM own
        UNION SELECT below.id FROM unnest(%(runs)b::bigint[]) run, LATERAL (
            SELECT id FROM fanout_fanout WHERE parent_run_id = run OFFSET 0
        ) below
    )) OFFSET 0
) f, unnest(f.capability_ids) capability, LATERAL (
    SELECT position FROM fanout_run
    WHERE fanout_id = f.id AND capability_id = capability AND status = 'pending'
      AND position < f.max_parallel + f.completed + f.failed + f.cancelled
    ORDER BY position LIMIT 1
) head
WHERE f.ended_at IS NULL AND capability = ANY(%(capabilities)s::int[])
