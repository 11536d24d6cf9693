-- name: claim
-- Takes up to `slots` runs from the offered lanes, in their order. A lane is the runs of one
-- capability in one fan-out. Lanes under a shared limit give nothing unless the caller has locked
-- that limit and counted its room, and so says `admitted`. A hold can begin even then.
WITH claimed AS (
    -- include: start_runs
    WHERE id = ANY(ARRAY(
        SELECT next.id
        FROM unnest(
            (SELECT %(fanouts)b::bigint[]), (SELECT %(capabilities)b::int[]),
            (SELECT %(floors)b::int[]), (SELECT %(shares)b::int[])
        ) lane(fanout, capability, floor, share),
        LATERAL (
            SELECT
            -- include: lane_gate
            FROM fanout_fanout f
            WHERE f.id = lane.fanout AND
            -- include: may_start
            AND (%(admitted)s OR (
                SELECT o.concurrency IS NULL FROM fanout_tenant t
                JOIN fanout_organization o ON o.id = t.organization_id WHERE t.id = f.tenant_id
            )) AND NOT (
                SELECT CASE WHEN %(admitted)s THEN
                    -- include: is_held
                ELSE
                    -- include: is_throttled
                END
                FROM fanout_capability c
                JOIN fanout_throttle h ON h.id = c.throttle_id WHERE c.id = lane.capability
            )
            OFFSET 0
        ) gate,
        LATERAL (
            SELECT id FROM fanout_run
            WHERE fanout_id = lane.fanout AND capability_id = lane.capability
              AND position >= lane.floor AND
              -- include: is_claimable
              AND NOT
              -- include: is_left_to_cache
            ORDER BY position LIMIT lane.share
            FOR NO KEY UPDATE SKIP LOCKED
        ) next
        LIMIT (SELECT %(slots)s::int)))
    RETURNING
    -- include: claimed_columns
),
-- include: start_fanouts
-- include: claimed_lanes

-- name: start_runs
UPDATE fanout_run
SET status = 'running', attempts = attempts + 1, claimed_by = %(worker)s,
    started_at = statement_timestamp(),
    lease_expires_at = statement_timestamp() + make_interval(secs => %(lease)s)

-- name: claimed_columns
fanout_id, capability_id, position, id, secret, attempts, delegated_to, input

-- name: start_fanouts
-- The sweeper catches up with those that are locked.
started AS (
    UPDATE fanout_fanout SET started_at = now()
    WHERE id = ANY(ARRAY(
        SELECT id FROM fanout_fanout
        WHERE id = ANY(ARRAY(SELECT DISTINCT fanout_id FROM claimed)) AND started_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED))
)

-- name: claimed_lanes
SELECT lane.*, f.*, CASE WHEN cardinality(lane.keys) = 1 AND lane.attempts[1] > 1 THEN (
    -- include: short_journal
) END AS journal
FROM (
    SELECT fanout_id, capability_id, max(position) AS last_position, array_agg(id) AS keys,
        array_agg(secret) AS secrets, array_agg(attempts) AS attempts,
        array_agg(delegated_to) AS delegated_to, array_agg(input) AS inputs
    FROM claimed GROUP BY 1, 2
) lane, LATERAL (
    SELECT tenant_id, root_id, uuid, depth, traceparent,
        (SELECT name FROM fanout_tenant t WHERE t.id = tenant_id) AS tenant,
        max_parallel < total AS has_window, lane.last_position + 1 = total AS is_drained
    FROM fanout_fanout WHERE id = lane.fanout_id OFFSET 0
) f

-- name: may_start
-- Nothing starts below a run that has failed, or that a retry has sent back for a new approval.
f.ended_at IS NULL AND NOT f.paused AND (f.deadline IS NULL OR f.deadline > now())
AND (f.stop_reason IS NULL OR f.stop_reason = 'budget_exceeded')
AND (f.parent_run_id IS NULL OR NOT (
    SELECT bool_or(r.status IN ('failed', 'cancelled') OR
        -- include: awaits_start
    OR f.below_stop_after AND
        -- include: is_cut_short
    ) FROM fanout_run r WHERE r.id = ANY(f.ancestor_runs)))

-- name: lane_gate
-- maxParallel is a window over positions, which each ended child moves on by one, once its code
-- has stopped.
-- Once the budget is spent, only runs that have already started may go on.
f.max_parallel + f.completed + f.failed + f.cancelled - CASE
    WHEN f.max_parallel < f.total AND f.failed + f.cancelled > 0 THEN (
        SELECT count(*) FROM fanout_run
        WHERE stopping AND status IN ('failed', 'cancelled')
          AND id BETWEEN RUNS_OF(f.id)
    ) ELSE 0 END AS window_end,
