-- name: kind_of_error
-- An expression on `summary`. An error's kind is the code or the class that it starts with. If it has
-- neither, the kind is its text without what is quoted, or looks like an id, a path or an address.
coalesce(
    substring(summary FROM '^([a-z_]+|(?:\w+\.)*_?[A-Z]\w*[a-z]\w*):'),
    regexp_replace(summary, '''[^'']*''|"[^"]*"|\S*(?:[\d/@]|\w\.\w)\S*', '', 'g'), '')

-- name: cause
-- An expression on `capability_id`, `status`, `place` and `summary`. Runs that ended for the same
-- cause have the same value, and the statements that end them store it.
hashtextextended(concat_ws(' ', status, place,
    -- include: kind_of_error
), capability_id)

-- name: unsuccessful_of
-- A FROM clause: the failed and cancelled runs `r` of `fanouts`, each status in order. It reads only
-- their index, except for those that version 0.1.0 ended.
unnest(%(fanouts)s::bigint[], %(depths)s::int[]) f(key, depth), LATERAL (
    SELECT id, status, coalesce(cause, (
        SELECT
        -- include: cause
        FROM fanout_run WHERE id = u.id
    )) AS cause
    FROM fanout_run u WHERE id BETWEEN RUNS_OF(key) AND status IN ('failed', 'cancelled') OFFSET 0
) r

-- name: failures_by_cause
-- A page of the groups, each with its first few runs, and with the size of all that come after it.
WITH page AS (
    SELECT *, count(*) OVER later AS later_causes,
        coalesce(sum(runs) OVER later, 0)::bigint AS later_runs
    FROM (
        SELECT cause, bool_or(status = 'failed') AS failed, count(*) AS runs, min(id) AS first,
            (array_agg(id))[1:3] AS keys, max(depth) AS depth
        FROM
        -- include: unsuccessful_of
        GROUP BY cause
    ) grouped
    WINDOW later AS (
        ORDER BY failed DESC, runs DESC, first ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
    ORDER BY failed DESC, runs DESC, first OFFSET %(start)s LIMIT %(limit)s
)
SELECT (SELECT name FROM fanout_capability c WHERE c.id = capability_id) AS capability, status,
    -- include: kind_of_error
    AS kind, runs, depth, coalesce(summary, status) AS summary, keys,
    ARRAY(SELECT (SELECT secret FROM fanout_run WHERE id = key) FROM unnest(keys) key) AS secrets,
    cause AS number, place, later_causes, later_runs
FROM page, LATERAL (
    SELECT capability_id, status, summary, place FROM fanout_run WHERE id = first OFFSET 0
) r ORDER BY failed DESC, runs DESC, first

-- name: runs_with_cause
SELECT id FROM
-- include: unsuccessful_of
WHERE cause = %(cause)s OFFSET %(start)s LIMIT %(limit)s
