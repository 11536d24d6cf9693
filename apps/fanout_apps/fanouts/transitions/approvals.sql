-- name: gate_runs
-- Holds those of these new or reopened runs that need an approval, in the transaction that made
-- them pending. A run that has needed one always does, whatever the catalog says by now.
-- The innermost SELECT hides the number of keys, since PostgreSQL would not hash a long list.
WITH gated AS (
    UPDATE fanout_run r SET status = 'waiting', wait_reason = 'awaiting_approval', wake_at = NULL
    FROM fanout_capability c
    WHERE r.id BETWEEN RUNS_OF(%(fanout)s::bigint)
      AND (%(only)b::bigint[] IS NULL OR r.id IN (SELECT unnest((SELECT %(only)b::bigint[]))))
      AND (r.status = 'pending' OR r.wait_reason = 'delayed') AND c.id = r.capability_id AND (
        c.requires_approval
        OR EXISTS (SELECT FROM fanout_approval WHERE run_id = r.id AND before_start))
    RETURNING r.id, r.tenant_id, r.input, c.name
), replaced AS (
    UPDATE fanout_approval SET superseded = true
    WHERE run_id = ANY(ARRAY(SELECT id FROM gated)) AND before_start
),
-- include: ask_to_start

-- name: gate_claimed_run
-- Asks for the approval of a run that a worker has claimed without one.
WITH gated AS (
    SELECT id, tenant_id, input, (SELECT name FROM fanout_capability c WHERE c.id = capability_id)
    FROM fanout_run WHERE id = %(run)s
),
-- include: ask_to_start

-- name: ask_to_start
-- The tail of a statement, which asks whether each run may start. It needs the CTE
-- `gated` (id, tenant_id, input, name) and the parameter `fanout`.
asked AS (
    SELECT tenant_id, id AS run_id, name, true AS before_start,
        left(concat('Run ', name, ' on ', left(input, 280)), 280) AS summary,
        concat('{"capabilityName":', to_json(name), ',"input":', input, '}') AS proposal
    FROM gated
),
-- include: request_approvals

-- name: open_gate
WITH asked AS (
    SELECT %(tenant)s::bigint AS tenant_id, %(run)s::bigint AS run_id, %(name)s::text AS name,
        false AS before_start, %(summary)s::text AS summary, %(proposal)s::text AS proposal
),
-- include: request_approvals

-- name: request_approvals
-- The tail of a statement, which inserts approvals with their events and wakes an execution's
-- watchers. It needs the parameter `fanout` and the CTE
-- `asked` (tenant_id, run_id, name, before_start, summary, proposal).
top AS (
    SELECT id, uuid, depth = 0 AS is_execution FROM fanout_fanout
    WHERE id = (SELECT root_id FROM fanout_fanout WHERE id = %(fanout)s)
), requested AS (
    INSERT INTO fanout_approval (
        uuid, tenant_id, run_id, root_id, name, before_start, summary, proposal, hash)
    SELECT gen_random_uuid(), tenant_id, run_id, top.id, name, before_start, summary, proposal,
        encode(sha256(convert_to(proposal, 'UTF8')), 'hex')
    FROM asked, top ORDER BY run_id
    RETURNING uuid, tenant_id, run_id, name, hash
), logged AS (
    INSERT INTO fanout_event (tenant_id, fanout_id, run_id, kind, data)
    SELECT tenant_id, %(fanout)s, run_id, 'agent.approval.requested',
        jsonb_strip_nulls(jsonb_build_object(
            'approvalId', 'apr_' || replace(r.uuid::text, '-', ''), 'name', name, 'hash', hash,
            'executionId', CASE WHEN is_execution THEN 'exe_' || replace(top.uuid::text, '-', '') END))
    FROM requested r, top
)
SELECT ARRAY(
    SELECT 'fanout_ended:' || uuid FROM top WHERE is_execution AND EXISTS (SELECT FROM requested)
) AS notices

-- name: withdraw_approvals
-- A CTE that withdraws the pending approvals of runs that have ended. It needs the CTE `ended` (id).
withdrawn AS (
    UPDATE fanout_approval SET status = 'withdrawn', decided_at = now()
    WHERE run_id = ANY(ARRAY(SELECT id FROM ended)) AND status = 'pending'
)

-- name: overtake
-- Swaps an approved run's place with that of the first run that still waits for its approval, so
-- that undecided runs never fill the window of maxParallel.
UPDATE fanout_run r SET position = mine.position + first.position - r.position
FROM (SELECT id, position FROM fanout_run WHERE id = %(run)s) mine, (
    SELECT r.id, r.position FROM fanout_fanout f, fanout_run r
    WHERE f.id = ITS_FANOUT(%(run)s::bigint) AND f.max_parallel < f.total
      AND r.id BETWEEN RUNS_OF(f.id) AND r.status = 'waiting' AND
      -- include: awaits_start
    ORDER BY r.position LIMIT 1
) first
WHERE r.id IN (mine.id, first.id) AND first.position < mine.position

-- name: awaits_start
-- A condition on the row `r` (wait_reason, waits_for): the run needs an approval in order to start.
(r.wait_reason IS NOT DISTINCT FROM 'awaiting_approval' AND r.waits_for IS NULL)

-- name: is_below_gate
-- A condition on the row `f` (ancestor_runs): a run above the fan-out needs an approval to start.
EXISTS (SELECT FROM fanout_run r WHERE r.id = ANY(f.ancestor_runs) AND
    -- include: awaits_start
)

-- name: start_timeouts
-- Starts the clocks of the fan-outs that a retry reopened below a run, once that run is approved.
WITH below AS MATERIALIZED (
    SELECT id, ancestor_runs, CASE WHEN NOT
        -- include: is_below_gate
    THEN greatest(now(), start_at) + make_interval(secs => timeout_seconds) END AS deadline
    FROM fanout_fanout f
    WHERE root_id = %(root)s AND ended_at IS NULL AND %(run)s::bigint = ANY(ancestor_runs)
    ORDER BY id FOR NO KEY UPDATE OF f
)
UPDATE fanout_fanout f SET reopened_at = now(), deadline = least(f.deadline, (
    SELECT min(above.deadline) FROM below above
    WHERE above.id = f.id OR above.id IN (SELECT ITS_FANOUT(run) FROM unnest(f.ancestor_runs) run)))
WHERE f.id = ANY(ARRAY(SELECT id FROM below))

-- name: pass_gate
-- Puts a run whose approval has been decided back in the queue.
WITH lanes AS (
    UPDATE fanout_run SET status = 'pending', wait_reason = NULL, waits_for = NULL
    WHERE id = %(run)s AND status = 'waiting' AND wait_reason = 'awaiting_approval'
    RETURNING tenant_id, fanout_id, capability_id, position
)
-- include: announce_lanes
