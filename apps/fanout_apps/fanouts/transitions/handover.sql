-- name: hand_over
-- Completes runs, and gives their places under a limit or in a window to one lane's next runs.
-- It starts no more under a limit than it ends, so nobody's count rises and it needs no lock.
-- include: complete_runs
,
-- include: tally_ended
,
-- include: count_tally
, room AS (
    -- include: room
), sharing AS (
    SELECT array_agg(id) AS ids FROM fanout_capability WHERE throttle_id = (SELECT throttle_id FROM room)
), places AS (
    -- A limit that has been lowered keeps the places that it is over by.
    SELECT least(concurrency_room, 0) + (
        SELECT count(*) FROM ended
        WHERE capability_id = ANY(ids) AND (tenant_room IS NULL OR tenant_id = %(tenant)s)
    ) AS places
    FROM room, sharing
    WHERE rate_starts IS NULL AND allowance_id IS NULL AND held_for = 0
      -- The places must come free if runs that this process cannot take may be waiting for them.
      AND coalesce(tenant_room > 0, true) AND (concurrency IS NULL OR ids <@ %(served)s::int[]
          AND NOT EXISTS (
              SELECT FROM fanout_run
              WHERE status = 'pending' AND crashes >= 2 AND capability_id + 0 = ANY(ids)))
      -- The snapshot shows neither this statement's verdicts nor a stop that it had to wait for.
      -- After a long wait for a lock, it is too old to start anything, and so is the new lease.
      AND (SELECT bool_and(goes_on AND clock_timestamp() < statement_timestamp() + interval '0.5s')
           FROM counted)
), claimed AS (
    -- include: start_runs
    WHERE id = ANY(ARRAY(
        SELECT next.id FROM places, LATERAL (
            SELECT least(before.window_end + coalesce(f.newly_ended, 0), f.window_end) AS window_end,
                open_to_new
            FROM (
                SELECT
                -- include: lane_gate
                FROM fanout_fanout f WHERE f.id = %(fanout)s AND
                -- include: may_start
            ) before LEFT JOIN counted f ON f.id = %(fanout)s
            OFFSET 0
        ) gate, LATERAL (
            SELECT id FROM fanout_run
            WHERE fanout_id = %(fanout)s AND capability_id = %(capability)s
              AND position >= %(floor)s AND
              -- include: is_claimable
              AND NOT
              -- include: is_left_to_cache
            ORDER BY position LIMIT greatest(least(%(share)s, places), 0)
            FOR NO KEY UPDATE SKIP LOCKED
        ) next))
    RETURNING
    -- include: claimed_columns
),
-- include: start_fanouts
SELECT decided, (SELECT lane FROM (
    -- include: claimed_lanes
) lane) AS claimed, notices
FROM (
    -- A window that has been filled again is no news.
    WITH lanes AS (
        SELECT * FROM lanes l WHERE NOT EXISTS (
            SELECT FROM claimed c JOIN counted f ON f.id = c.fanout_id
            WHERE (c.fanout_id, c.capability_id) = (l.fanout_id, l.capability_id)
              AND c.position = f.window_end - 1 AND l.position >= f.window_end - f.newly_ended))
    -- include: settled
) settled
