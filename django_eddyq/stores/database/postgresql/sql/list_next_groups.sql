-- The groups after `after` that have exposed jobs at one priority, by a loose index scan.
WITH RECURSIVE index_scan(name) AS (
    SELECT %(after)s::varchar COLLATE "C"
    UNION ALL
    SELECT (
        SELECT group_key::varchar FROM eddyq_job
        WHERE state = 'ready' AND exposed AND queue = %(queue)s AND priority = %(priority)s AND group_key > name
        ORDER BY group_key LIMIT 1
    ) FROM index_scan WHERE name IS NOT NULL
)
SELECT name FROM index_scan WHERE name IS NOT NULL OFFSET 1 LIMIT %(limit)s
