-- name: few_open
-- The keys of all open fan-outs, or NULL if there are many. The few are the better way to active
-- runs, because an old snapshot keeps the index entry of every run that has been active since.
-- Many are mostly asleep, and then it is better to start from the runs.
(SELECT CASE WHEN count(*) < 300 THEN coalesce(array_agg(id), '{}') END
 FROM (SELECT id FROM fanout_fanout WHERE ended_at IS NULL LIMIT 300) open)

-- name: with_running_runs
-- The keys of the open fan-outs that have a running run, and maybe of some others.
coalesce(
    -- include: few_open
, ARRAY(SELECT DISTINCT ITS_FANOUT(id) FROM fanout_run WHERE status = 'running'))

-- name: with_pending_runs
-- The keys of the open fan-outs that have a pending run, and maybe of some others.
coalesce(
    -- include: few_open
, ARRAY(
    WITH RECURSIVE found(id) AS (
        SELECT min(fanout_id) FROM fanout_run WHERE status = 'pending'
        UNION ALL
        SELECT (SELECT min(fanout_id) FROM fanout_run WHERE status = 'pending' AND fanout_id > found.id)
        FROM found WHERE id IS NOT NULL
    ) SELECT id FROM found WHERE id IS NOT NULL))

-- name: running_runs
-- A FROM clause: each running run `r`, with its fan-out `f`.
(SELECT * FROM fanout_fanout WHERE id = ANY(
    -- include: with_running_runs
)) f CROSS JOIN LATERAL (
    SELECT id, capability_id, attempts, claimed_by, started_at, lease_expires_at FROM fanout_run
    WHERE status = 'running' AND id BETWEEN RUNS_OF(f.id) OFFSET 0
) r

-- name: held
-- The attempts that the database believes these workers to be running.
SELECT r.id, r.attempts, (
    SELECT CASE WHEN now() > r.started_at + make_interval(secs => least(timeout, 1e9)) THEN timeout END
    FROM fanout_capability WHERE id = r.capability_id
) AS overdue_timeout
FROM
-- include: running_runs
WHERE r.claimed_by = ANY(%(workers)s::uuid[])

-- name: held_or_stopping
-- A run is `stopping` from when its attempt is fenced until that attempt's code has stopped.
-- Meanwhile it is not claimed again, and it keeps its place under limits.
SELECT r.id, r.attempts, false AS stopping FROM
-- include: running_runs
WHERE r.claimed_by = ANY(%(workers)s::uuid[])
UNION ALL
SELECT id, attempts, true FROM fanout_run WHERE stopping AND claimed_by = ANY(%(workers)s::uuid[])

-- name: note_stopped
WITH stopped AS (
    UPDATE fanout_run SET stopping = false
    WHERE id = ANY(ARRAY(
        SELECT id FROM fanout_run
        WHERE stopping AND claimed_by = %(worker)s AND coalesce(id = ANY(%(keys)b::bigint[]), true)
        FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING tenant_id, fanout_id, capability_id, position, status
), lanes AS (
    SELECT * FROM stopped WHERE status = 'pending'
)
-- include: announce_lanes

-- name: presumed_stopped
-- A worker that has been silent for a lease is taken for dead, with all of its code.
SELECT id FROM fanout_run r WHERE stopping AND NOT EXISTS (
    SELECT FROM fanout_worker
    WHERE id = r.claimed_by AND seen_at > now() - make_interval(secs => %(lease)s))

-- name: presume_stopped
UPDATE fanout_run SET stopping = false
WHERE id = ANY(ARRAY(
    -- include: presumed_stopped
    FOR NO KEY UPDATE SKIP LOCKED))

-- name: renew
WITH seen AS (
    UPDATE fanout_worker SET seen_at = now() WHERE id = ANY(ARRAY(
        SELECT id FROM fanout_worker WHERE id = ANY(%(workers)s::uuid[])
        FOR NO KEY UPDATE SKIP LOCKED))
)
UPDATE fanout_run SET lease_expires_at = now() + make_interval(secs => %(lease)s)
WHERE id = ANY(ARRAY(
    SELECT id FROM fanout_run
    WHERE status = 'running' AND claimed_by = ANY(%(workers)s::uuid[]) AND id = ANY(ARRAY(
        SELECT r.id FROM
        -- include: running_runs
        WHERE r.claimed_by = ANY(%(workers)s::uuid[])
          AND r.lease_expires_at < now() + make_interval(secs => %(lease)s * 0.9)))
    FOR NO KEY UPDATE SKIP LOCKED))

-- name: expired
-- After the server starts, workers get one lease in which to renew.
SELECT r.id, r.attempts FROM
-- include: running_runs
WHERE r.lease_expires_at < now()
  AND pg_postmaster_start_time() < now() - make_interval(secs => %(lease)s)
LIMIT 10000

-- name: run_names
SELECT id, secret, (SELECT name FROM fanout_tenant t WHERE t.id = tenant_id) AS tenant,
    (SELECT uuid FROM fanout_fanout f WHERE f.id = fanout_id) AS uuid,
    (SELECT name FROM fanout_capability c WHERE c.id = capability_id) AS capability
FROM fanout_run WHERE id = ANY(%(keys)b::bigint[])

-- name: isolated_runs
-- How many runs wait for a process of their own that these workers' supervisor could give them.
SELECT count(*) AS runs FROM fanout_run r JOIN fanout_fanout f ON f.id = r.fanout_id
WHERE r.status = 'pending' AND r.crashes >= 2 AND NOT r.stopping AND r.capability_id IN (
    SELECT unnest(capability_ids) FROM fanout_worker WHERE id = ANY(%(workers)s::uuid[])
) AND
-- include: may_start

-- name: busy_slots
SELECT r.claimed_by, count(*) AS runs FROM
-- include: running_runs
GROUP BY 1

-- name: retire_worker
WITH forgotten AS (
    DELETE FROM fanout_worker WHERE seen_at < now() - interval '7 days' AND id <> %(worker)s
)
UPDATE fanout_worker SET ended_at = now(), crash = %(crash)s WHERE id = %(worker)s AND ended_at IS NULL
