-- Each statement covers `tenants`. Those with `since` reach their rows through an index on time.

-- name: plan_afresh
-- A plan that was cached for a small tenant or window would be very slow for a large one.
SELECT set_config('plan_cache_mode', 'force_custom_plan', true) AS plans,
    set_config('jit', 'off', true) AS jit, set_config('work_mem', '32MB', true) AS memory

-- name: recent
-- A condition on any table with the columns tenant_id and at: the row is in the window.
tenant_id = ANY(%(tenants)s::bigint[]) AND at >= %(since)s

-- name: open_fanouts
-- A subquery of whole fan-outs. It leaves out executions' drivers, which are at depth 0.
SELECT * FROM fanout_fanout
WHERE ended_at IS NULL AND tenant_id = ANY(%(tenants)s::bigint[]) AND depth > 0

-- name: active_fanouts
-- A subquery of whole fan-outs: those that are open, and those that ended in the window.
SELECT * FROM fanout_fanout
WHERE ended_at >= %(since)s AND depth > 0 AND id IN (
    SELECT fanout_id FROM fanout_event WHERE kind = 'agent.subagent.fanout.completed' AND
    -- include: recent
)
UNION ALL
-- include: open_fanouts

-- name: traffic_by_fanout
-- A subquery of what was read of each fan-out. Only a coordinator's reads have bytes, and `relay`
-- is set once it has read the final aggregate.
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

-- name: coordinators
-- A fan-out is collected once its final aggregate has been read.
WITH traffic AS (
    SELECT count(relay) AS collected,
        (sum(bytes) FILTER (WHERE relay IS NOT NULL))::float8 AS bytes, sum(relay)::float8 AS relay,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY calls) FILTER (WHERE bytes > 0) AS median_calls,
        sum(children) FILTER (WHERE bytes > 0) AS children,
        sum(children) FILTER (WHERE relay IS NOT NULL) AS relayed,
        avg(sibling_reads)::float8 AS sibling_reads, (
            SELECT count(DISTINCT run_id) FROM fanout_event WHERE kind = 'agent.subagent.result.read' AND
            -- include: recent
        ) AS fetched
    FROM (
        -- include: traffic_by_fanout
    ) reads
), turns AS (
    SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY (data->'inputTokens')::float8) AS tokens,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY (data->'seconds')::float8) AS seconds
    FROM fanout_event WHERE kind = 'agent.model.called' AND data @> '{"afterAggregate": true}' AND
    -- include: recent
)
SELECT collected AS collected_fanouts,
    bytes / nullif(collected, 0) AS coordinator_bytes, relay / nullif(collected, 0) AS relay_bytes,
    bytes / nullif(collected * %(token_bytes)s, 0) AS coordinator_tokens,
    relay / nullif(collected * %(token_bytes)s, 0) AS relay_tokens,
    1 - bytes / nullif(relay, 0) AS saved_ratio, relay / nullif(relayed, 0) AS output_bytes,
    tokens AS turn_after_aggregate_tokens, seconds AS turn_after_aggregate_seconds,
    median_calls AS aggregate_calls, fetched::float8 / nullif(children, 0) AS fan_back_ratio,
    sibling_reads
FROM traffic, turns

-- name: refusals
SELECT data->>'code' AS code, count(*) AS refusals FROM fanout_event
WHERE kind = 'agent.limit.refused' AND
-- include: recent
GROUP BY 1 ORDER BY 1

-- name: event_counts
SELECT count(*) FILTER (WHERE kind = 'agent.lease.expired') AS expired_leases,
    count(*) FILTER (WHERE kind <> 'agent.lease.expired') AS operator_actions
FROM fanout_event
WHERE kind IN ('agent.lease.expired', 'agent.subagent.cancelled', 'agent.subagent.retried',
    'agent.subagent.paused', 'agent.subagent.resumed') AND
-- include: recent

