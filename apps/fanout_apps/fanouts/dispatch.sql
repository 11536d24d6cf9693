-- name: rules
-- A tenant's limits, on one row for each of the named capabilities that exists for it.
-- The installation's come last, so that each takes the place of a tenant's own of its name.
SELECT o.name AS organization, o.width, o.depth, o.descendants, o.capabilities AS allowed, (
    -- include: rules_version
) AS version, c.id, c.name, c.input_schema, c.requires_approval,
    c.cache_edition IS NOT NULL AS is_cached, c.cache_per_task
FROM (SELECT %(tenant)s::bigint AS tenant, %(names)s::text[] AS names) asked
JOIN fanout_tenant t ON t.id = asked.tenant
JOIN fanout_organization o ON o.id = t.organization_id
LEFT JOIN fanout_capability c ON c.name = ANY(asked.names)
    AND (c.tenant_id IS NULL OR c.tenant_id = asked.tenant)
ORDER BY c.tenant_id NULLS LAST

-- name: rules_version
-- It needs `asked` (tenant, names), and changes with any row that `rules` reads for those.
-- Two changes in one transaction have the same `xmin`, but differ in `ctid`.
SELECT concat_ws(' ', o.xmin, o.ctid, ARRAY(
    SELECT concat(xmin, ctid) FROM fanout_capability
    WHERE name = ANY(asked.names) AND (tenant_id IS NULL OR tenant_id = asked.tenant) ORDER BY id))
FROM fanout_tenant t JOIN fanout_organization o ON o.id = t.organization_id
WHERE t.id = asked.tenant

-- name: dispatch
-- Makes any number of fan-outs. The inputs of each are compact JSON, one to a line.
WITH numbered AS MATERIALIZED (
    SELECT nextval('fanout_fanout_id_seq') AS number, *,
        nullif(greatest(now(), start_at, now() + make_interval(secs => delay)), now()) AS later
    FROM ROWS FROM (
        json_to_recordset(%(fanouts)s::json) AS (
            uuid uuid, tenant bigint, actor text, traceparent text, name text,
            parent_message_id text, idempotency_key text, body_digest text, max_parallel int,
            timeout float8, max_cost float8, total int, capability_ids int[], capabilities int[],
            lookups int[], fresh bool,
            labels text[], names text[], version text, depth int, root bigint, parent_run bigint,
            ancestor_runs bigint[], dispatch_key text, awaited_by int, deadline timestamptz,
            paused bool, priority int, below_stop_after bool, start_at timestamptz, delay float8,
            successes int, failures int, job_key bigint, open_for float8)
    ) WITH ORDINALITY asked
    WHERE version IS NULL OR version = (
        -- include: rules_version
    )
), asked AS NOT MATERIALIZED (
    SELECT coalesce(job_key, NEW_KEY(number)) AS id, * FROM numbered
), created AS (
    INSERT INTO fanout_fanout (
        fresh, id, uuid, tenant_id, name, parent_message_id, dispatched_by, traceparent, idempotency_key,
        body_digest, root_id, parent_run_id, dispatch_key, ancestor_runs, depth, awaited_by,
        capability_ids, max_parallel, timeout_seconds, deadline, max_cost_usd, paused, descendants,
        total, ended_at, priority, below_stop_after, start_at, stop_after_successes,
        stop_after_failures, open_until)
    SELECT fresh, id, uuid, tenant, name, parent_message_id, actor, traceparent, idempotency_key,
        body_digest, coalesce(root, id), parent_run, dispatch_key, ancestor_runs, depth, awaited_by,
        capability_ids, max_parallel, timeout,
        least(coalesce(later, now()) + make_interval(secs => timeout), deadline), max_cost, paused,
        total, total, CASE WHEN total = 0 AND job_key IS NULL THEN now() END, priority,
        below_stop_after, later, successes, failures, now() + make_interval(secs => open_for)
    FROM asked
    ON CONFLICT (tenant_id, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
    RETURNING id, uuid, tenant_id, root_id, capability_ids, depth, descendants, status, outcome,
        verdict, priority, start_at
), runs AS (
    INSERT INTO fanout_run (
        id, secret, tenant_id, fanout_id, capability_id, position, label, input, status,
        wait_reason, wake_at, lookups)
    SELECT FIRST_RUN_OF(f.id) + n - 1, uuid_hash_extended(gen_random_uuid(), 0), f.tenant, f.id,
        coalesce(task.capability, f.capability_ids[1]), n - 1, task.label, task.input,
        CASE WHEN later IS NULL THEN 'pending' ELSE 'waiting' END,
        CASE WHEN later IS NOT NULL THEN 'delayed' END, later, coalesce(task.lookups, 0)
    FROM asked f, ROWS FROM (
        string_to_table((%(inputs)b::text[])[f.ordinality], E'\n'),
        unnest(f.capabilities),
        unnest(f.labels),
        unnest(f.lookups)
    ) WITH ORDINALITY task(input, capability, label, lookups, n)
    WHERE f.id = ANY(ARRAY(SELECT id FROM created))
), finished AS (
    SELECT * FROM created WHERE status = 'completed'
),
-- include: record_endings
, lanes AS (
    SELECT tenant_id, id AS fanout_id, unnest(capability_ids) AS capability_id, root_id,
        0 AS position, priority
    FROM created WHERE start_at IS NULL
)
SELECT id, uuid, (
    -- include: send_notices
    FROM (
        -- include: lane_notice
        FROM lanes
    ) due
) AS notices
FROM created

-- name: announce_lanes
-- Tells workers of the runs in `lanes`. It is only a hint: they also poll.
-- include: send_notices
FROM (
    -- include: lane_notices
) lanes

-- name: lane_notices
-- include: lane_notice
FROM (
    SELECT tenant_id, fanout_id, capability_id, min(position) AS position
    FROM lanes GROUP BY tenant_id, fanout_id, capability_id
) heads, LATERAL (SELECT root_id, priority FROM fanout_fanout WHERE id = fanout_id OFFSET 0) f

-- name: lane_notice
-- Workers of another release may be listening, so a change to these fields needs a new channel.
SELECT concat_ws(' ',
    CASE WHEN priority = 0 THEN 'fanout_lanes:' ELSE 'fanout_priority_lanes:' END || tenant_id,
    fanout_id, capability_id, root_id, position, nullif(priority, 0)) AS notice

-- name: send_notices
-- Sends each `notice`, as CHANNEL:PAYLOAD, with this commit. Commits that notify reach the disk one
-- at a time, so while another is under way it gives the notices back, to be sent afterwards.
-- A caller's own transaction may be far from its commit, so it does not take that turn.
SELECT array_agg(notice) FILTER (WHERE CASE
    WHEN current_setting('fanout.guest', true) = 'on' THEN true
    WHEN pg_try_advisory_xact_lock(x'7000000000000000'::bigint)
    THEN pg_notify(split_part(notice, ':', 1), split_part(notice, ':', 2)) IS NULL
    ELSE true END) AS notices

-- name: announce_tree
WITH lanes AS (
    SELECT tenant_id, id AS fanout_id, unnest(capability_ids) AS capability_id, 0 AS position
    FROM fanout_fanout WHERE root_id = %(root)s AND ended_at IS NULL
)
-- include: announce_lanes

