-- name: lock_attempts
SELECT run, attempt FROM unnest(%(runs)b::bigint[], %(attempts)b::int[]) asked(run, attempt), LATERAL (
    -- include: lock_current
) r

-- name: lock_current
-- It needs `asked` (run, attempt), in key order. It locks each run, and gives no row for an attempt
-- that has been fenced.
SELECT tenant_id, lease_expires_at FROM fanout_run
WHERE id = asked.run AND attempts = asked.attempt AND status = 'running' FOR NO KEY UPDATE

-- name: append
-- Stores steps, spend and progress. Spend is added to its run and to every fan-out above that, and
-- stops new starts in any of those whose budget it fills.
WITH entries AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(entries)s::json) asked(
        run bigint, attempt int, n int, summary text, step text, value text, report uuid,
        input_tokens bigint, output_tokens bigint, cost numeric
    ), LATERAL (
        -- include: lock_current
    ) r
), steps AS (
    INSERT INTO fanout_step (tenant_id, run_id, name, value)
    SELECT tenant_id, run, step, value FROM entries WHERE step IS NOT NULL
    ON CONFLICT (run_id, name) DO NOTHING RETURNING run_id, name
), spends AS (
    INSERT INTO fanout_spend (id, tenant_id, run_id, input_tokens, output_tokens, cost_usd)
    SELECT report, tenant_id, run, input_tokens, output_tokens, cost FROM entries
    WHERE report IS NOT NULL ON CONFLICT (id) DO NOTHING RETURNING id, run_id, cost_usd
), changes AS MATERIALIZED (
    -- A renewal skips locked runs, so one that writes without pause is renewed here.
    SELECT run, sum(cost) AS cost, (array_agg(summary ORDER BY n DESC) FILTER (WHERE n >= 0))[1]
        AS summary
    FROM (
        SELECT run_id AS run, cost_usd AS cost, NULL AS summary, -1 AS n FROM spends
        UNION ALL SELECT run, 0, summary, n FROM entries WHERE summary IS NOT NULL
        UNION ALL SELECT run, 0, NULL, -1 FROM entries
        WHERE lease_expires_at < now() + make_interval(secs => %(lease)s / 2.0)
    ) parts GROUP BY run
), changed AS (
    UPDATE fanout_run r
    SET cost_usd = r.cost_usd + c.cost, summary = coalesce(c.summary, r.summary),
        lease_expires_at = now() + make_interval(secs => %(lease)s)
    FROM changes c WHERE r.id = c.run AND r.id = ANY(ARRAY(SELECT run FROM changes))
), charges AS MATERIALIZED (
    SELECT * FROM (
        SELECT ITS_FANOUT(above) AS fanout, sum(cost) AS cost
        FROM (
            SELECT min(run) AS run, sum(cost) AS cost FROM (
                SELECT run_id AS run, cost_usd AS cost FROM spends
                UNION ALL SELECT run, 0 FROM entries WHERE report IS NOT NULL
            ) parts GROUP BY ITS_FANOUT(run)
        ) own, unnest((SELECT ancestor_runs || run FROM fanout_fanout WHERE id = ITS_FANOUT(run))) above
        GROUP BY 1 ORDER BY 1
    ) due, LATERAL (SELECT FROM fanout_fanout WHERE id = due.fanout FOR NO KEY UPDATE) locked
), charged AS (
    UPDATE fanout_fanout f
    SET cost_usd = f.cost_usd + c.cost, stop_reason = coalesce(f.stop_reason, CASE
        WHEN f.cost_usd + c.cost >= f.max_cost_usd AND f.ended_at IS NULL THEN 'budget_exceeded' END)
    FROM charges c WHERE f.id = c.fanout AND f.id = ANY(ARRAY(SELECT fanout FROM charges))
    RETURNING f.id, f.cost_usd >= f.max_cost_usd AND f.descendants > f.total AS is_over
)
SELECT ARRAY(SELECT n FROM entries) AS accepted, ARRAY(
    SELECT n FROM entries
    WHERE step IS NOT NULL AND (run, step) NOT IN (SELECT run_id, name FROM steps)
       OR report IS NOT NULL AND report NOT IN (SELECT id FROM spends)
) AS repeated, ARRAY(SELECT id FROM charged WHERE is_over) AS over_budget

