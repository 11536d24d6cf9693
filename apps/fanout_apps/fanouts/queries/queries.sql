-- name: child_columns
-- It never reads an input, and an output only if asked to.
SELECT id, secret, (SELECT name FROM fanout_capability c WHERE c.id = capability_id) AS capability,
    status, summary, attempts, output_bytes, label, delegated_to, cached,
    CASE WHEN %(excerpt_bytes)s > 0 AND status = 'completed'
        THEN substr(output, 1, %(excerpt_bytes)s) END AS output,
    CASE WHEN %(whole)s AND status = 'completed' THEN output END AS whole_output

-- name: children_by_key
-- include: child_columns
FROM fanout_run WHERE id = ANY(%(keys)b::bigint[]) AND tenant_id = %(tenant)s ORDER BY id

-- name: children
-- A page of a fan-out in task order.
-- include: child_columns
FROM fanout_run
WHERE id BETWEEN (SELECT %(first)s::bigint) AND (SELECT %(last)s::bigint) AND id <> %(skip)s::bigint
  AND tenant_id = %(tenant)s
ORDER BY id LIMIT (SELECT %(limit)s::int)

-- name: children_to_merge
-- All the runs of these fan-outs with their whole outputs, unless a fan-out has more than `most_bytes`.
SELECT child.* FROM unnest(%(fanouts)b::bigint[]) fanout, LATERAL (
    -- include: child_columns
    FROM fanout_run WHERE id BETWEEN RUNS_OF(fanout) AND (
        SELECT coalesce(sum(output_bytes), 0) FROM fanout_run WHERE id BETWEEN RUNS_OF(fanout)
    ) <= %(most_bytes)s::int OFFSET 0
) child

-- name: keys_in_status
-- The next runs of a fan-out in task order. A status that has an index is read from it, so that a few
-- runs are soon found among a million. That of pending runs is in another order, so it serves if they
-- `are_few`. Each branch has a condition on the parameters alone, which skips it.
(SELECT id FROM fanout_run
 WHERE %(status)s::text = 'failed' AND status = 'failed' AND
 -- include: next_in_status
) UNION ALL (SELECT id FROM fanout_run
 WHERE %(status)s::text = 'cancelled' AND status = 'cancelled' AND
 -- include: next_in_status
) UNION ALL (SELECT id FROM fanout_run
 WHERE %(status)s::text = 'running' AND status = 'running' AND
 -- include: next_in_status
) UNION ALL (SELECT id FROM fanout_run
 WHERE %(status)s::text = 'waiting' AND status = 'waiting' AND
 -- include: next_in_status
) UNION ALL (SELECT id FROM (
    SELECT id, status FROM fanout_run WHERE status = 'pending' AND fanout_id = %(fanout)s OFFSET 0
 ) pending WHERE %(status)s::text = 'pending' AND %(are_few)s AND
 -- include: next_in_status
) UNION ALL (SELECT id FROM fanout_run
 WHERE (%(status)s::text = 'completed' OR %(status)s::text = 'pending' AND NOT %(are_few)s) AND
 -- include: next_in_status
)

-- name: next_in_status
id BETWEEN (SELECT %(first)s::bigint) AND (SELECT %(last)s::bigint) AND status || '' = %(status)s::text
ORDER BY id LIMIT (SELECT %(limit)s::int)

-- name: page_of_payloads
-- A FROM clause: the fan-out `f` that has the UUID `fanout`, and its whole runs `r`. They are the
-- next from the index `start` whose payloads come to about 4 MB, and at least one. They have no
-- ORDER BY, with which the database would sort the payloads.
(SELECT id, uuid, total FROM fanout_fanout
 WHERE uuid = %(fanout)s AND tenant_id + 0 = %(tenant)s OFFSET 0) f, LATERAL (
    SELECT * FROM (
        SELECT *, sum(octet_length(input) + coalesce(output_bytes, 0))
            OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
        FROM fanout_run
        WHERE id BETWEEN FIRST_RUN_OF(f.id) + %(start)s::bigint AND FIRST_RUN_OF(f.id) + f.total - 1
        ORDER BY id LIMIT 1000
    ) page WHERE coalesce(bytes_before, 0) < 4000000
) r

