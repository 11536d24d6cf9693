-- name: unfinished_runs
-- The unfinished runs of these fan-outs, grouped by the first thing that holds them.
SELECT r.capability_id, CASE
        WHEN f.stop_reason IN ('cancelled', 'timed_out') OR f.deadline <= now()
            OR f.stop_reason IS NOT NULL AND r.started_at IS NULL THEN 'stopping'
        WHEN r.status = 'running' AND r.lease_expires_at < now() THEN 'lease_expired'
        WHEN r.status = 'running' THEN 'running'
        WHEN r.status = 'waiting' THEN r.wait_reason
        WHEN f.paused THEN 'paused'
        WHEN f.is_gated THEN 'awaiting_approval'
        WHEN r.stopping THEN 'earlier_attempt'
        WHEN r.position >= f.max_parallel + f.completed + f.failed + f.cancelled THEN 'max_parallel'
        WHEN r.crashes >= 2 THEN 'isolated'
        ELSE 'queued' END AS state,
    count(*) AS runs, (array_agg(r.id ORDER BY r.id))[1:3] AS keys,
    (array_agg(r.secret ORDER BY r.id))[1:3] AS secrets,
    extract(epoch FROM min(r.wake_at) - now())::float8 AS wakes_in, min(r.wake_at) AS wakes_at,
    (SELECT name FROM fanout_capability c WHERE c.id = r.capability_id) AS capability, part
FROM (
    SELECT *,
        -- include: is_below_gate
    AS is_gated FROM unnest(%(fanouts)s::bigint[], %(parts)s::bigint[]) given(key, part),
        LATERAL (SELECT * FROM fanout_fanout WHERE id = key OFFSET 0) f OFFSET 0
) f, LATERAL (
    -- include: unfinished_of
) r
GROUP BY 1, 2, part
