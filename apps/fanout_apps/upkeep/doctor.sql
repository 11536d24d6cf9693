-- name: server
SELECT current_setting('server_version_num')::int / 10000 AS version,
    pg_is_in_recovery() AS is_standby,
    pg_size_pretty(pg_database_size(current_database())) AS size,
    (SELECT coalesce(extract(epoch FROM now() - min(xact_start)), 0)::int FROM pg_stat_activity
     WHERE backend_type = 'client backend') AS oldest_transaction,
    ARRAY(
        SELECT name FROM pg_settings WHERE setting = 'off'
          AND name IN ('fsync', 'synchronous_commit', 'full_page_writes', 'autovacuum')
    ) AS switched_off
