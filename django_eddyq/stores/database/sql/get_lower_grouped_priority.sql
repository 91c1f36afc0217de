-- The highest priority below `priority` that has exposed grouped jobs.
SELECT priority FROM eddyq_job
WHERE state = 'ready' AND exposed = true AND queue = %(queue)s AND priority < %(priority)s
ORDER BY priority DESC LIMIT 1
