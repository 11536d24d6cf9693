-- name: terms
-- The terms of `given` (words, names). Stop words are left out.
SELECT %(tenant)s::bigint || ' ' || term AS term, term = ANY(given.names) AS is_name
FROM (
    SELECT unnest(tsvector_to_array(to_tsvector('english', array_to_string(given.words, ' '))))
    UNION SELECT unnest(given.names)
) found(term)

-- name: store_terms
INSERT INTO fanout_recall_terms (tenant_id, digest, terms)
SELECT %(tenant)s, digest, ARRAY(SELECT term FROM (
    -- include: terms
) t)
FROM json_to_recordset(%(summaries)s::json) given(digest uuid, words text[], names text[])
WHERE NOT EXISTS (
    SELECT FROM fanout_recall_terms WHERE tenant_id = %(tenant)s AND digest = given.digest)

-- name: tune_search
-- The planner cannot know how rare a term is, and would read the whole table for it. A common term
-- is sampled, since listing all that have it takes five times as long.
SELECT set_config('enable_seqscan', 'off', true) AS by_index,
    set_config('gin_fuzzy_search_limit', '1000', true) AS sampled

-- name: holders
-- Some summaries for each of a query's terms, and last some that have all of its names, since two
-- names may each be common and yet meet only once.
WITH asked AS (
    SELECT t.* FROM (SELECT %(words)s::text[] AS words, %(names)s::text[] AS names) given, LATERAL (
        -- include: terms
    ) t
)
SELECT term, is_name, ARRAY(
    SELECT digest FROM fanout_recall_terms WHERE terms @> wanted LIMIT %(most)s
) AS holders
FROM (
    SELECT term, is_name, ARRAY[term] AS wanted FROM asked
    UNION ALL SELECT NULL, true, CASE WHEN count(*) > 1 THEN array_agg(term) END
    FROM asked WHERE is_name
) probe
ORDER BY term NULLS LAST
