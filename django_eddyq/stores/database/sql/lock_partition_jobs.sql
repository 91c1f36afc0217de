-- Locks the next jobs of one partition (a group at one priority), or only `job_id` if that is not 0.
-- `order` is ASC or DESC. Without the hint the planner may choose the index of scheduled jobs, which has the same order
-- but also holds every other group's jobs.
SELECT id, length(payload) FROM eddyq_job {index_hint}
WHERE state = 'ready' AND queue = %(queue)s AND group_key = %(group)s AND priority = %(priority)s
  AND run_at BETWEEN %(earliest)s AND %(latest)s AND (%(job_id)s = 0 OR id + 0 = %(job_id)s)
ORDER BY run_at {order}, id {order} LIMIT %(limit)s {lock_clause}
