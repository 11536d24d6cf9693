-- name: take_lookups
-- As `claim`, for runs that have yet to be looked up. No shared limit applies, and no attempt
-- begins. If the worker gives no answer, the timer puts the run back in the queue.
WITH taken AS (
    UPDATE fanout_run
    SET status = 'waiting', wait_reason = 'checking_cache', lookups = lookups - 1,
        claimed_by = %(worker)s, wake_at = now() + make_interval(secs => %(seconds)s)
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
            WHERE f.id = lane.fanout AND lane.capability = ANY(
                -- include: current_capabilities
            ) AND
            -- include: may_start
            OFFSET 0
        ) gate,
        LATERAL (
            SELECT id FROM fanout_run
            WHERE fanout_id = lane.fanout AND capability_id = lane.capability
              AND position >= lane.floor AND lookups > 0 AND
              -- include: is_claimable
            ORDER BY position LIMIT lane.share
            FOR NO KEY UPDATE SKIP LOCKED
        ) next
        LIMIT (SELECT %(slots)s::int)))
    RETURNING fanout_id, capability_id, position, id, input
)
SELECT fanout_id, capability_id, max(position) AS last_position, array_agg(id) AS keys,
    array_agg(input) AS inputs
FROM taken GROUP BY 1, 2

-- name: has_current_edition
-- A condition on the rows `w` (a worker) and `c` (a capability). During a deploy, only the workers
-- with the newest code serve cached runs. If none of those is left, the others are all there is.
(w.cache_editions ->> c.id::text IS NOT DISTINCT FROM c.cache_edition OR NOT EXISTS (
    SELECT FROM fanout_worker newer
    WHERE ended_at IS NULL AND seen_at > now() - make_interval(secs => %(lease)s)
      AND c.id = ANY(newer.capability_ids)
      AND newer.cache_editions ->> c.id::text IS NOT DISTINCT FROM c.cache_edition))

-- name: current_capabilities
-- An array of those of the offered capabilities whose code in this worker is not outdated.
ARRAY(
    SELECT c.id FROM fanout_worker w, fanout_capability c
    WHERE w.id = %(worker)s AND c.id = ANY(%(capabilities)b::int[]) AND
    -- include: has_current_edition
)

-- name: is_left_to_cache
-- A condition of the claim: the run waits for its lookup, or for a worker with newer code. A
-- current worker that does not cache the capability takes the run as it is.
(lookups <> 0 AND NOT %(isolated)s AND (
    lookups > 0 AND coalesce(
        (SELECT cache_editions FROM fanout_worker WHERE id = %(worker)s) ? capability_id::text, false)
    OR capability_id <> ALL(
        -- include: current_capabilities
    )))

-- name: asking_runs
-- A FROM clause: each question `asked`, in key order, with its run `r`, locked. It gives no row for
-- one that has been fenced. Attempt 0 is a lookup, which its worker's id fences.
unnest(%(runs)b::bigint[], %(attempts)b::int[], %(digests)b::text[]::uuid[], %(seconds)b::float8[])
    asked(run, attempt, key, seconds),
LATERAL (
    SELECT id, tenant_id, fanout_id, capability_id, position, attempts, claimed_by FROM fanout_run
    WHERE id = asked.run AND CASE WHEN asked.attempt = 0
        THEN wait_reason = 'checking_cache' AND claimed_by = %(worker)s::uuid
        ELSE attempts = asked.attempt AND status = 'running' END
    FOR NO KEY UPDATE
) r

-- name: usable_entry
-- A FROM and WHERE clause on the rows `r` (tenant_id) and `asked` (key, seconds).
FROM fanout_cache
WHERE tenant_id = r.tenant_id AND key = asked.key AND expires_at > now()
  AND stored_at > now() - make_interval(secs => asked.seconds)

-- name: is_on_its_own_way
-- A condition on the row `r` (id, attempts): it has children or signals of its own to see to.
(r.attempts > 0 AND (
    EXISTS (SELECT FROM fanout_fanout WHERE parent_run_id = r.id OFFSET 0)
    OR EXISTS (SELECT FROM fanout_wait WHERE run_id = r.id AND NOT is_sleep OFFSET 0)))

-- name: serve_hits
-- Completes those of the runs whose outputs are in the cache. No output leaves the database.
WITH hits AS MATERIALIZED (
    SELECT r.id, entry.* FROM
    -- include: asking_runs
    , LATERAL (
        SELECT output, output_bytes, summary, cost_usd
        -- include: usable_entry
        OFFSET 0
    ) entry WHERE NOT
    -- include: is_on_its_own_way
), ended AS (
    UPDATE fanout_run r
    SET status = 'completed', cached = true, output = hit.output, output_bytes = hit.output_bytes,
        summary = hit.summary, error = NULL, attempts = greatest(attempts, 1), lookups = 0,
        started_at = now(), completed_at = now(), lease_expires_at = NULL, wait_reason = NULL,
        wake_at = NULL
    FROM hits hit WHERE r.id = hit.id AND r.id = ANY(%(runs)b::bigint[])
    RETURNING r.id, r.tenant_id, r.fanout_id, hit.cost_usd
), tally AS (
    SELECT fanout_id, count(*) AS completed, 0 AS failed, 0 AS cancelled, count(*) AS cached,
        sum(cost_usd) AS saved_usd
    FROM ended GROUP BY 1
),
-- include: none_requeued
,
-- include: outbox_ended
,
-- include: apply_tally

-- name: still_leading
-- The attempts that may go on at once, as most do: they lead for this key, and it has no output.
SELECT asked.run
FROM unnest(%(runs)b::bigint[], %(digests)b::text[]::uuid[], %(seconds)b::float8[])
    asked(run, key, seconds),
