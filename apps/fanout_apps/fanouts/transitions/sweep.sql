-- name: next_open
SELECT id FROM fanout_fanout WHERE ended_at IS NULL AND id > %(after)s ORDER BY id LIMIT %(most)s

-- name: is_anything_due
-- Whether any step of a sweep has work. On most turns none has, and this is all that runs.
SELECT EXISTS (
    -- include: presumed_stopped
) OR EXISTS (
    -- include: expired
) OR EXISTS (
    -- include: trees_to_stop
) OR EXISTS (
    -- include: idle_jobs
) OR EXISTS (
    -- include: uncounted
) OR EXISTS (
    -- include: unnoted_starts
) OR EXISTS (
    SELECT FROM (
        -- include: maybe_due
    ) due, LATERAL (
        -- include: due_run
        OFFSET 0
    ) r
) OR EXISTS (SELECT FROM fanout_cache_miss WHERE follows) AS is_due

-- name: wake
-- Puts back runs whose time has come, and parents that were locked when their fan-out ended.
WITH due AS MATERIALIZED (
    -- include: maybe_due
), lanes AS (
    UPDATE fanout_run SET status = 'pending', wait_reason = NULL, wake_at = NULL, waits_for = NULL
    WHERE id = ANY(ARRAY(
        SELECT r.id FROM due, LATERAL (
            -- include: due_run
            FOR NO KEY UPDATE SKIP LOCKED
        ) r))
    RETURNING tenant_id, fanout_id, capability_id, position
)
SELECT (SELECT count(*) FROM lanes) AS woken, (
    -- include: announce_lanes
) AS notices

-- name: maybe_due
-- Parents are looked for above the fan-outs that have just ended, and in `among`.
(SELECT id FROM fanout_run WHERE wake_at <= now() ORDER BY wake_at LIMIT 10000)
UNION SELECT parent_run_id FROM fanout_fanout
WHERE parent_run_id IS NOT NULL AND ended_at > now() - interval '2s' AND joined_at IS NULL
UNION SELECT r.id FROM unnest(%(among)b::bigint[]) key, LATERAL (
    SELECT id FROM fanout_run WHERE id BETWEEN RUNS_OF(key) AND waits_for IS NOT NULL OFFSET 0
) r

-- name: due_run
SELECT id FROM fanout_run r
WHERE id = due.id AND status = 'waiting' AND (
    wake_at <= now() OR (SELECT ended_at IS NOT NULL FROM fanout_fanout WHERE uuid = r.waits_for))

-- name: uncounted
SELECT * FROM fanout_fanout f
WHERE id = ANY(%(among)b::bigint[]) AND ended_at IS NULL AND open_until IS NULL AND coalesce(
    (SELECT 1 FROM fanout_run WHERE status = 'pending' AND fanout_id = f.id
     ORDER BY capability_id DESC, position DESC LIMIT 1),
    (SELECT 1 FROM fanout_run WHERE status = 'running'
     AND id BETWEEN RUNS_OF(f.id) ORDER BY id DESC LIMIT 1),
    (SELECT 1 FROM fanout_run WHERE status = 'waiting'
     AND id BETWEEN RUNS_OF(f.id) ORDER BY id DESC LIMIT 1)
) IS NULL OFFSET 0

-- name: recount
-- The backstop: ends a fan-out of `among` that is still open although none of its runs is.
WITH tally AS (
    SELECT f.id AS fanout_id, runs.completed - f.completed AS completed,
        f.total - runs.completed - runs.cancelled - f.failed AS failed,
        runs.cancelled - f.cancelled AS cancelled, 0 AS cached, 0 AS saved_usd
    FROM (
        -- include: uncounted
    ) f, LATERAL (
        SELECT FROM fanout_fanout WHERE id = f.id FOR NO KEY UPDATE SKIP LOCKED
    ) free, LATERAL (
        SELECT count(*) FILTER (WHERE status = 'completed') AS completed,
            count(*) FILTER (WHERE status = 'cancelled') AS cancelled
        FROM fanout_run WHERE id BETWEEN RUNS_OF(f.id)
    ) runs
),
-- include: none_requeued
,
-- include: apply_tally

-- name: unnoted_starts
-- A claim does not wait for its fan-out's row, so it may have started runs without saying so there.
SELECT f.id, first.started_at FROM (
    SELECT id FROM fanout_fanout WHERE started_at IS NULL AND id = ANY(%(among)b::bigint[] ||
        -- include: with_running_runs
    ) OFFSET 0
) f, LATERAL coalesce(
    (SELECT started_at FROM fanout_run WHERE status = 'running'
     AND id BETWEEN RUNS_OF(f.id) ORDER BY id LIMIT 1),
    (SELECT started_at FROM fanout_run WHERE status = 'waiting'
     AND id BETWEEN RUNS_OF(f.id) ORDER BY id LIMIT 1)
) first(started_at)
WHERE first.started_at IS NOT NULL

-- name: note_starts
UPDATE fanout_fanout f SET started_at = unnoted.started_at
FROM (
    -- include: unnoted_starts
) unnoted, LATERAL (
    SELECT FROM fanout_fanout WHERE id = unnoted.id FOR NO KEY UPDATE SKIP LOCKED
) free
WHERE f.id = unnoted.id

-- name: lock_expired
-- Those of these runs that can be set back without waiting. A run that is on its last attempt will
-- fail, and so needs its fan-out's counters too.
WITH free AS MATERIALIZED (
    SELECT id, attempts, losses, fanout_id, capability_id FROM fanout_run
    WHERE id = ANY(%(keys)b::bigint[]) AND status = 'running' FOR NO KEY UPDATE SKIP LOCKED
)
SELECT r.id, r.attempts FROM free r JOIN fanout_capability c ON c.id = r.capability_id
WHERE r.losses + 1 < c.max_attempts
   OR (SELECT true FROM fanout_fanout WHERE id = r.fanout_id FOR NO KEY UPDATE SKIP LOCKED)

-- name: trees_to_stop
-- A sleeping fan-out below a run that has failed is found when its turn comes to be in `among`.
SELECT root_id FROM fanout_fanout WHERE ended_at IS NULL AND stop_reason IS NOT NULL
UNION SELECT root_id FROM fanout_fanout WHERE ended_at IS NULL AND deadline <= now()
UNION SELECT root_id FROM (SELECT * FROM fanout_fanout WHERE id = ANY(%(among)b::bigint[] ||
    -- include: with_running_runs
) OFFSET 0) f
WHERE ended_at IS NULL AND (
    -- include: due_stop
IS NOT NULL)
