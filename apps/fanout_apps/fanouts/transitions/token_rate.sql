-- name: flights
-- A `Report` for each flight. An agent's call has the report with its own id, and an attempt has
-- those of its run since it began. One that completed or parked has told all that it used. A parked
-- run may have been woken already, so a pending one is judged by whether it has had any setback.
SELECT extract(epoch FROM clock_timestamp())::float8 AS now, coalesce(json_agg(json_build_array(
    spent.input_tokens, spent.tokens,
    CASE WHEN (r.status, r.attempts) IS DISTINCT FROM ('running', flight.attempt)
        OR flight.call IS NOT NULL AND spent.at IS NOT NULL
    THEN greatest(flight.at, extract(epoch FROM CASE WHEN flight.call IS NULL
        THEN coalesce(r.completed_at, spent.at) ELSE spent.at END)::float8) END,
    flight.call IS NOT NULL OR coalesce(
        r.status IN ('failed', 'cancelled')
        OR r.status <> 'completed' AND coalesce(r.wait_reason, 'backoff') = 'backoff'
           AND r.losses + r.crashes + r.failures + r.deferrals > 0, true)
) ORDER BY flight.n), '[]') AS reports
FROM unnest(%(runs)b::bigint[], %(attempts)b::int[], %(times)b::float8[], %(calls)b::uuid[])
    WITH ORDINALITY flight(run, attempt, at, call, n)
LEFT JOIN LATERAL (SELECT * FROM fanout_run WHERE id = flight.run OFFSET 0) r ON true,
LATERAL (
    SELECT coalesce(sum(input_tokens), 0) AS input_tokens,
        coalesce(sum(input_tokens) + sum(output_tokens), 0) AS tokens, max(at) AS at
    FROM (
        SELECT * FROM fanout_spend WHERE id = flight.call
        UNION ALL SELECT * FROM fanout_spend WHERE run_id = flight.run AND flight.call IS NULL
    ) s WHERE extract(epoch FROM s.at) >= flight.at
) spent
