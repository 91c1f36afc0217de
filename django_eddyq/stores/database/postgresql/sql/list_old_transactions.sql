-- The transactions that prevent vacuum in this database.
SELECT pid, usename, application_name, date_part('epoch', statement_timestamp() - xact_start) AS age
FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
  AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
  AND (xact_start < statement_timestamp() - make_interval(secs => %(min_age_seconds)s)
       OR age(coalesce(backend_xmin, backend_xid)) > 1000 AND xact_start < statement_timestamp() - interval '5s')
ORDER BY xact_start LIMIT 3
