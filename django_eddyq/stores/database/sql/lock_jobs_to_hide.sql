-- Locks the exposed jobs, at one priority, of the groups that are being parked.
SELECT id FROM eddyq_job
WHERE state = 'ready' AND exposed = true AND queue = %(queue)s AND priority = %(priority)s AND group_key {in:groups}
LIMIT %(limit)s {lock_clause}
