-- name: complete
-- Like all that follows, it is fenced by the attempt's number, so it is safe to send twice.
-- include: complete_runs
,
-- include: count_ended

-- name: complete_runs
WITH ended AS (
    UPDATE fanout_run r
    SET status = 'completed', output = done.output, output_bytes = done.size,
        summary = done.summary, error = NULL, completed_at = now(), lease_expires_at = NULL
    FROM unnest(
        %(keys)b::bigint[], %(attempts)b::int[], %(summaries)b::text[], %(outputs)b::bytea[],
        %(sizes)b::int[]
    ) done(id, attempt, summary, output, size)
    WHERE r.id = done.id AND (r.attempts, r.status) IS NOT DISTINCT FROM (done.attempt, 'running')
    RETURNING r.id, r.tenant_id, r.fanout_id, r.capability_id, r.status
),
-- include: none_requeued

-- name: set_back
-- Ends attempts that gave no result. Each run fails, backs off or goes straight back in the queue,
-- by the kind of setback and what is left of its allowance for that kind.
WITH given AS (
    SELECT s.*, r.started_at, r.lease_expires_at, r.losses, r.failures, r.claimed_by, r.capability_id,
        s.kind IN ('expired', 'lost', 'crashed', 'drained') AS interrupted,
        s.kind IN ('expired', 'lost') AS charged,
        r.deferrals >= %(max_deferrals)s AS deferred_enough
    FROM unnest(
        %(keys)b::bigint[], %(attempts)b::int[], %(kinds)b::text[], %(causes)b::text[],
        %(delays)b::float8[], %(tracebacks)b::text[], %(places)b::text[]
    ) s(id, attempt, kind, cause, delay, traceback, place), LATERAL (
        SELECT * FROM fanout_run
        WHERE id = s.id AND attempts = s.attempt AND status = 'running'
          AND (s.kind <> 'expired' OR lease_expires_at < now())
        FOR NO KEY UPDATE
    ) r
), judged AS (
    SELECT g.*, CASE
            WHEN kind IN ('invalid', 'failed') OR kind = 'raised' AND failures >= c.retries
                OR kind = 'deferred' AND deferred_enough
                OR charged AND losses + 1 >= c.max_attempts
                OR interrupted AND c.max_attempts = 1 THEN 'failed'
            WHEN kind = 'raised' OR kind = 'deferred' AND delay > 0 THEN 'waiting'
            ELSE 'pending' END AS next_status,
        CASE WHEN interrupted THEN concat('lease expired after ', losses + 1, ' attempts: ', cause)
            WHEN kind = 'deferred' THEN concat('gave up after ', %(max_deferrals)s, ' deferrals')
            ELSE cause END AS error,
        coalesce(delay, least(2 ^ least(failures, 9), 300) * (0.5 + random() / 2)) AS pause
    FROM given g JOIN fanout_capability c ON c.id = g.capability_id
), changed AS (
    UPDATE fanout_run r
    SET status = next_status, lease_expires_at = NULL, stopping = kind = 'lost',
        losses = r.losses + charged::int, failures = r.failures + (kind = 'raised')::int,
        deferrals = r.deferrals + (kind = 'deferred')::int,
        crashes = r.crashes + (kind = 'crashed')::int,
        wait_reason = CASE WHEN next_status = 'waiting' THEN 'backoff' END,
        wake_at = CASE WHEN next_status = 'waiting' THEN now() + make_interval(secs => pause) END,
        completed_at = CASE WHEN next_status = 'failed' THEN now() END,
        error = CASE WHEN next_status = 'failed' THEN j.error END,
        place = CASE WHEN next_status = 'failed' THEN j.place END,
        cause = CASE WHEN next_status = 'failed' THEN (
            SELECT
            -- include: cause
            FROM (VALUES (j.capability_id, next_status, j.place, left(j.error, 279)))
                v(capability_id, status, place, summary)
        ) END,
        summary = CASE WHEN next_status <> 'failed' THEN r.summary
            WHEN length(j.error) > 280 THEN left(j.error, 279) || '…' ELSE j.error END
    FROM judged j WHERE r.id = j.id AND r.id = ANY(%(keys)b::bigint[])
    RETURNING r.id, r.tenant_id, r.fanout_id, r.capability_id, r.position, r.status
), logged AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, run_id, kind, attempts, worker, cause, traceback, data)
    SELECT r.tenant_id, r.fanout_id, r.id, event, j.attempt,
        (SELECT name FROM fanout_worker WHERE id = j.claimed_by), left(j.cause, 280), j.traceback,
        jsonb_strip_nulls(jsonb_build_object('setback', j.kind, 'next', r.status,
            'startedAt', j.started_at, 'executionId', (
                SELECT 'exe_' || replace(uuid::text, '-', '') FROM fanout_fanout
                WHERE id = (SELECT root_id FROM fanout_fanout WHERE id = r.fanout_id) AND depth = 0),
            'leaseExpiredAt', CASE WHEN j.kind = 'expired' THEN j.lease_expires_at END))
    FROM changed r JOIN judged j USING (id), unnest(ARRAY[
        CASE WHEN j.kind = 'expired' THEN 'agent.lease.expired'
            WHEN j.kind = 'deferred' THEN 'agent.attempt.deferred'
            WHEN j.kind IN ('raised', 'invalid', 'failed') THEN 'agent.attempt.failed'
            ELSE 'agent.attempt.lost' END,
        CASE WHEN r.status = 'pending' AND j.kind <> 'deferred' THEN 'agent.task.reclaimed' END
    ]) WITH ORDINALITY e(event, n)
    WHERE event IS NOT NULL ORDER BY r.id, n
), ended AS (
    SELECT id, tenant_id, fanout_id, status FROM changed WHERE status = 'failed'
), requeued AS (
    SELECT tenant_id, fanout_id, capability_id, position FROM changed WHERE status = 'pending'
),
-- include: withdraw_approvals
,
-- include: count_ended

