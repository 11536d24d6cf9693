-- name: forget
-- Takes a range of runs out of recall, with the vectors and terms that no other run uses.
WITH forgotten AS (
    DELETE FROM fanout_recall_run
    WHERE tenant_id = %(tenant)s AND run_id BETWEEN %(first)s AND %(last)s RETURNING digest
), unused AS (
    SELECT DISTINCT digest FROM forgotten f WHERE NOT EXISTS (
        SELECT FROM fanout_recall_run
        WHERE tenant_id = %(tenant)s AND digest = f.digest
          AND run_id NOT BETWEEN %(first)s AND %(last)s OFFSET 0)
), terms AS (
    DELETE FROM fanout_recall_terms WHERE tenant_id = %(tenant)s AND digest = ANY(ARRAY(TABLE unused))
)
DELETE FROM fanout_recall_embedding
WHERE space_id = ANY(ARRAY(SELECT id FROM fanout_recall_space WHERE tenant_id = %(tenant)s))
  AND digest = ANY(ARRAY(TABLE unused))
