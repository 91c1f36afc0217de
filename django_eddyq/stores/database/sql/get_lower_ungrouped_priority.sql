-- The highest priority below `priority` that has ungrouped ready jobs.
SELECT priority FROM eddyq_job
WHERE state = 'ready' AND queue = %(queue)s AND group_key = '' AND priority < %(priority)s
ORDER BY priority DESC LIMIT 1