-- name: shapes
-- A row for each depth, whose descendants matter at depth 1. The runs of a fan-out that began before
-- the window count by its share of time inside, as in `work_by_step`, which is twice as slow.
SELECT depth, count(*) AS fanouts, max(descendants) AS most,
    percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY descendants) AS percentiles,
    sum(completed * share) AS completed, sum(failed * share) AS failed,
    sum(cached * share) AS cached, sum(saved_usd * share) AS saved_usd
FROM (
    -- include: active_fanouts
) f, LATERAL (
    SELECT CASE WHEN started_at < %(since)s
        THEN date_part('epoch', coalesce(ended_at, now()) - %(since)s)
            / date_part('epoch', coalesce(ended_at, now()) - started_at) ELSE 1 END AS share
) inside GROUP BY 1 ORDER BY 1

-- name: restarts
-- From the end of a lease to the run's next start, or to now while it still waits. A next attempt
-- that has been superseded left its start in its own event.
WITH reclaimed AS (
    SELECT fanout_id, run_id, attempts, coalesce((data->>'leaseExpiredAt')::timestamptz, at) AS freed
    FROM fanout_event WHERE kind = 'agent.task.reclaimed' AND
    -- include: recent
), superseded AS (
    SELECT run_id, attempts, min(coalesce((data->>'startedAt')::timestamptz, at)) AS started_at
    FROM fanout_event WHERE fanout_id IN (SELECT fanout_id FROM reclaimed) AND attempts > 1
    GROUP BY 1, 2
)
SELECT count(*) AS reclaimed_runs,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds) AS restart_median_seconds,
    max(seconds) AS restart_longest_seconds
FROM reclaimed e
LEFT JOIN superseded s ON s.run_id = e.run_id AND s.attempts = e.attempts + 1, LATERAL (
    SELECT extract(epoch FROM CASE
        WHEN r.attempts > e.attempts + 1 THEN s.started_at
        WHEN r.attempts > e.attempts THEN r.started_at
        WHEN r.status = 'pending' AND NOT (SELECT paused FROM fanout_fanout WHERE id = e.fanout_id)
        THEN now() END - e.freed)::float8 AS seconds
    FROM fanout_run r WHERE r.id = e.run_id OFFSET 0
) next

-- name: unexplained_starts
-- Every restart should have an event that ended the attempt before. This counts those that have
-- none. Runs have no index for it, so it checks only the `most` runs of the newest fan-outs.
WITH checked AS MATERIALIZED (
    SELECT r.* FROM (
        SELECT id FROM (
            -- include: active_fanouts
        ) f ORDER BY id DESC LIMIT %(most)s
    ) f, LATERAL (
        SELECT id, fanout_id, attempts FROM fanout_run
        WHERE id BETWEEN RUNS_OF(f.id) OFFSET 0
    ) r LIMIT %(most)s
), restarted AS (
    SELECT * FROM checked WHERE attempts > 1
), explained AS (
    SELECT DISTINCT e.run_id, e.attempts FROM fanout_event e JOIN restarted r ON r.id = e.run_id
    WHERE e.fanout_id = ANY(ARRAY(SELECT DISTINCT fanout_id FROM restarted))
      AND e.attempts BETWEEN 1 AND r.attempts - 1
      AND e.kind IN ('agent.task.reclaimed', 'agent.attempt.failed', 'agent.attempt.deferred',
        'agent.run.parked', 'agent.run.retried')
)
SELECT (SELECT coalesce(sum(attempts - 1), 0) FROM restarted) - (SELECT count(*) FROM explained)
    AS unexplained_starts, (SELECT count(*) FROM checked) AS checked_runs

-- name: open_since
-- An expression on the row `f` (id, tenant_id, root_id, created_at, start_at): when that fan-out was
-- due to start, or its tree was last retried or resumed. Such actions are few and a tree's events may
-- be many, so `+ 0` makes the planner use the index on kinds.
greatest(f.created_at, f.start_at, (
    SELECT max(at) FROM fanout_event
    WHERE tenant_id = f.tenant_id AND at > f.created_at AND fanout_id + 0 IN (f.id, f.root_id)
      AND kind IN ('agent.subagent.retried', 'agent.subagent.resumed')
))

