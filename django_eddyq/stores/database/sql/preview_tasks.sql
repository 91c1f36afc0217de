-- The tasks of a queue's next jobs: ungrouped ones from either end of their index, and those of exposed groups.
SELECT task FROM (
    SELECT task FROM eddyq_job WHERE NOT %(lifo)s AND state = 'ready' AND queue = %(queue)s AND group_key = ''
    ORDER BY priority DESC, run_at, id LIMIT %(limit)s
) AS oldest
UNION SELECT task FROM (
    SELECT task FROM eddyq_job WHERE %(lifo)s AND state = 'ready' AND queue = %(queue)s AND group_key = ''
    ORDER BY priority, run_at DESC, id DESC LIMIT %(limit)s
) AS newest
UNION SELECT task FROM (
    SELECT task FROM eddyq_job WHERE state = 'ready' AND exposed = true AND queue = %(queue)s
    ORDER BY priority DESC, group_key LIMIT %(limit)s
) AS grouped
