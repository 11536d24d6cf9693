-- name: matching_runs
-- The first few matches in each span of keys.
SELECT r.* FROM unnest(%(firsts)b::bigint[], %(afters)b::bigint[]) span(first, after), LATERAL (
    SELECT id, secret, label FROM fanout_run
    WHERE id >= first AND id < after AND (
        secret BETWEEN %(low)s::bigint AND %(high)s::bigint
        OR strpos(lower(label), (SELECT lower(%(text)s::text))) > 0)
    ORDER BY id LIMIT %(each)s
) r
