-- name: count_ended
-- The tail of every statement that ends runs. It reads `ended` (id, tenant_id, fanout_id, status)
-- and `requeued` (tenant_id, fanout_id, capability_id, position).
-- include: tally_ended
,
-- include: apply_tally

-- name: tally_ended
-- include: outbox_ended
, tally AS (
    SELECT fanout_id,
        count(*) FILTER (WHERE status = 'completed') AS completed,
        count(*) FILTER (WHERE status = 'failed') AS failed,
        count(*) FILTER (WHERE status = 'cancelled') AS cancelled, 0 AS cached, 0 AS saved_usd
    FROM ended GROUP BY 1
)

-- name: outbox_ended
outboxed AS (
    INSERT INTO fanout_outbox (tenant_id, consumer, keys)
    SELECT tenant_id, unnest(ARRAY['recall', 'graph']), array_agg(id) FROM ended GROUP BY tenant_id
)

-- name: apply_tally
-- include: count_tally
-- include: settled

-- name: count_tally
-- Adds `tally` to the counters, ends the fan-outs that it fills, and wakes their parents.
-- Runs are locked before fan-outs and fan-outs in id order, so that settles cannot deadlock.
locked AS (
    SELECT t.*, f.verdict FROM (SELECT * FROM tally ORDER BY fanout_id) t, LATERAL (
        SELECT
        -- include: due_verdict
        FROM fanout_fanout f WHERE id = t.fanout_id AND ended_at IS NULL FOR NO KEY UPDATE
    ) f
), counted AS (
    UPDATE fanout_fanout f
    SET completed = f.completed + t.completed, failed = f.failed + t.failed,
        cancelled = f.cancelled + t.cancelled, verdict = coalesce(t.verdict, f.verdict),
        cached = f.cached + t.cached, saved_usd = f.saved_usd + t.saved_usd,
        started_at = coalesce(started_at, CASE WHEN t.completed > 0 THEN now() END),
        stop_reason = CASE WHEN t.verdict IS NULL THEN f.stop_reason ELSE 'cancelled' END,
        ended_at = CASE
            WHEN f.completed + f.failed + f.cancelled + t.completed + t.failed + t.cancelled = total
            AND open_until IS NULL THEN clock_timestamp() END
    FROM locked t WHERE f.id = t.fanout_id AND f.id = ANY(ARRAY(SELECT fanout_id FROM locked))
    RETURNING f.id, uuid, tenant_id, parent_run_id, capability_ids, depth, descendants, total,
        status, outcome, f.verdict, ended_at, t.completed + t.failed + t.cancelled AS newly_ended,
        max_parallel + f.completed + f.failed + f.cancelled AS window_end,
        stop_reason IS NULL AND NOT paused AS goes_on
), finished AS (
    SELECT * FROM counted WHERE ended_at IS NOT NULL
),
-- include: record_endings
, parents AS MATERIALIZED (
    -- The lock shows a parent that parked while this statement waited for its fan-out.
    SELECT id, waits_for FROM fanout_run
    WHERE id = ANY(ARRAY(SELECT parent_run_id FROM finished WHERE parent_run_id IS NOT NULL))
    FOR NO KEY UPDATE SKIP LOCKED
), woken AS (
    -- Constraints are first tried on the version in the snapshot, which may still have its lease.
    UPDATE fanout_run
    SET status = 'pending', wait_reason = NULL, wake_at = NULL, waits_for = NULL, lease_expires_at = NULL
    WHERE id = ANY(ARRAY(SELECT id FROM parents WHERE waits_for IN (SELECT uuid FROM finished)))
    RETURNING tenant_id, fanout_id, capability_id, position
), lanes AS (
    SELECT * FROM woken
    UNION ALL SELECT * FROM requeued
    UNION ALL
    -- Only lanes that the window has reached. Empty ones would cost claims, and keep those small.
    SELECT tenant_id, id, capability, window_end - newly_ended
    FROM counted f, unnest(capability_ids) capability
    WHERE window_end - newly_ended < total AND ended_at IS NULL AND (
        SELECT true FROM fanout_run
        WHERE fanout_id = f.id AND capability_id = capability AND status = 'pending'
          AND position >= f.window_end - f.newly_ended AND position < f.window_end
        LIMIT 1)
)

-- name: settled
SELECT (SELECT count(*) FROM finished) AS fanouts,
(SELECT coalesce(sum(newly_ended), 0)::int FROM counted) AS ended,
(SELECT count(*) FROM requeued) AS requeued,
ARRAY(SELECT fanout_id FROM locked WHERE verdict IS NOT NULL) AS decided,
(
    -- include: send_notices
    FROM (
        SELECT 'fanout_ended:' || uuid AS notice FROM finished UNION ALL
        -- include: lane_notices
    ) due
) AS notices

-- name: record_endings
-- Everything that must commit with the end of the fan-outs in `finished`.
logged_endings AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, kind, data)
    SELECT tenant_id, id,
        CASE WHEN depth = 0 THEN 'agent.execution.finished' ELSE 'agent.subagent.fanout.completed' END,
        CASE WHEN depth = 0 THEN jsonb_build_object(
            'status', CASE WHEN status = 'completed' THEN coalesce(outcome, status) ELSE status END,
            'executionId', 'exe_' || replace(uuid::text, '-', ''))
        ELSE jsonb_build_object(
            'status', coalesce(verdict, status), 'depth', depth, 'descendantCount', descendants) END
    FROM finished
)

-- name: none_requeued
requeued AS (SELECT 0::bigint, 0::bigint, 0, 0 WHERE false)
