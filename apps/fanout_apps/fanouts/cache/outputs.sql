-- name: offer_outputs
-- Keeps each output that depends on nothing but its key, and has no failure below it. A run that
-- will give no such output gives up the lead.
WITH offered AS MATERIALIZED (
    SELECT asked.*, m.tenant_id, m.key, m.leads, r.cost_usd + work.worth AS cost_usd,
        coalesce(m.keeps AND m.key = asked.digest AND has_succeeded AND NOT has_asked, false) AS is_kept,
        asked.gives_up OR has_asked AS resigns
    FROM unnest(
        %(runs)b::bigint[], %(attempts)b::int[], %(digests)b::text[]::uuid[], %(seconds)b::float8[],
        %(gives_up)b::bool[], %(summaries)b::text[], %(outputs)b::bytea[], %(sizes)b::int[]
    ) asked(run, attempt, digest, seconds, gives_up, summary, output, size), LATERAL (
        SELECT id, cost_usd FROM fanout_run
        WHERE id = asked.run AND attempts = asked.attempt AND status = 'running' FOR NO KEY UPDATE
    ) r, LATERAL (SELECT * FROM fanout_cache_miss WHERE run_id = r.id OFFSET 0) m, LATERAL (
        -- include: work_below
    ) work
), stored AS (
    INSERT INTO fanout_cache (tenant_id, key, stored_at, expires_at, cost_usd, output_bytes, summary, output)
    SELECT DISTINCT ON (tenant_id, key) tenant_id, key, now(), now() + make_interval(secs => seconds),
        cost_usd, size, summary, output
    FROM offered WHERE is_kept ORDER BY tenant_id, key, seconds DESC
    ON CONFLICT (tenant_id, key) DO UPDATE
    SET stored_at = excluded.stored_at, cost_usd = excluded.cost_usd, summary = excluded.summary,
        expires_at = greatest(excluded.expires_at, fanout_cache.expires_at),
        output_bytes = excluded.output_bytes, output = excluded.output
), done AS (
    DELETE FROM fanout_cache_miss WHERE run_id = ANY(ARRAY(SELECT run FROM offered WHERE is_kept))
), resigned AS (
    UPDATE fanout_cache_miss SET leads = false
    WHERE run_id = ANY(ARRAY(SELECT run FROM offered WHERE resigns AND NOT is_kept))
), due AS MATERIALIZED (
    SELECT tenant_id, key, bool_or(is_kept) AS has_output FROM offered
    WHERE is_kept OR leads AND resigns GROUP BY 1, 2
),
-- include: wake_followers

-- name: keep_no_output
UPDATE fanout_cache_miss SET keeps = false WHERE run_id = ANY(%(runs)b::bigint[]) AND keeps

-- name: delete_expired_entries
DELETE FROM fanout_cache WHERE id = ANY(ARRAY(
    SELECT id FROM fanout_cache WHERE expires_at <= now() LIMIT %(most)s FOR UPDATE SKIP LOCKED))
RETURNING id

-- name: delete_old_entries
DELETE FROM fanout_cache WHERE id = ANY(ARRAY(
    SELECT id FROM fanout_cache WHERE tenant_id = %(tenant)s AND stored_at < %(cutoff)s
    LIMIT %(most)s FOR UPDATE SKIP LOCKED))
RETURNING id
