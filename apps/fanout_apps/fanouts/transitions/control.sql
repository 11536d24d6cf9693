-- name: due_stop
-- An expression on the row `f` (deadline, parent_run_id, ancestor_runs): why that fan-out must stop,
-- or NULL. It stops at its deadline, and when a run above it has failed or been cancelled.
CASE WHEN f.deadline <= now() THEN 'timed_out'
    WHEN f.parent_run_id IS NOT NULL AND (
        SELECT bool_or(status IN ('failed', 'cancelled')) FROM fanout_run
        WHERE id = ANY(f.ancestor_runs)
    ) THEN 'cancelled' END

-- name: flag_due_stops
WITH due AS MATERIALIZED (
    SELECT id, reason FROM fanout_fanout f, LATERAL (SELECT
        -- include: due_stop
    AS reason) d
    WHERE root_id = %(root)s AND ended_at IS NULL AND reason IS NOT NULL
      AND (stop_reason IS NULL OR stop_reason = 'budget_exceeded')
    ORDER BY id FOR NO KEY UPDATE OF f
)
UPDATE fanout_fanout f SET stop_reason = reason FROM due WHERE f.id = due.id

-- name: unfinished_of
-- A subquery on the row `f` (id): its unfinished runs. Each status has an index, so the ended runs
-- of a long job are never read.
SELECT * FROM fanout_run WHERE status = 'running' AND id BETWEEN RUNS_OF(f.id)
UNION ALL SELECT * FROM fanout_run WHERE status = 'waiting' AND id BETWEEN RUNS_OF(f.id)
UNION ALL SELECT * FROM fanout_run WHERE status = 'pending' AND fanout_id = f.id
OFFSET 0

-- name: stopped_runs
-- The unfinished runs of a tree's stopped fan-outs. A spent budget spares those that have started.
SELECT stop_reason, array_agg(id) AS keys FROM (
    SELECT CASE WHEN f.verdict IS NULL THEN f.stop_reason ELSE 'stop_after' END AS stop_reason, r.id
    FROM fanout_fanout f, LATERAL (
        -- include: unfinished_of
    ) r
    WHERE f.root_id = %(root)s AND f.ended_at IS NULL AND f.stop_reason IS NOT NULL
      AND (f.stop_reason <> 'budget_exceeded' OR r.started_at IS NULL)
    LIMIT 10000
) due GROUP BY 1

-- name: end_runs
WITH due AS (SELECT %(keys)b::bigint[] AS keys),
-- include: end_due_runs

-- name: end_due_runs
-- The tail of a statement that ends the runs in `due` (keys) from outside, which fences any attempt.
-- It skips those that are being written.
ended AS (
    UPDATE fanout_run
    SET status = %(status)s, error = %(reason)s, summary = %(reason)s, completed_at = now(),
        lease_expires_at = NULL, wait_reason = NULL, wake_at = NULL, waits_for = NULL,
        stopping = stopping OR status = 'running', cause = (
            SELECT
            -- include: cause
            FROM (VALUES (%(status)s, NULL, %(reason)s)) v(status, place, summary))
    WHERE id = ANY(ARRAY(
        SELECT id FROM fanout_run
        WHERE id = ANY((SELECT keys FROM due)::bigint[])
          AND status IN ('pending', 'running', 'waiting')
        FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id, tenant_id, fanout_id, status
),
-- include: withdraw_approvals
,
-- include: none_requeued
,
-- include: count_ended

-- name: renumber
-- Gives the unfinished runs from position `floor` on, or all if it is 0, the positions that follow
-- the ended ones. That keeps maxParallel exact after runs have ended or reopened out of turn.
-- Unapproved runs go last, and if all are renumbered, those that have started go first.
-- After maxParallel is lowered, more may have started than the window holds. They are moved down
-- until all are inside it, below 0 if need be, so that each can go on when it is woken.
UPDATE fanout_run r SET position = queue.position
FROM (
    SELECT r.id, r.position AS was,
        f.completed + f.failed + f.cancelled
        + row_number() OVER (ORDER BY is_gated, %(floor)s = 0 AND NOT has_started, r.position, r.id) - 1
        - CASE WHEN has_started THEN greatest(count(*) FILTER (WHERE has_started) OVER () - f.max_parallel, 0)
            ELSE 0 END AS position
    FROM fanout_fanout f, fanout_run r, LATERAL (SELECT
        -- include: awaits_start
    AS is_gated) gate, LATERAL (SELECT r.started_at IS NOT NULL AND NOT is_gated AS has_started) begun
    WHERE f.id = %(fanout)s AND f.max_parallel < f.total
      AND r.id BETWEEN RUNS_OF(f.id)
      AND r.status IN ('pending', 'running', 'waiting')
) queue
WHERE r.id = queue.id AND (%(floor)s = 0 OR queue.was >= %(floor)s) AND queue.was <> queue.position