LATERAL (
    SELECT tenant_id FROM fanout_cache_miss WHERE run_id = asked.run AND key = asked.key AND leads OFFSET 0
) r
WHERE NOT EXISTS (
    SELECT
    -- include: usable_entry
    OFFSET 0)

-- name: tenants_of
SELECT DISTINCT tenant_id FROM fanout_fanout
WHERE id = ANY(ARRAY(SELECT DISTINCT ITS_FANOUT(run) FROM unnest(%(runs)b::bigint[]) run))

-- name: examine_misses
-- Steps and children that were made under another key are the work of other code or other input.
WITH asking AS MATERIALIZED (
    SELECT r.*, asked.attempt, asked.key, EXISTS (
        SELECT
        -- include: usable_entry
        OFFSET 0
    ) AS has_entry,
    -- include: is_on_its_own_way
    AS on_its_own_way FROM
    -- include: asking_runs
), leaders AS MATERIALIZED (
    SELECT k.*, leader.* FROM (SELECT DISTINCT tenant_id, key FROM asking) k, LATERAL (
        -- include: leader_of_key
    ) leader
)
SELECT r.id AS run, r.attempt, r.tenant_id, r.key, f.root_id, f.priority,
    r.position - f.completed - f.failed - f.cancelled AS ahead,
    r.key IS NOT NULL AND NOT f.fresh AND NOT r.on_its_own_way AND (r.attempt = 0 OR (
        SELECT
        -- include: has_current_edition
        FROM fanout_worker w, fanout_capability c WHERE w.id = r.claimed_by AND c.id = r.capability_id
    ) IS TRUE) AS may_reuse,
    r.has_entry,
    NOT (r.on_its_own_way OR r.attempts > 0 AND EXISTS (SELECT FROM fanout_step WHERE run_id = r.id OFFSET 0))
        OR (SELECT keeps AND key = r.key FROM fanout_cache_miss WHERE run_id = r.id) IS TRUE AS keeps,
    f.depth > 1 AS is_nested, l.leader, l.goes_on AS leader_goes_on, l.is_queued AS leader_is_queued,
    l.root_id AS leader_root_id, l.priority AS leader_priority, l.ahead AS leader_ahead
FROM asking r LEFT JOIN leaders l ON (l.tenant_id, l.key) = (r.tenant_id, r.key),
LATERAL (SELECT * FROM fanout_fanout WHERE id = r.fanout_id OFFSET 0) f

-- name: depose
-- Takes the lead from these runs. One that has never started becomes a follower. With `if_queued`,
-- any other keeps its lead.
WITH queued AS (
    UPDATE fanout_run SET status = 'waiting', wait_reason = 'awaiting_equal', lookups = %(lookups)s
    WHERE id = ANY(ARRAY(
        SELECT id FROM fanout_run
        WHERE id = ANY(%(runs)b::bigint[]) AND (status, attempts) IS NOT DISTINCT FROM ('pending', 0)
        FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id
)
UPDATE fanout_cache_miss SET leads = false, follows = run_id IN (SELECT id FROM queued)
WHERE run_id = ANY(%(runs)b::bigint[]) AND (NOT %(if_queued)s OR run_id IN (SELECT id FROM queued))
RETURNING run_id

-- name: note_misses
INSERT INTO fanout_cache_miss (run_id, tenant_id, key, leads, follows, keeps)
SELECT * FROM json_to_recordset(%(misses)s::json)
    miss(run bigint, tenant_id bigint, key uuid, leads bool, follows bool, keeps bool)
ON CONFLICT (run_id) DO UPDATE
SET key = excluded.key, leads = excluded.leads, follows = excluded.follows, keeps = excluded.keeps

-- name: place_misses
-- Parks the followers among these locked runs, and puts the other lookups in the queue.
WITH given AS MATERIALIZED (
    SELECT * FROM unnest(%(runs)b::bigint[], %(attempts)b::int[], %(follows)b::bool[])
        given(run, attempt, follows)
    WHERE follows OR attempt = 0
), placed AS (
    UPDATE fanout_run r
    SET status = CASE WHEN follows THEN 'waiting' ELSE 'pending' END,
        wait_reason = CASE WHEN follows THEN 'awaiting_equal' END,
        lookups = CASE WHEN follows THEN %(lookups)s ELSE -1 END, wake_at = NULL, lease_expires_at = NULL
    FROM given WHERE r.id = run AND r.id = ANY(%(runs)b::bigint[])
    RETURNING r.id, tenant_id, fanout_id, capability_id, position, status, attempt, claimed_by
), logged AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, run_id, kind, attempts, worker, cause)
    SELECT tenant_id, fanout_id, id, 'agent.run.parked', attempt,
        (SELECT name FROM fanout_worker w WHERE w.id = claimed_by), 'awaiting_equal'
    FROM placed WHERE attempt > 0
), lanes AS (
    SELECT * FROM placed WHERE status = 'pending'
)
-- include: announce_lanes

-- name: look_up_again
-- For runs that a retry has reopened: an equal task may have succeeded since.
WITH cached AS (
    SELECT ARRAY(
        SELECT id FROM fanout_capability WHERE id = ANY(%(capabilities)s::int[]) AND cache_edition IS NOT NULL
    ) AS ids
)
UPDATE fanout_run SET lookups = %(lookups)s
WHERE (SELECT ids <> '{}' FROM cached) AND id = ANY(%(keys)b::bigint[])
  AND capability_id = ANY((SELECT ids FROM cached)::int[])
