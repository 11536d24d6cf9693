-- name: leader_of_key
-- A subquery on the row `k` (tenant_id, key): the run that leads, and whether it is worth waiting
-- for. It is not once it has ended, or something holds it that need not hold its followers.
SELECT r.id AS leader, f.root_id, f.priority, r.status = 'pending' AND r.attempts = 0 AS is_queued,
    r.position - f.completed - f.failed - f.cancelled AS ahead,
    CASE WHEN r.status = 'running' THEN true
        WHEN r.status NOT IN ('pending', 'waiting')
            OR r.wait_reason IN ('awaiting_signal', 'awaiting_approval', 'awaiting_equal', 'delayed')
            OR r.position >= f.max_parallel + f.completed + f.failed + f.cancelled OR NOT (
            -- include: may_start
        ) THEN false
        WHEN r.waits_for IS NULL THEN true
        ELSE (SELECT NOT (is_paused OR has_asked) FROM (
            -- include: work_below
        ) work) END AS goes_on
FROM fanout_cache_miss m,
LATERAL (
    SELECT id, fanout_id, status, attempts, position, wait_reason, waits_for FROM fanout_run
    WHERE id = m.run_id OFFSET 0
) r, LATERAL (SELECT * FROM fanout_fanout WHERE id = r.fanout_id OFFSET 0) f
WHERE m.tenant_id = k.tenant_id AND m.key = k.key AND m.leads OFFSET 0

-- name: work_below
-- A subquery on the row `r` (id): one row about that run and all that it has dispatched. It
-- `has_asked` if any of those runs has waited for a signal or an approval.
WITH RECURSIVE below AS (
    SELECT id, paused, ended_at, verdict, status, cost_usd + saved_usd AS worth FROM fanout_fanout
    WHERE parent_run_id = r.id AND dispatch_key IS NOT NULL
    UNION ALL
    SELECT nested.* FROM below, LATERAL (
        SELECT id, paused, ended_at, verdict, status, saved_usd FROM fanout_fanout
        WHERE parent_run_id BETWEEN RUNS_OF(below.id) AND dispatch_key IS NOT NULL OFFSET 0
    ) nested
)
SELECT coalesce(bool_or(paused AND ended_at IS NULL), false) AS is_paused,
    coalesce(bool_and(ended_at IS NOT NULL AND coalesce(verdict, status) = 'completed'), true)
        AS has_succeeded,
    coalesce(sum(worth), 0) AS worth,
    EXISTS (SELECT FROM fanout_wait WHERE run_id = r.id AND NOT is_sleep OFFSET 0)
    OR EXISTS (SELECT FROM fanout_approval WHERE run_id = r.id OFFSET 0)
    OR coalesce(bool_or(
        EXISTS (SELECT FROM fanout_wait WHERE run_id BETWEEN RUNS_OF(below.id) AND NOT is_sleep OFFSET 0)
        OR EXISTS (SELECT FROM fanout_approval WHERE run_id BETWEEN RUNS_OF(below.id) OFFSET 0)
    ), false) AS has_asked
FROM below

-- name: break_cycles
-- Frees those of these followers whose leaders wait for them, through any chain of parents and
-- other followers. Such a run is a part of its own task, so its output is not kept.
UPDATE fanout_cache_miss SET follows = false, keeps = false
WHERE run_id = ANY(ARRAY(
    SELECT own.run_id FROM fanout_cache_miss own
    WHERE own.run_id = ANY(%(runs)b::bigint[]) AND EXISTS (
        WITH RECURSIVE waiting(run) AS (
            SELECT unnest(ancestor_runs) FROM fanout_fanout WHERE id = ITS_FANOUT(own.run_id)
            UNION
            SELECT above FROM waiting, LATERAL (
                SELECT key FROM fanout_cache_miss WHERE run_id = waiting.run AND leads OFFSET 0
            ) leader, LATERAL (
                SELECT DISTINCT ITS_FANOUT(run_id) AS id FROM fanout_cache_miss
                WHERE tenant_id = own.tenant_id AND key = leader.key AND follows
            ) follower, unnest((SELECT ancestor_runs FROM fanout_fanout WHERE id = follower.id)) above
        )
        SELECT FROM waiting
        WHERE (SELECT leads AND key = own.key FROM fanout_cache_miss WHERE run_id = waiting.run))))
RETURNING run_id

-- name: wake_followers
-- The tail of a statement, which sends followers to be looked up again. It needs the CTE
-- `due` (tenant_id, key, has_output). With no output it wakes only one, which will take the lead.
lanes AS (
    UPDATE fanout_run SET status = 'pending', wait_reason = NULL
    WHERE id = ANY(ARRAY(
        SELECT woken.id FROM due, LATERAL (
            SELECT follower.id FROM (
                SELECT run_id FROM fanout_cache_miss
                WHERE tenant_id = due.tenant_id AND key = due.key AND follows ORDER BY run_id OFFSET 0
            ) m, LATERAL (
                SELECT id FROM fanout_run
                WHERE id = m.run_id AND wait_reason = 'awaiting_equal' AND (due.has_output OR (
                    SELECT
                    -- include: may_start
                    FROM fanout_fanout f WHERE f.id = ITS_FANOUT(m.run_id)))
                FOR NO KEY UPDATE SKIP LOCKED
            ) follower
            LIMIT CASE WHEN NOT due.has_output THEN 1 END
        ) woken))
    RETURNING id, tenant_id, fanout_id, capability_id, position
), freed AS (
    UPDATE fanout_cache_miss SET follows = false WHERE run_id = ANY(ARRAY(SELECT id FROM lanes))
)
SELECT (SELECT count(*) FROM lanes) AS woken, (
    -- include: announce_lanes
) AS notices

-- name: next_followers
SELECT run_id FROM fanout_cache_miss WHERE follows AND run_id > %(after)s::bigint
ORDER BY run_id LIMIT %(most)s

-- name: check_followers
-- Wakes those of these followers who have no leader to wait for, and forgets those that have ended.
WITH forgotten AS (
    UPDATE fanout_cache_miss SET follows = false WHERE run_id = ANY(ARRAY(
        SELECT id FROM fanout_run
        WHERE id = ANY(%(runs)b::bigint[]) AND wait_reason IS DISTINCT FROM 'awaiting_equal'
        FOR NO KEY UPDATE SKIP LOCKED))
), due AS MATERIALIZED (
    SELECT k.*, EXISTS (
        SELECT FROM fanout_cache WHERE tenant_id = k.tenant_id AND key = k.key AND expires_at > now() OFFSET 0
    ) AS has_output
    FROM (SELECT DISTINCT tenant_id, key FROM fanout_cache_miss WHERE run_id = ANY(%(runs)b::bigint[])) k
    WHERE (SELECT goes_on FROM (
        -- include: leader_of_key
    ) leader) IS NOT TRUE
),
-- include: wake_followers
