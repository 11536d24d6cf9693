-- name: followed
-- A subquery on the row `f` (id, depth): the fan-outs whose children its watchers hear of. That is
-- the fan-out itself, or the stages of an execution, without those that a retry has replaced.
SELECT * FROM fanout_fanout WHERE id = f.id AND f.depth > 0
UNION ALL
SELECT * FROM fanout_fanout
WHERE parent_run_id = FIRST_RUN_OF(f.id) AND f.depth = 0 AND dispatch_key IS NOT NULL

-- name: extend_feed
-- Gives the next positions to the children that have ended and have none. The counters say how many
-- those are, so the search stops at the last of them. It gives the feed's length, or NULL if
-- someone else changed or deleted it meanwhile.
WITH f AS MATERIALIZED (
    SELECT id, depth, f.tenant_id, coalesce(length, 0) AS length, coalesce(listed, '{}') AS listed
    FROM fanout_fanout f LEFT JOIN fanout_feed ON fanout_id = %(fanout)s WHERE id = %(fanout)s
), found AS MATERIALIZED (
    SELECT r.id, length + row_number() OVER (ORDER BY s.id, r.completed_at, r.id) AS position
    FROM f, LATERAL (
        -- include: followed
    ) s, LATERAL (
        SELECT int8multirange(int8range(FIRST_RUN_OF(s.id), FIRST_RUN_OF(s.id) + s.total)) - listed
        OFFSET 0
    ) u(unlisted), LATERAL (
        SELECT r.* FROM unnest(unlisted) gap, LATERAL (
            SELECT id, completed_at FROM fanout_run
            WHERE id >= lower(gap) AND id < upper(gap)
              AND status IN ('completed', 'failed', 'cancelled')
            ORDER BY id OFFSET 0
        ) r
        LIMIT greatest(0, (SELECT sum(upper(gap) - lower(gap)) FROM unnest(unlisted) gap)
            - (s.total - s.completed - s.failed - s.cancelled))
    ) r
), extended AS (
    INSERT INTO fanout_feed AS feed (fanout_id, tenant_id, length, listed)
    SELECT id, tenant_id, last, listed + keys
    FROM f, (SELECT max(position), range_agg(int8range(id, id + 1)) FROM found) new(last, keys)
    WHERE last IS NOT NULL
    ON CONFLICT (fanout_id) DO UPDATE SET length = excluded.length, listed = excluded.listed
    WHERE feed.length = (SELECT length FROM f)
    RETURNING tenant_id, length
), pages AS (
    INSERT INTO fanout_feed_page (fanout_id, tenant_id, last_position, keys)
    SELECT %(fanout)s, tenant_id, max(position), array_agg(id ORDER BY position)
    FROM extended, found GROUP BY tenant_id, position / 1000
)
SELECT CASE WHEN EXISTS (SELECT FROM found) THEN (SELECT length FROM extended)
    ELSE (SELECT length FROM f) END AS length

-- name: feed_entries
-- The children at the positions after `after`, up to `length`.
SELECT position::int, id, stage, size FROM (
    SELECT before + n AS position, key
    FROM (
        -- Outside this subquery, `cardinality` would unpack the array again for each of its keys.
        SELECT *, last_position - cardinality(keys) AS before FROM fanout_feed_page
        WHERE fanout_id = %(fanout)s AND last_position > %(after)s::int
          AND last_position <= %(length)s::int
        ORDER BY last_position OFFSET 0
    ) page, unnest(keys) WITH ORDINALITY entry(key, n)
    WHERE before + n > %(after)s::int
    ORDER BY page.last_position, n OFFSET 0
) entry, LATERAL (
    SELECT id, fanout_id, octet_length(input) + coalesce(output_bytes, 0) AS size FROM fanout_run
    WHERE id = key AND (%(status)s::text IS NULL OR status = %(status)s) OFFSET 0
) r, LATERAL (
    SELECT NULL AS stage WHERE r.fanout_id = %(fanout)s
    UNION ALL
    SELECT name FROM fanout_fanout
    WHERE id = r.fanout_id AND r.fanout_id <> %(fanout)s AND dispatch_key IS NOT NULL
) s
LIMIT (SELECT %(limit)s::int)

