-- The group's first ready job in any of the queues: the first of each queue, and then the first of those.
SELECT job.queue, job.state, job.priority, job.run_at, job.id
FROM {each:queues} JOIN eddyq_job AS job ON job.id = (
    SELECT id FROM eddyq_job WHERE state = 'ready' AND queue = queues.name AND group_key = %(group)s
    ORDER BY priority DESC, run_at, id LIMIT 1
)
ORDER BY job.priority DESC, job.run_at, job.id LIMIT 1
