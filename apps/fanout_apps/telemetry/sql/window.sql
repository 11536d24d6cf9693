-- Each statement covers `tenants`. Those with `since` reach their rows through an index on time.

-- name: plan_afresh
-- A plan that was kept from a small tenant or window would be ruinous for a large one.
SELECT set_config('plan_cache_mode', 'force_custom_plan', true) AS plans,
    set_config('jit', 'off', true) AS jit, set_config('work_mem', '32MB', true) AS memory

-- name: recent
tenant_id = ANY(%(tenants)s::bigint[]) AND at >= %(since)s

-- name: open_fanouts
SELECT * FROM fanout_fanout
WHERE ended_at IS NULL AND tenant_id = ANY(%(tenants)s::bigint[]) AND depth > 0

-- name: active_fanouts
-- Those that are open or ended in the window. An execution's driver, at depth 0, is none.
SELECT * FROM fanout_fanout
WHERE ended_at >= %(since)s AND depth > 0 AND id IN (
    SELECT fanout_id FROM fanout_event WHERE kind = 'agent.subagent.fanout.completed' AND
    -- include: recent
)
UNION ALL
-- include: open_fanouts

-- name: traffic_by_fanout
-- What was read of each fan-out. Only a coordinator's reads have bytes, and `relay` is set once it
-- has had the final aggregate.
SELECT max(at) AS at, sum((data->'bytes')::bigint) AS bytes,
    max((data->'outputBytes')::bigint) AS relay, max((data->'children')::int) AS children,
    count(*) FILTER (WHERE kind = 'agent.subagent.aggregate.read' AND NOT data ? 'laterPage') AS calls,
    count(*) FILTER (WHERE kind = 'agent.subagent.siblings.read' AND NOT data ? 'laterPage')
        AS sibling_reads,
    fanout_id
FROM fanout_event
WHERE kind IN ('agent.subagent.dispatch.read', 'agent.subagent.aggregate.read',
    'agent.subagent.result.read', 'agent.subagent.siblings.read') AND
-- include: recent
GROUP BY fanout_id

-- name: traffic
SELECT count(relay) AS collected,
    (sum(bytes) FILTER (WHERE relay IS NOT NULL))::float8 AS bytes, sum(relay)::float8 AS relay,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY calls) FILTER (WHERE bytes > 0) AS median_calls,
    sum(children) FILTER (WHERE bytes > 0) AS children,
    avg(sibling_reads)::float8 AS sibling_reads, (
        SELECT count(DISTINCT run_id) FROM fanout_event WHERE kind = 'agent.subagent.result.read' AND
        -- include: recent
    ) AS fetched
FROM (
    -- include: traffic_by_fanout
) traffic

-- name: turns_after_aggregate
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY (data->'inputTokens')::float8) AS tokens,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY (data->'seconds')::float8) AS seconds
FROM fanout_event WHERE kind = 'agent.model.called' AND data @> '{"afterAggregate": true}' AND
-- include: recent

-- name: refusals
SELECT data->>'code' AS code, count(*) AS refusals FROM fanout_event
WHERE kind = 'agent.limit.refused' AND
-- include: recent
GROUP BY 1 ORDER BY 1

-- name: event_counts
SELECT count(*) FILTER (WHERE kind = 'agent.lease.expired') AS expired,
    count(*) FILTER (WHERE kind <> 'agent.lease.expired') AS actions
FROM fanout_event
WHERE kind IN ('agent.lease.expired', 'agent.subagent.cancelled', 'agent.subagent.retried',
    'agent.subagent.paused', 'agent.subagent.resumed') AND
-- include: recent

-- name: shapes
-- A row for each depth, whose descendants matter at depth 1. The runs of a fan-out that began before
-- the window count by its share of time inside, as in `work_by_step`, which is twice as slow.
SELECT depth, count(*) AS fanouts, max(descendants) AS most,
    percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY descendants) AS percentiles,
    sum(completed * share) AS completed, sum(failed * share) AS failed
FROM (
    -- include: active_fanouts
) f, LATERAL (
    SELECT CASE WHEN started_at < %(since)s
        THEN date_part('epoch', coalesce(ended_at, now()) - %(since)s)
            / date_part('epoch', coalesce(ended_at, now()) - started_at) ELSE 1 END AS share
) inside GROUP BY 1 ORDER BY 1