-- name: median_child
-- A subquery on the row `sampled` (id): the median seconds of that fan-out's first 200 runs.
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds) FROM (
    SELECT extract(epoch FROM completed_at - started_at)::float8 AS seconds FROM fanout_run
    WHERE id >= FIRST_RUN_OF(sampled.id) AND id < FIRST_RUN_OF(sampled.id) + 200 AND status = 'completed'
) sample

-- name: overdue
-- The expected time is the median child's, once for each round that the slots and limits force.
-- With no child completed yet, the last fan-out of the same capabilities stands in, and then their
-- timeout. One that waits for people, input or nested fan-outs has no expected time.
WITH aged AS MATERIALIZED (
    SELECT f.*, extract(epoch FROM now() -
        -- include: open_since
    )::float8 AS age
    FROM (
        -- include: open_fanouts
    ) f
    WHERE NOT paused AND open_until IS NULL AND created_at < now() - make_interval(secs => 2 * %(least)s::float8) AND (
        SELECT 1 FROM fanout_run
        WHERE id BETWEEN RUNS_OF(f.id) AND status = 'waiting'
          AND wait_reason NOT IN ('backoff', 'checking_cache') LIMIT 1) IS NULL
), kinds AS MATERIALIZED (
    SELECT k.*, limits.*, (
        SELECT sum(slots) FROM fanout_worker
        WHERE ended_at IS NULL AND seen_at > now() - make_interval(secs => %(lease)s)
          AND capability_ids && k.capability_ids
    ) AS slots, (
        SELECT o.concurrency FROM fanout_tenant t
        JOIN fanout_organization o ON o.id = t.organization_id WHERE t.id = k.tenant_id
    ) AS tenant_concurrency, (
        SELECT (
            -- include: median_child
        ) FROM (
            SELECT * FROM fanout_fanout WHERE tenant_id = k.tenant_id ORDER BY id DESC LIMIT 1000
        ) sampled WHERE capability_ids = k.capability_ids AND completed > 0 LIMIT 1
    ) AS usual
    FROM (SELECT DISTINCT tenant_id, capability_ids FROM aged) k, LATERAL (
        SELECT max(c.timeout) AS timeout, min(h.concurrency) AS concurrency,
            max(h.rate_seconds::float8 / h.rate_starts) AS seconds_per_start,
            max(a.seconds::float8 / a.tokens) AS seconds_per_token
        FROM fanout_capability c JOIN fanout_throttle h ON h.id = c.throttle_id
        LEFT JOIN fanout_allowance a ON a.owner_id = h.allowance_id
        WHERE c.id = ANY(k.capability_ids)
    ) limits
)
SELECT count(*) AS overdue_fanouts FROM aged sampled JOIN kinds k USING (tenant_id, capability_ids)
WHERE age > 2 * greatest(%(least)s::float8, total * seconds_per_start,
    CASE WHEN seconds_per_token IS NOT NULL THEN seconds_per_token * (
        SELECT sum(input_tokens) + sum(output_tokens) FROM fanout_spend
        WHERE run_id BETWEEN RUNS_OF(sampled.id)
    ) END,
    ceil(total::float8 / least(max_parallel, slots, concurrency, tenant_concurrency))
    * (%(overhead)s::float8 + coalesce((
        -- include: median_child
    ), usual, timeout)))

-- name: queue
-- The number of pending runs is worked out from the counters, so a long queue is never scanned.
SELECT coalesce(sum(total - completed - failed - cancelled - running - waiting), 0)::bigint AS queue_depth,
    coalesce(max(CASE WHEN NOT paused THEN (
        SELECT extract(epoch FROM now() - greatest(appended_at,
            -- include: open_since
        )) FROM (
            SELECT appended_at FROM fanout_run WHERE fanout_id = f.id AND status = 'pending' AND attempts = 0
            ORDER BY capability_id, position LIMIT 1
        ) oldest
    ) END), 0)::float8 AS queue_age_seconds,
    coalesce(sum(running), 0)::bigint AS running_runs, coalesce(sum(waiting), 0)::bigint AS waiting_runs
