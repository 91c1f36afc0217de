-- A loose index scan: DISTINCT would read every finished job.
WITH RECURSIVE index_scan(name) AS (
    (SELECT queue FROM eddyq_job WHERE state = %(state)s AND finished_at IS NOT NULL ORDER BY queue LIMIT 1)
    UNION ALL
    SELECT (
        SELECT queue FROM eddyq_job WHERE state = %(state)s AND finished_at IS NOT NULL AND queue > name
        ORDER BY queue LIMIT 1
    ) FROM index_scan WHERE name IS NOT NULL
)
SELECT name FROM index_scan WHERE name IS NOT NULL
