-- name: journal
-- One page of a run's entries, or the last page if there is no `start`. It sorts only their keys,
-- and reads no value. Steps that 0.1.0 stored have no time, and come first.
WITH entries AS (
    SELECT 'step' AS kind, stored_at AS at, 1 AS rank, id, NULL::uuid AS report
    FROM fanout_step WHERE run_id = %(run)s
    UNION ALL SELECT 'spend', at, 2, NULL, id FROM fanout_spend WHERE run_id = %(run)s
    UNION ALL SELECT 'wait', began_at, 3, id, NULL FROM fanout_wait WHERE run_id = %(run)s
    UNION ALL SELECT 'signal', sent_at, 4, id, NULL FROM fanout_signal WHERE run_id = %(run)s
    UNION ALL SELECT 'dispatch', created_at, 5, id, NULL
    FROM fanout_fanout WHERE parent_run_id = %(run)s
), page AS (
    SELECT count(*) AS total,
        least(%(start)s::bigint, greatest(count(*) - %(size)s::int, 0)) AS start
    FROM entries
)
SELECT kind, at, id, report, (SELECT start FROM page), (SELECT total FROM page) FROM (
    SELECT * FROM entries ORDER BY at NULLS FIRST, rank, id, report
    OFFSET (SELECT start FROM page) LIMIT %(size)s::int
) shown ORDER BY at NULLS FIRST, rank, id, report