-- name: hold
UPDATE fanout_throttle
SET hold_until = greatest(hold_until, now() + make_interval(secs => %(seconds)s))
WHERE id = (
    SELECT c.throttle_id FROM fanout_run r JOIN fanout_capability c ON c.id = r.capability_id
    WHERE r.id = %(run)s AND r.attempts = %(attempt)s AND r.status = 'running')

-- name: park
-- Takes runs off their workers until a nested fan-out, an approval or one of their waits ends. Each
-- is locked meanwhile, so it either has ended or will see the parked run when it does.
-- An output delegates the run. `+ 0` makes the planner find the waits by their own keys.
WITH given AS MATERIALIZED (
    SELECT p.*, r.claimed_by
    FROM unnest(%(keys)b::bigint[], %(attempts)b::int[], %(fanouts)b::uuid[], %(outputs)b::text[])
        p(id, attempt, fanout, output), LATERAL (
        SELECT claimed_by FROM fanout_run
        WHERE id = p.id AND attempts = p.attempt AND status = 'running' FOR NO KEY UPDATE
    ) r
), joined AS MATERIALIZED (
    SELECT uuid, ended_at IS NULL AS open, 'awaiting_children' AS reason FROM fanout_fanout
    WHERE uuid = ANY(ARRAY(SELECT fanout FROM given)) ORDER BY id FOR SHARE
), gates AS MATERIALIZED (
    SELECT uuid, status = 'pending' AS open, 'awaiting_approval' AS reason FROM fanout_approval
    WHERE uuid = ANY(ARRAY(SELECT fanout FROM given)) FOR SHARE
), waits AS MATERIALIZED (
    SELECT run_id, min(due_at) AS due_at,
        bool_and(ended_at IS NULL AND coalesce(due_at > now(), true)) AS open,
        CASE WHEN bool_and(is_sleep) THEN 'sleeping' ELSE 'awaiting_signal' END AS reason
    FROM (
        SELECT run_id, due_at, ended_at, is_sleep FROM fanout_wait
        WHERE id = ANY(%(waits)b::bigint[]) AND run_id + 0 IN (SELECT id FROM given) FOR SHARE
    ) w GROUP BY run_id
), awaited AS (
    SELECT g.*, w.due_at, coalesce(w.reason, a.reason) AS reason,
        coalesce(a.open, true) AND coalesce(w.open, true) AS open
    FROM given g LEFT JOIN (TABLE joined UNION ALL TABLE gates) a ON a.uuid = g.fanout
    LEFT JOIN waits w ON w.run_id = g.id
    WHERE coalesce(w.reason, a.reason) IS NOT NULL
), parked AS (
    UPDATE fanout_run r
    SET status = CASE WHEN open THEN 'waiting' ELSE 'pending' END, lease_expires_at = NULL,
        wait_reason = CASE WHEN open THEN g.reason END, wake_at = CASE WHEN open THEN due_at END,
        waits_for = CASE WHEN open THEN g.fanout END, crashes = 0,
        delegated_to = CASE WHEN g.output IS NOT NULL THEN g.fanout END,
        output = convert_to(g.output, 'UTF8')
    FROM awaited g WHERE r.id = g.id AND r.id = ANY(%(keys)b::bigint[])
    RETURNING r.id, r.tenant_id, r.fanout_id, r.capability_id, r.position, r.status, r.attempts,
        r.claimed_by, g.reason
), logged AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, run_id, kind, attempts, worker, cause)
    SELECT tenant_id, fanout_id, id, 'agent.run.parked', attempts,
        (SELECT name FROM fanout_worker w WHERE w.id = claimed_by), reason
    FROM parked
), lanes AS (
    SELECT * FROM parked WHERE status = 'pending'
)
-- include: announce_lanes