FROM (
    -- include: open_fanouts
) f, LATERAL (
    SELECT count(*) AS running FROM fanout_run
    WHERE id BETWEEN RUNS_OF(f.id) AND status = 'running'
) r, LATERAL (
    SELECT count(*) AS waiting FROM fanout_run
    WHERE id BETWEEN RUNS_OF(f.id) AND status = 'waiting'
) w

-- name: window_start
SELECT now() - make_interval(secs => %(seconds)s) AS since

-- name: queued_at
-- An expression on the row `f` (id, total, created_at, start_at, started_at, ended_at): when that fan-out
-- began to wait for a worker. If all of its runs needed an approval, that is when the first was
-- given. The outer test is hashed, and spares all other fan-outs the look-up.
greatest(CASE WHEN f.start_at IS NOT NULL THEN least(f.start_at, f.ended_at, now()) END, CASE
WHEN f.id IN (
    SELECT ITS_FANOUT(run_id) FROM fanout_approval WHERE tenant_id = ANY(%(tenants)s::bigint[])
) THEN (
    SELECT CASE WHEN count(DISTINCT run_id) < f.total THEN f.created_at ELSE least(
        min(decided_at) FILTER (WHERE status = 'approved'), f.started_at, f.ended_at, now()) END
    FROM fanout_approval WHERE run_id BETWEEN RUNS_OF(f.id) AND before_start
) ELSE f.created_at END)

-- name: work_by_step
-- Times are counted in steps from `since`. A fan-out's ended runs are spread evenly from its first
-- start to its end, which spares a visit to each run.
SELECT step, sum(completed * share) AS completed, sum(failed * share) AS failed,
    coalesce(max(greatest(least(began, step + 1) - queued, 0)) FILTER (WHERE began >= step), 0)
        * %(step)s::float8 AS queue_seconds
FROM (
    SELECT completed, failed,
        date_part('epoch', (
            -- include: queued_at
        ) - %(since)s) / %(step)s::float8 AS queued,
        date_part('epoch', coalesce(started_at, ended_at, now()) - %(since)s) / %(step)s::float8 AS began,
        date_part('epoch', coalesce(ended_at, now()) - %(since)s) / %(step)s::float8 AS ended
    FROM (
        -- include: active_fanouts
    ) f OFFSET 0
) f, generate_series(
    least(greatest(floor(queued), 0), %(last)s)::int, least(floor(ended), %(last)s)::int
) step, LATERAL (
    SELECT CASE WHEN step = %(last)s THEN 'infinity'::float8 ELSE step + 1 END AS step_end
) bound, LATERAL (
    SELECT CASE WHEN ended <= began THEN (ended < step_end)::int
        ELSE greatest(least(ended, step_end) - greatest(began, step), 0) / (ended - began) END AS share
) part
GROUP BY 1

-- name: step_of
-- A column that gives the step in which the column `at` falls. It takes `since`, `step` and `last`.
least(floor(date_part('epoch', at - %(since)s) / %(step)s::float8), %(last)s)::int AS step

-- name: spend_by_step
SELECT sum(cost_usd)::float8 AS cost_usd, sum(input_tokens)::bigint AS input_tokens,
    sum(output_tokens)::bigint AS output_tokens,
-- include: step_of
FROM fanout_spend WHERE
-- include: recent
GROUP BY step

-- name: savings_by_step
SELECT coalesce(sum(bytes), 0)::bigint AS coordinator_bytes, sum(relay)::bigint AS relay_bytes,
-- include: step_of
FROM (
    -- include: traffic_by_fanout
) traffic WHERE relay IS NOT NULL GROUP BY step
