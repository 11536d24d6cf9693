-- name: spread_keys
-- From an installation's first job on, keys leave room for jobs. See `NEW_KEY`.
SELECT setval('fanout_fanout_id_seq', %(first)s::bigint) AS number
FROM fanout_fanout_id_seq WHERE last_value < %(first)s::bigint

-- name: draw_job_key
-- The block of a job's keys follows a block of plain ones, and goes to whoever draws the last of those.
WITH RECURSIVE drawn(number) AS (
    SELECT nextval('fanout_fanout_id_seq')
    UNION ALL SELECT nextval('fanout_fanout_id_seq') FROM drawn WHERE mod(number + 1, %(block)s) > 0
)
SELECT NEW_KEY(number) + 1 AS key FROM drawn ORDER BY number DESC LIMIT 1

-- name: stored_inputs
SELECT input FROM fanout_run WHERE id >= %(first)s::bigint AND id < %(after)s::bigint ORDER BY id

-- name: append_runs
-- It needs the tree's lock. The inputs are compact JSON, one to a line.
INSERT INTO fanout_run (
    id, secret, tenant_id, fanout_id, capability_id, position, input, status, wait_reason, wake_at,
    lookups, appended_at)
SELECT FIRST_RUN_OF(f.id) + total + n - 1, uuid_hash_extended(gen_random_uuid(), 0), tenant_id, f.id,
    capability_ids[1], total + n - 1, input,
    CASE WHEN later IS NULL THEN 'pending' ELSE 'waiting' END,
    CASE WHEN later IS NOT NULL THEN 'delayed' END, later, coalesce(lookups, 0), now()
FROM (
    SELECT id, tenant_id, total, capability_ids, CASE WHEN start_at > now() THEN start_at END AS later
    FROM fanout_fanout WHERE id = %(fanout)s OFFSET 0
) f, ROWS FROM (string_to_table(%(inputs)b::text, E'\n'), unnest(%(lookups)b::int[]))
    WITH ORDINALITY task(input, lookups, n)

-- name: gate_appended
WITH gated AS (
    UPDATE fanout_run SET status = 'waiting', wait_reason = 'awaiting_approval', wake_at = NULL
    WHERE id >= %(first)s::bigint AND id < %(after)s::bigint
    RETURNING id, tenant_id, input, (SELECT name FROM fanout_capability c WHERE c.id = capability_id)
),
-- include: ask_to_start

-- name: count_appended
-- It comes last in an append, because settles wait for this row. A job that had given up on its
-- caller is open again, and one whose last input comes after its last outcome ends here.
WITH counted AS (
    UPDATE fanout_fanout
    SET total = total + %(added)s, descendants = descendants + %(added)s,
        open_until = CASE WHEN NOT %(last)s THEN now() + make_interval(secs => %(silence)s) END,
        verdict = CASE WHEN stop_reason <> 'budget_exceeded' THEN verdict END,
        stop_reason = coalesce(stop_reason, CASE
            WHEN cost_usd >= max_cost_usd THEN 'budget_exceeded' END),
        ended_at = CASE WHEN %(last)s AND completed + failed + cancelled = total + %(added)s
            THEN coalesce(ended_at, clock_timestamp()) END
    WHERE id = %(fanout)s RETURNING *
), finished AS (
    SELECT * FROM counted WHERE ended_at IS NOT NULL AND NOT %(has_ended_for_good)s
),
-- include: record_endings
, lanes AS (
    SELECT tenant_id, id AS fanout_id, capability_ids[1] AS capability_id, root_id,
        total - %(added)s AS position, priority
    FROM counted WHERE %(added)s > 0
)
-- include: send_notices
FROM (
    SELECT 'fanout_ended:' || uuid AS notice FROM finished UNION ALL
    -- include: lane_notice
    FROM lanes
) due

-- name: is_idle_job
-- A condition on a fan-out: a job with nothing left to run, that is stopped or has lost its caller.
ended_at IS NULL AND completed + failed + cancelled = total
AND open_until IS NOT NULL AND (open_until <= now() OR stop_reason IS NOT NULL)

-- name: idle_jobs
SELECT id FROM fanout_fanout WHERE id = ANY(%(among)b::bigint[]) AND
-- include: is_idle_job

-- name: end_idle_job
-- It needs the tree's lock. The job never had all its input, so the verdict keeps it from seeming
-- completed. A retry will not wait for a caller who has gone.
WITH finished AS (
    UPDATE fanout_fanout
    SET ended_at = clock_timestamp(), open_until = least(open_until, now()),
        verdict = coalesce(verdict, nullif(stop_reason, 'budget_exceeded'), CASE
            WHEN completed = total THEN 'partial' END)
    WHERE id = %(root)s AND
    -- include: is_idle_job
    RETURNING *
),
-- include: record_endings
-- include: send_notices
FROM (SELECT 'fanout_ended:' || uuid AS notice FROM finished) due
