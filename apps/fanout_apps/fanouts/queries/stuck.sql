-- name: stuck
-- The open fan-outs that will not finish unless something changes. Unlike `explain`, it reads
-- no queue: each fan-out costs a few index probes, however many runs it has.
WITH open AS MATERIALIZED (
    SELECT f.*, running.*, EXISTS (
        SELECT FROM fanout_run WHERE status = 'waiting' AND wait_reason = 'awaiting_approval'
          AND id BETWEEN RUNS_OF(f.id) OFFSET 0
    ) AS gated, ARRAY(
        SELECT c FROM unnest(capability_ids) c WHERE (
            SELECT true FROM fanout_run
            WHERE status = 'pending' AND fanout_id = f.id AND capability_id = c
            ORDER BY position DESC LIMIT 1)
    ) AS queued
    FROM fanout_fanout f, LATERAL (
        SELECT count(*) AS running, bool_or(lease_expires_at < now()) AS expired FROM fanout_run
        WHERE status = 'running' AND id BETWEEN RUNS_OF(f.id)
    ) running
    WHERE ended_at IS NULL AND tenant_id = ANY(%(tenants)s::bigint[])
), full_tenants AS MATERIALIZED (
    SELECT t.id FROM open JOIN fanout_tenant t ON t.id = open.tenant_id
    JOIN fanout_organization o ON o.id = t.organization_id
    GROUP BY t.id HAVING sum(running) >= min(o.concurrency)
), held AS MATERIALIZED (
    SELECT c.id, h.key FROM fanout_capability c JOIN fanout_throttle h ON h.id = c.throttle_id
    WHERE hold_until > now()
), judged AS (
    SELECT open.id, ancestor_runs, open.tenant_id, uuid, depth, open.name, CASE
        WHEN paused THEN 'paused'
        WHEN NOT queued <@ %(offered)s::int[] THEN 'no_worker'
        WHEN expired THEN 'lease_expired'
        WHEN gated THEN 'awaiting_approval'
        WHEN running > 0 OR queued = '{}' THEN NULL
        WHEN queued && ARRAY(SELECT id FROM held) THEN 'rate_limited'
        WHEN open.tenant_id IN (SELECT id FROM full_tenants) THEN 'tenant_limit'
        WHEN started_at IS NULL AND coalesce(start_at, created_at) < now() - %(patience)s
        THEN 'not_started'
        END AS code,
        coalesce(unserved.name, '') AS capability, unserved.tenant_id IS NOT NULL AS is_remote,
        (SELECT min(key) FROM held WHERE id = ANY(queued)) AS held_key
    FROM open LEFT JOIN LATERAL (
        SELECT name, tenant_id FROM fanout_capability
        WHERE id = ANY(queued) AND id <> ALL(%(offered)s::int[]) LIMIT 1
    ) unserved ON true
)
SELECT * FROM judged WHERE code IS NOT NULL
