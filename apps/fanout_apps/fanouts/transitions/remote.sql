-- name: remote_worker
-- A worker, if this key registered it. `is_limited` says that its runs have a number of places.
SELECT w.id, w.tenant_id, w.key_id, w.slots, w.isolated, w.gated_ids,
    ARRAY(SELECT jsonb_object_keys(w.cache_editions)::int) AS cached_ids, offered.*,
    o.concurrency IS NOT NULL OR EXISTS (
        SELECT FROM fanout_throttle
        WHERE id = ANY(offered.throttle_ids) AND concurrency IS NOT NULL
    ) AS is_limited
FROM fanout_worker w JOIN fanout_tenant t ON t.id = w.tenant_id
JOIN fanout_organization o ON o.id = t.organization_id, LATERAL (
    SELECT coalesce(array_agg(id), '{}') AS capability_ids, coalesce(array_agg(name), '{}') AS names,
        coalesce(array_agg(throttle_id), '{}') AS throttle_ids
    FROM fanout_capability WHERE id = ANY(w.capability_ids) AND tenant_id = w.tenant_id
) offered
WHERE w.id = %(worker)s AND w.key_id = %(key)s

-- name: schema_bytes
SELECT coalesce(sum(octet_length(input_schema) + octet_length(output_schema)), 0) AS size
FROM fanout_capability WHERE tenant_id = %(tenant)s

-- name: workers_of_key
SELECT ARRAY(
    SELECT id FROM fanout_worker
    WHERE id = ANY(%(workers)s::uuid[]) AND key_id = %(key)s AND ended_at IS NULL
) AS ids, clock_timestamp() AS now

-- name: begin_claim
-- The number guards no outcome, so its commit need not wait for the disk.
UPDATE fanout_worker SET last_claim = %(number)s, seen_at = now()
WHERE id = %(worker)s AND last_claim < %(number)s AND ended_at IS NULL
RETURNING set_config('synchronous_commit', 'off', true) AS commits

-- name: may_go_on_claiming
-- A host that has fallen silent may have left its connection open, and would lose what it got.
SELECT w.id FROM fanout_worker w JOIN fanout_key k ON k.public_id = w.key_id
WHERE w.id = %(worker)s AND w.last_claim = %(number)s AND w.ended_at IS NULL
  AND w.seen_at > now() - make_interval(secs => %(lease)s / 3.0)
  AND k.revoked_at IS NULL AND (k.expires_at IS NULL OR k.expires_at > now())

-- name: holdings
SELECT *, false AS stopping FROM (
    -- include: held
) held
UNION ALL
SELECT id, attempts, NULL, true FROM fanout_run
WHERE stopping AND claimed_by = ANY(%(workers)s::uuid[])

-- name: standings
-- How each of these attempts stands, or NULL unless it is this worker's and its run's latest.
-- A running attempt never changes its worker, so a later write needs only its usual fence.
-- Attempt 0 is a lookup in the cache.
SELECT ARRAY(
    SELECT (
        SELECT CASE WHEN asked.attempt = 0 THEN 'lookup' WHEN stopping THEN 'stopping' ELSE status END
        FROM fanout_run WHERE id = asked.run AND claimed_by = %(worker)s AND CASE
            WHEN asked.attempt = 0 THEN wait_reason = 'checking_cache'
            ELSE attempts = asked.attempt END)
    FROM unnest(%(runs)b::bigint[], %(attempts)b::int[]) WITH ORDINALITY asked(run, attempt, n)
    ORDER BY n
) AS each

-- name: dispatchers
SELECT id, secret, (SELECT traceparent FROM fanout_fanout f WHERE f.id = fanout_id) AS traceparent
FROM fanout_run WHERE id = ANY(%(runs)b::bigint[])

-- name: log_ends
SELECT run, attempt, (
    SELECT coalesce(max(start + size), 0) FROM fanout_log l
    WHERE run_id = asked.run AND l.attempt = asked.attempt
) AS "end"
FROM unnest(%(runs)b::bigint[], %(attempts)b::int[]) asked(run, attempt)

-- name: may_park
-- The runs whose parkings name only fan-outs and waits of their own.
SELECT run FROM json_to_recordset(%(asked)s::json) asked(run bigint, fanout uuid, waits bigint[])
WHERE (fanout IS NULL OR (SELECT parent_run_id FROM fanout_fanout WHERE uuid = fanout) = run)
  AND waits <@ ARRAY(SELECT id FROM fanout_wait WHERE id = ANY(waits) AND run_id + 0 = run)

-- name: announce_room
SELECT pg_notify(%(channel)s, %(notice)s) IS NULL AS sent

-- name: cut_leases
UPDATE fanout_run SET lease_expires_at = now() + (lease_expires_at - now()) / 2
WHERE id = ANY(ARRAY(
    SELECT id FROM fanout_run
    WHERE status = 'running' AND claimed_by IN (SELECT id FROM fanout_worker WHERE key_id = %(key)s)
    FOR NO KEY UPDATE SKIP LOCKED))
