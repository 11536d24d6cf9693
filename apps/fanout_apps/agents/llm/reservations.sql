-- name: trees_of
SELECT DISTINCT root_id FROM fanout_fanout
WHERE id = ANY(ARRAY(SELECT ITS_FANOUT(run) FROM unnest(%(runs)b::bigint[]) run))

-- name: reserve_where_ample
-- It needs the trees' locks. It grants a call if each budget above it could pay for all that is
-- reserved or asked for in the whole tree, and gives its id.
WITH asked AS MATERIALIZED (
    SELECT asked.*, f.*
    FROM unnest(%(runs)b::bigint[], %(attempts)b::int[], %(calls)b::uuid[], %(costs)b::numeric[])
        asked(run, attempt, call, cost),
    LATERAL (
        SELECT tenant_id, root_id, ancestor_runs || run AS lineage FROM fanout_fanout
        WHERE id = ITS_FANOUT(run) OFFSET 0
    ) f
    WHERE (SELECT attempts = attempt AND status = 'running' FROM fanout_run WHERE id = run)
), trees AS MATERIALIZED (
    SELECT root_id, sum(cost) + (
        SELECT coalesce(sum(cost_usd), 0) FROM fanout_reservation WHERE root_id = asked.root_id
    ) AS needed
    FROM asked GROUP BY root_id
)
INSERT INTO fanout_reservation (id, tenant_id, root_id, run_id, attempt, lineage, cost_usd)
SELECT call, tenant_id, root_id, run, attempt, lineage, cost FROM asked JOIN trees USING (root_id)
WHERE NOT EXISTS (
    SELECT FROM unnest(lineage) above
    WHERE (SELECT max_cost_usd - cost_usd FROM fanout_fanout WHERE id = ITS_FANOUT(above)) < needed
       OR (SELECT max_cost_usd FROM fanout_meter WHERE run_id = above) IS NOT NULL)
ON CONFLICT (id) DO NOTHING RETURNING id

-- name: release
-- A reservation is live only while its attempt is, and no attempt has the number 0.
WITH lost AS (UPDATE fanout_reservation SET attempt = 0 WHERE id = ANY(%(lost)b::uuid[]))
DELETE FROM fanout_reservation WHERE id = ANY(%(ended)b::uuid[])