-- name: unlist
-- Takes reopened runs out of these feeds, so that they get new positions when they end again. It
-- skips a position, which fails any `extend_feed` that still saw them as ended.
INSERT INTO fanout_feed AS feed (fanout_id, tenant_id, length, listed)
SELECT unnest(%(feeds)s::bigint[]), %(tenant)s, 1, '{}'
ON CONFLICT (fanout_id) DO UPDATE SET length = feed.length + 1, listed = feed.listed - (
    SELECT range_agg(int8range(key, key + 1)) FROM unnest(%(keys)b::bigint[]) key)

-- name: blank_unlisted
-- It comes after `unlist`, in order to see the pages of a reader that `unlist` waited for.
WITH feeds AS MATERIALIZED (
    -- The sum unpacks a large value once, and not for each key.
    SELECT fanout_id, listed + '{}' AS listed FROM fanout_feed
    WHERE fanout_id = ANY(%(feeds)s::bigint[])
)
UPDATE fanout_feed_page page SET keys = ARRAY(
    SELECT CASE WHEN listed @> key THEN key END
    FROM unnest(keys) WITH ORDINALITY entry(key, n) ORDER BY n)
FROM feeds WHERE page.fanout_id = feeds.fanout_id AND NOT listed @> ALL(keys)

-- name: active_children
-- A subquery on the row `s` (id): its first running children, and its first waiting ones.
(SELECT id, status, summary FROM fanout_run
 WHERE id BETWEEN RUNS_OF(s.id) AND status = 'running' ORDER BY id LIMIT %(most)s)
UNION ALL
(SELECT id, status, summary FROM fanout_run
 WHERE id BETWEEN RUNS_OF(s.id) AND status = 'waiting' ORDER BY id LIMIT %(most)s)

-- name: followed_counts
-- A row for each followed fan-out, in order.
SELECT s.name, s.total, s.completed, s.failed, s.cancelled, ARRAY(
    SELECT id FROM (
        -- include: active_children
    ) r WHERE s.ended_at IS NULL
) AS active
FROM fanout_fanout f, LATERAL (
    -- include: followed
) s WHERE f.id = %(fanout)s ORDER BY s.id

-- name: tree_questions
-- A subquery on the row `f` (tenant_id, root_id): the open questions of its whole tree. It costs
-- one look at an index for a tenant that has none.
SELECT w.id FROM fanout_fanout t, LATERAL (
    SELECT id FROM fanout_wait
    WHERE run_id BETWEEN RUNS_OF(t.id) AND NOT is_sleep AND ended_at IS NULL AND prompt IS NOT NULL
    OFFSET 0
) w
WHERE t.root_id = f.root_id AND t.ended_at IS NULL AND EXISTS (
    SELECT FROM fanout_wait
    WHERE tenant_id = f.tenant_id AND NOT is_sleep AND ended_at IS NULL AND prompt IS NOT NULL
    OFFSET 0)

-- name: has_questions
SELECT EXISTS (
    -- include: tree_questions
) AS asks FROM fanout_fanout f WHERE id = %(fanout)s

-- name: change_marks
-- Two numbers for each of these fan-outs, in order. The first changes when a child ends. The second
-- changes with all else that a watcher shows, and takes longer, so it is there only if `detailed`.
SELECT array_agg(ends ORDER BY n) AS ends, array_agg(details ORDER BY n) AS details
FROM unnest(%(fanouts)s::uuid[]) WITH ORDINALITY asked(uuid, n) LEFT JOIN LATERAL (
    SELECT hash_record((f.ended_at, CASE WHEN f.depth > 0 THEN f.completed + f.failed + f.cancelled
        ELSE (SELECT sum(hash_record((s.id, s.ended_at, s.completed + s.failed + s.cancelled))) FROM (
            -- include: followed
        ) s) END)) AS ends,
    CASE WHEN %(detailed)s THEN hash_record((f.status, f.paused, f.cost_usd, (
        SELECT sum(hash_record((r.id, r.status, r.summary))) FROM (
            -- include: followed
        ) s, LATERAL (
            -- include: active_children
        ) r
    ), (
        SELECT sum(hashint8(id)) FROM (
            -- include: tree_questions
        ) w
    ), f.depth = 0 AND EXISTS (
        SELECT FROM fanout_approval WHERE root_id = f.id AND status = 'pending' OFFSET 0
    ))) END AS details
    FROM fanout_fanout f WHERE uuid = asked.uuid OFFSET 0
) marks ON true
