-- The next entries of the index of exposed jobs, after the group `after`. Several may belong to one group.
SELECT group_key FROM eddyq_job
WHERE state = 'ready' AND exposed = true AND queue = %(queue)s AND priority = %(priority)s AND group_key > %(after)s
ORDER BY group_key LIMIT 64
