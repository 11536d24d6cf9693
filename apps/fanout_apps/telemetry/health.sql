-- name: failures
-- Of each tenant's `most` newest fan-outs, those that are open or ended lately.
SELECT tenant AS tenant_id, sum(failed) AS failed, sum(failed + completed) AS ended,
    (array_agg(uuid ORDER BY failed DESC) FILTER (WHERE failed > 0))[1:3] AS worst
FROM unnest(%(tenants)s::bigint[]) tenant, LATERAL (
    SELECT uuid, depth, failed, completed, ended_at FROM fanout_fanout
    WHERE (tenant_id, id) > (tenant, 0) AND tenant_id <= tenant
    ORDER BY tenant_id DESC, id DESC LIMIT %(most)s
) f
WHERE depth > 0 AND coalesce(ended_at, now()) > now() - %(recent)s::interval
GROUP BY 1 ORDER BY 2 DESC

-- name: refusals
SELECT tenant AS tenant_id, (
    SELECT count(*) FROM fanout_event
    WHERE tenant_id = tenant AND kind = 'agent.limit.refused' AND at > now() - %(recent)s::interval
) AS refusals, cause
FROM unnest(%(tenants)s::bigint[]) tenant, LATERAL (
    SELECT cause, at FROM fanout_event
    WHERE tenant_id = tenant AND kind = 'agent.limit.refused' AND at > now() - %(recent)s::interval
    ORDER BY at DESC LIMIT 1
) latest ORDER BY at DESC
