-- name: holds
-- `asking` finds the run that asked for the hold. Its event is a deferral whose next state is
-- pending, where any other deferral's is waiting.
WITH open AS MATERIALIZED (
    SELECT id, uuid, tenant_id FROM fanout_fanout
    WHERE ended_at IS NULL AND coalesce(tenant_id = ANY(%(tenants)s::bigint[]), true)
)
SELECT h.key AS limit_key, h.hold_until AS ends_at, sharing.names AS capabilities, (
    SELECT count(*) FROM open f JOIN fanout_run r ON r.fanout_id = f.id
    WHERE r.status = 'pending' AND r.capability_id = ANY(sharing.ids)
) AS queued_runs, asking.tenant, 'fan_' || replace(asking.uuid::text, '-', '') AS fanout_id
FROM fanout_throttle h CROSS JOIN LATERAL (
    SELECT array_agg(id) AS ids, coalesce(array_agg(name ORDER BY name), '{}') AS names
    FROM fanout_capability WHERE throttle_id = h.id
) sharing LEFT JOIN LATERAL (
    SELECT f.uuid, (SELECT name FROM fanout_tenant WHERE id = f.tenant_id) AS tenant
    FROM open f JOIN fanout_event e ON e.fanout_id = f.id
    JOIN fanout_run r ON r.id = e.run_id AND r.attempts = e.attempts
    WHERE r.status = 'pending' AND r.capability_id = ANY(sharing.ids)
      AND e.kind = 'agent.attempt.deferred' AND e.data->>'next' = 'pending'
    ORDER BY e.id DESC LIMIT 1
) asking ON true
WHERE h.hold_until > now() AND coalesce(h.key = ANY(%(keys)s::text[]), true) ORDER BY h.key

-- name: lift_hold
-- An agent sleeps through a hold as a backoff, so backoffs that would end with the hold end now too.
WITH hold AS (
    SELECT id, hold_until FROM fanout_throttle WHERE key = %(key)s
), lifted AS (
    UPDATE fanout_throttle SET hold_until = NULL WHERE key = %(key)s
)
UPDATE fanout_run SET wake_at = now()
WHERE id = ANY(ARRAY(
    SELECT r.id FROM fanout_run r JOIN fanout_capability c ON c.id = r.capability_id
    JOIN hold ON hold.id = c.throttle_id
    WHERE r.status = 'waiting' AND r.wait_reason = 'backoff'
      AND abs(extract(epoch FROM r.wake_at - hold.hold_until)) < 10
    FOR NO KEY UPDATE OF r SKIP LOCKED))
