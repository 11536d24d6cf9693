-- name: parents
SELECT own.root_id, own.depth, own.ancestor_runs, earlier.uuid AS earlier, tasks.*
FROM unnest(%(runs)b::bigint[], %(keys)b::text[]) WITH ORDINALITY asked(run, key, n)
LEFT JOIN LATERAL (
    SELECT root_id, depth, ancestor_runs FROM fanout_fanout WHERE id = ITS_FANOUT(asked.run) OFFSET 0
) own ON true
LEFT JOIN LATERAL (
    SELECT id, uuid FROM fanout_fanout
    WHERE parent_run_id = asked.run AND dispatch_key = asked.key OFFSET 0
) earlier ON true, LATERAL (
    SELECT array_agg((SELECT name FROM fanout_capability c WHERE c.id = capability_id))
            AS capabilities,
        array_agg(label) AS labels, array_agg(input) AS inputs
    FROM (SELECT * FROM fanout_run WHERE id BETWEEN RUNS_OF(earlier.id) ORDER BY id) r
) tasks ORDER BY n

-- name: lock_parents
-- The attempts that are current, and whether each has already used the key.
SELECT n, EXISTS (
    SELECT FROM fanout_fanout WHERE parent_run_id = asked.run AND dispatch_key = asked.key OFFSET 0
) AS has_dispatched
FROM ROWS FROM (json_to_recordset(%(asked)s::json) AS (run bigint, attempt int, key text))
    WITH ORDINALITY asked(run, attempt, key, n), LATERAL (
    -- include: lock_current
) r

-- name: lock_ancestors
SELECT id, depth, descendants, deadline, paused, stop_reason, verdict, priority, stage_parallel,
    num_nonnulls(stop_after_successes, stop_after_failures) > 0 AS has_stop_after, fresh
FROM fanout_fanout WHERE id = ANY(%(keys)b::bigint[]) ORDER BY id FOR NO KEY UPDATE

-- name: add_descendants
UPDATE fanout_fanout f SET descendants = descendants + added.runs
FROM unnest(%(keys)b::bigint[], %(counts)b::int[]) added(id, runs)
WHERE f.id = added.id AND f.id = ANY(%(keys)b::bigint[])

-- name: join
-- Notes that an attempt asked for a fan-out's outcome and, if it has ended, from when on the run
-- knows it. A retry forgets what the run stored after that. Nothing is written for a repeat.
WITH asked AS MATERIALIZED (
    SELECT *, id IS NOT NULL AND joined_at IS NULL
        AND (ended_at IS NOT NULL OR awaited_by IS DISTINCT FROM attempt) AS is_news
    FROM json_to_recordset(%(asked)s::json) given(run bigint, attempt int, n int, uuid uuid)
    LEFT JOIN LATERAL (
        SELECT id, created_at, ended_at, joined_at, awaited_by FROM fanout_fanout
        WHERE uuid = given.uuid AND parent_run_id = given.run AND dispatch_key IS NOT NULL OFFSET 0
    ) nested ON true
), current AS MATERIALIZED (
    SELECT n, id, attempt FROM (SELECT * FROM asked WHERE is_news OFFSET 0) asked, LATERAL (
        -- include: lock_current
    ) r
), locked AS MATERIALIZED (
    SELECT * FROM (SELECT DISTINCT id, attempt FROM current ORDER BY id) due,
    LATERAL (SELECT FROM fanout_fanout WHERE id = due.id FOR NO KEY UPDATE) f
), noted AS (
    UPDATE fanout_fanout f
    SET awaited_by = attempt, joined_at = coalesce(joined_at, CASE
        WHEN awaited_by = 0 AND ended_at IS NOT NULL THEN clock_timestamp() ELSE ended_at END)
    FROM locked WHERE f.id = locked.id AND f.id = ANY(ARRAY(SELECT id FROM locked))
    RETURNING f.id, f.joined_at
)
SELECT asked.id AS fanout_key, CASE
    WHEN NOT is_news THEN asked.joined_at IS NOT NULL
    WHEN n IN (SELECT n FROM current) THEN noted.joined_at IS NOT NULL END AS finished,
    -- Abandoned joins count only against a fan-out that this attempt made, since waiting for an
    -- older one is progress.
    ARRAY(
        SELECT min(f.dispatch_key) FROM fanout_fanout f
        WHERE asked.attempt > 2 AND asked.joined_at IS NULL
          AND asked.created_at >= (SELECT started_at FROM fanout_run WHERE id = asked.run)
          AND f.parent_run_id = asked.run AND f.id <> asked.id AND f.dispatch_key IS NOT NULL
          AND f.joined_at IS NULL AND f.awaited_by BETWEEN 1 AND asked.attempt - 1
        GROUP BY f.awaited_by ORDER BY f.awaited_by
    ) AS abandoned
FROM asked LEFT JOIN noted USING (id) ORDER BY n

-- name: runs_below
-- For each of these runs, how many are below it. What a retry has replaced does not count.
SELECT run, (
    SELECT coalesce(sum(descendants), 0) FROM fanout_fanout
    WHERE parent_run_id = run AND dispatch_key IS NOT NULL
) AS runs
FROM unnest(%(runs)b::bigint[]) run