-- name: record_columns
-- An output of more than `largest` bytes is withheld.
SELECT r.id, secret, (SELECT name FROM fanout_capability c WHERE c.id = capability_id) AS capability,
    f.uuid AS fanout_uuid, f.total AS fanout_total,
    label, status, error, attempts, cost_usd::float8, started_at, completed_at, r.cached, input,
    status = 'completed' AND output_bytes > %(largest)s::int AS withheld,
    CASE WHEN status = 'completed' AND (output_bytes > %(largest)s::int) IS NOT TRUE
        THEN output END AS output

-- name: records
-- include: record_columns
FROM
-- include: page_of_payloads

-- name: records_by_key
-- include: record_columns
FROM fanout_run r, LATERAL (SELECT uuid, total FROM fanout_fanout WHERE id = r.fanout_id OFFSET 0) f
WHERE r.id = ANY(%(keys)b::bigint[]) AND tenant_id = %(tenant)s

-- name: ended_in_order
-- The sizes of the runs from the key `first` on, up to one that has not ended.
WITH next AS NOT MATERIALIZED (
    SELECT id, status, octet_length(input) + coalesce(output_bytes, 0) AS size FROM fanout_run
    WHERE id >= %(first)s::bigint AND id < %(after)s::bigint
)
SELECT size FROM next WHERE id < coalesce((
    SELECT id FROM next WHERE status NOT IN ('completed', 'failed', 'cancelled') ORDER BY id LIMIT 1
), %(after)s::bigint) ORDER BY id

-- name: outputs
SELECT r.id, secret, CASE WHEN status = 'completed' THEN output END AS output FROM
-- include: page_of_payloads

-- name: pace
-- The median time of a sample of a fan-out's ended runs, and how many are running now.
SELECT (
    SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds) FROM (
        SELECT extract(epoch FROM completed_at - started_at)::float8 AS seconds FROM fanout_run
        WHERE id BETWEEN %(first)s::bigint AND %(last)s::bigint
          AND status IN ('completed', 'failed')
        LIMIT 500
    ) sample
) AS median_seconds, (
    SELECT count(*) FROM fanout_run
    WHERE id BETWEEN %(first)s::bigint AND %(last)s::bigint AND status = 'running'
) AS running

-- name: ended_among
-- An execution's watchers also want to know of an open gate.
SELECT uuid FROM fanout_fanout f WHERE uuid = ANY(%(fanouts)s::uuid[]) AND (
    ended_at IS NOT NULL
    OR depth = 0 AND EXISTS (SELECT FROM fanout_approval WHERE root_id = f.id AND status = 'pending'))

-- name: stored_merge
-- The merge, or else the size of the outputs from `first` to `last`.
SELECT document, CASE WHEN document IS NULL THEN (
    SELECT coalesce(sum(output_bytes), 0) FROM fanout_run
    WHERE id BETWEEN (SELECT %(first)s::bigint) AND (SELECT %(last)s::bigint)
) ELSE 0 END AS output_bytes
FROM (SELECT) one LEFT JOIN fanout_merge ON fanout_id = %(fanout)s AND ended_at = %(ended_at)s

-- name: lock_merge
-- The holder computes between statements, so it gets longer timeouts than other locks do.
SELECT pg_try_advisory_xact_lock(%(key)s) AS locked,
    set_config('idle_in_transaction_session_timeout', '60s', true) AS idle_timeout,
    set_config('tcp_user_timeout', '60s', true) AS tcp_timeout

-- name: store_merge
INSERT INTO fanout_merge (fanout_id, tenant_id, ended_at, document)
VALUES (%(fanout)s, %(tenant)s, %(ended_at)s, %(document)s)
ON CONFLICT (fanout_id) DO UPDATE SET ended_at = excluded.ended_at, document = excluded.document
