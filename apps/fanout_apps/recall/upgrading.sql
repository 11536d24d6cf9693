-- name: carry_over
WITH lacking AS (
    SELECT digest FROM fanout_recall_embedding WHERE space_id = %(former)s
    EXCEPT SELECT digest FROM fanout_recall_embedding WHERE space_id = (
        SELECT id FROM fanout_recall_space WHERE tenant_id = %(tenant)s AND model = %(model)s)
), behind AS (
    -- The indexer would pass over the other runs, so they would be queued for ever.
    SELECT known.run_id FROM lacking
    JOIN fanout_recall_run known ON known.tenant_id = %(tenant)s AND known.digest = lacking.digest
    JOIN fanout_run r ON r.id = known.run_id AND r.status = 'completed' AND r.summary ~ '\S'
    JOIN fanout_capability c ON c.id = r.capability_id AND c.recall
), unqueued AS (
    SELECT run_id, row_number() OVER (ORDER BY run_id) / %(batch)s AS batch FROM (
        TABLE behind EXCEPT SELECT unnest(keys) FROM fanout_outbox
        WHERE consumer = %(consumer)s AND tenant_id = %(tenant)s
    ) runs
), queued AS (
    INSERT INTO fanout_outbox (tenant_id, consumer, keys)
    SELECT %(tenant)s, %(consumer)s, array_agg(run_id) FROM unqueued GROUP BY batch
)
UPDATE fanout_recall_space SET superseded = NOT superseded
WHERE id = %(former)s AND superseded = EXISTS (TABLE behind)