-- name: budgets_left
SELECT coalesce((
    SELECT attempts = attempt AND status = 'running' FROM fanout_run WHERE id = run
), false) AS is_current, (
    SELECT min((SELECT max_cost_usd - cost_usd FROM fanout_fanout WHERE id = ITS_FANOUT(above)))
    FROM unnest((SELECT ancestor_runs || run FROM fanout_fanout WHERE id = ITS_FANOUT(run))) above
)::float8 AS usd
FROM unnest(%(runs)b::bigint[], %(attempts)b::int[]) WITH ORDINALITY asked(run, attempt, n) ORDER BY n

-- name: steps_and_waits
-- A subquery on the row `asked` (run): all that a replay of it needs.
SELECT 'step' AS kind, name, value FROM fanout_step WHERE run_id = asked.run
UNION ALL SELECT 'wait', * FROM (
    -- include: ended_waits
) waits

-- name: as_journal
-- Makes one value of such rows, with an empty text in place of a value of over `most_bytes`.
coalesce(array_agg(ARRAY[
    kind, name, CASE WHEN octet_length(value) > most_bytes THEN '' ELSE value END]), '{}')

-- name: short_journal
-- A subquery of the claim, on the row `lane` (keys, attempts). A run that is woken alone gets its
-- steps and ended waits with its claim, which saves a round trip. It gives NULL if they are many or
-- large, or if another attempt has had the run since this statement's snapshot.
SELECT (
    SELECT CASE WHEN count(*) <= 50 AND bool_or(octet_length(value) > most_bytes) IS NOT TRUE THEN
        -- include: as_journal
    END FROM (SELECT *, 4096 AS most_bytes FROM (
        -- include: steps_and_waits
    ) stored LIMIT 51) found
) FROM (SELECT id AS run, attempts FROM fanout_run WHERE id = lane.keys[1]) asked
WHERE asked.attempts = lane.attempts[1] - 1

-- name: load_steps
SELECT (
    SELECT
    -- include: as_journal
    FROM (
        SELECT *, %(large)s::int AS most_bytes FROM (
            -- include: steps_and_waits
        ) stored WHERE asked.name IS NULL
        UNION ALL
        SELECT 'step', name, value, NULL FROM fanout_step WHERE run_id = asked.run AND name = asked.name
    ) found
) AS journal
FROM unnest(%(runs)b::bigint[], %(names)b::text[]) WITH ORDINALITY asked(run, name, n) ORDER BY n

-- name: append_logs
-- An attempt may add to its own log until the next one starts, so that what it prints as it is
-- stopped is kept. No run is locked: a row that a deletion misses goes with that deletion's chore.
WITH chunks AS MATERIALIZED (
    SELECT asked.*, r.tenant_id FROM unnest(
        %(runs)b::bigint[], %(attempts)b::int[], %(starts)b::bigint[], %(sizes)b::int[],
        %(pieces)b::text[]
    ) asked(run, attempt, start, size, pieces), LATERAL (
        SELECT tenant_id FROM fanout_run WHERE id = asked.run AND attempts = asked.attempt OFFSET 0
    ) r
), logs AS MATERIALIZED (
    -- When an attempt begins its log, those of earlier ones may have to make way, oldest first.
    SELECT *, CASE WHEN first = 0 AND attempt > 2 THEN (
        SELECT max(attempt) FROM (
            SELECT attempt, sum(greatest(sum(octet_length(pieces)), %(least_bytes)s))
                OVER (ORDER BY attempt DESC) AS used
            FROM fanout_log l WHERE run_id = run AND l.attempt BETWEEN 2 AND own.attempt - 1
            GROUP BY attempt
        ) earlier WHERE used > %(run_bytes)s
    ) END AS dropped_attempt
    FROM (
        SELECT run, attempt, min(start) AS first, max(start + size) - %(kept)s AS tail
        FROM chunks GROUP BY run, attempt
    ) own
), dropped AS (
    DELETE FROM fanout_log WHERE id = ANY(ARRAY(
        SELECT old.id FROM logs, LATERAL (
            SELECT id FROM fanout_log
            WHERE run_id = run AND attempt BETWEEN 2 AND logs.dropped_attempt
            UNION ALL
            SELECT id FROM fanout_log
            WHERE run_id = run AND attempt = logs.attempt
              AND start >= %(kept)s AND start < least(first, tail) AND start + size <= tail
        ) old WHERE dropped_attempt IS NOT NULL OR tail > %(kept)s))
)
INSERT INTO fanout_log AS l (tenant_id, run_id, attempt, start, size, pieces, dropped_attempt)
SELECT tenant_id, run, attempt, start, size, pieces, dropped_attempt
FROM chunks JOIN logs USING (run, attempt)
ON CONFLICT (run_id, attempt, start) DO UPDATE SET size = excluded.size, pieces = excluded.pieces
WHERE l.size = 0