f.stop_reason IS NULL AS open_to_new

-- name: is_claimable
status = 'pending' AND position < gate.window_end AND (gate.open_to_new OR started_at IS NOT NULL)
AND (crashes >= 2) = %(isolated)s AND NOT stopping

-- name: is_throttled
(h.concurrency IS NOT NULL OR h.rate_starts IS NOT NULL OR h.allowance_id IS NOT NULL OR
-- include: is_held
)

-- name: is_held
coalesce(h.hold_until > now(), false)

-- name: open_lanes
-- Every lane that has a run to claim, with the position of its first.
SELECT gate.tenant_id, gate.id AS fanout_id, capability AS capability_id, gate.root_id,
    head.position, gate.priority
FROM (
    SELECT f.id, f.tenant_id, f.root_id, f.priority, f.capability_ids,
    -- include: lane_gate
    FROM (SELECT * FROM fanout_fanout WHERE id = ANY(
        -- include: with_pending_runs
    ) OFFSET 0) f WHERE
    -- include: may_start
    OFFSET 0
) gate, unnest(gate.capability_ids) capability, LATERAL (
    SELECT position FROM fanout_run
    WHERE fanout_id = gate.id AND capability_id = capability AND
    -- include: is_claimable
    ORDER BY position LIMIT 1
) head
WHERE capability = ANY(%(capabilities)s::int[])

-- name: limited
-- The tenants and the capabilities whose claims must count against a shared limit.
SELECT ARRAY(
    SELECT t.id FROM fanout_tenant t JOIN fanout_organization o ON o.id = t.organization_id
    WHERE o.concurrency IS NOT NULL
) AS tenants, ARRAY(
    SELECT c.id FROM fanout_capability c JOIN fanout_throttle h ON h.id = c.throttle_id WHERE
    -- include: is_throttled
) AS capabilities, ARRAY(
    SELECT c.id FROM fanout_capability c JOIN fanout_throttle h ON h.id = c.throttle_id
    WHERE h.concurrency IS NOT NULL AND h.rate_starts IS NULL AND h.allowance_id IS NULL
) AS capped

-- name: room
-- How many more runs of a capability each shared limit lets a tenant start. NULL is any number.
SELECT h.id AS throttle_id, h.key, h.concurrency, h.rate_starts, h.rate_seconds,
    o.name AS organization, o.concurrency AS tenant_concurrency,
    CASE WHEN o.concurrency IS NOT NULL THEN o.concurrency - (
        SELECT count(*) FROM
        -- include: running_runs
        WHERE f.tenant_id = t.id
    ) - (SELECT count(*) FROM fanout_run WHERE stopping AND tenant_id = t.id) END AS tenant_room,
    CASE WHEN h.concurrency IS NOT NULL THEN h.concurrency - (
        SELECT count(*) FROM
        -- include: running_runs
        WHERE f.capability_ids && sharing.ids AND r.capability_id = ANY(sharing.ids)
    ) - (
        SELECT count(*) FROM fanout_run WHERE stopping AND capability_id = ANY(sharing.ids)
    ) END AS concurrency_room,
    h.rate_starts - recent.starts AS rate_room,
    extract(epoch FROM recent.frees_at - statement_timestamp())::float8 AS rate_frees_in,
    greatest(extract(epoch FROM h.hold_until - statement_timestamp())::float8, 0) AS held_for,
    h.allowance_id, 0::float8 AS tokens_free_in
FROM fanout_tenant t JOIN fanout_organization o ON o.id = t.organization_id,
fanout_capability c JOIN fanout_throttle h ON h.id = c.throttle_id,
LATERAL (SELECT array_agg(id) AS ids FROM fanout_capability WHERE throttle_id = h.id) sharing,
LATERAL (
    SELECT coalesce(sum(count), 0) AS starts,
        min(at) + make_interval(secs => h.rate_seconds) AS frees_at
    FROM fanout_throttled_start
    WHERE throttle_id = h.id AND at > statement_timestamp() - make_interval(secs => h.rate_seconds)
) recent
WHERE t.id = %(tenant)s AND c.id = %(capability)s

-- name: record_starts
WITH forgotten AS (
    DELETE FROM fanout_throttled_start
    WHERE throttle_id = %(throttle)s AND at < now() - make_interval(secs => %(period)s)
)
INSERT INTO fanout_throttled_start (throttle_id, at, count)
VALUES (%(throttle)s, clock_timestamp(), %(count)s)
