-- name: newest_runs
-- The recallable runs with these digests: in the digests' order, and then newest first.
SELECT d.digest, r.* FROM unnest(%(digests)s::uuid[]) WITH ORDINALITY d(digest, rank), LATERAL (
    SELECT r.id, r.secret, r.summary, c.name,
        (SELECT uuid FROM fanout_fanout WHERE id = r.fanout_id)
    FROM fanout_recall_run known
    JOIN fanout_run r ON r.id = known.run_id AND r.status = 'completed'
    JOIN fanout_capability c ON c.id = r.capability_id AND c.recall
    WHERE known.tenant_id = %(tenant)s AND known.digest = d.digest
    ORDER BY known.run_id DESC LIMIT %(limit)s
) r
ORDER BY d.rank, r.id DESC LIMIT %(limit)s

-- name: candidates
-- A summary that an earlier version indexed has no terms until the indexer gets to it.
SELECT wanted.digest, (e.cosine - %(unrelated)s) / (1 - %(unrelated)s) AS meaning, coalesce(
    (SELECT terms FROM fanout_recall_terms WHERE tenant_id = %(tenant)s AND digest = wanted.digest), '{}'
) AS terms
FROM unnest(%(digests)s::uuid[]) wanted(digest), LATERAL (
    SELECT -(vector <#> (SELECT %(vector)s::halfvec)) AS cosine FROM fanout_recall_embedding
    WHERE space_id = %(space)s AND digest = wanted.digest OFFSET 0
) e
