-- For each queue: its name; whether a job is ready or a parked group wakes soon; the microseconds until the first
-- scheduled job is due (0 if there is deferred work); and whether any batch has a pending callback in another store.
SELECT queues.name,
       coalesce(
           (SELECT 1 FROM eddyq_job WHERE state = 'ready' AND queue = queues.name AND group_key = ''
            ORDER BY priority DESC LIMIT 1),
           (SELECT 1 FROM eddyq_job WHERE state = 'ready' AND exposed = true AND queue = queues.name
            ORDER BY priority DESC LIMIT 1),
           (SELECT 1 FROM eddyq_parking WHERE queue = queues.name AND wake_at <= {now} + %(due_soon_micros)s
            ORDER BY wake_at LIMIT 1)
       ),
       CASE WHEN ({include:has_deferred_work}) = 1 THEN 0 ELSE
           (SELECT run_at FROM eddyq_job WHERE state = 'scheduled' AND queue = queues.name ORDER BY run_at LIMIT 1) - {now}
       END,
       (SELECT 1 FROM eddyq_batch WHERE owed = true AND finished_at IS NOT NULL ORDER BY owed, finished_at LIMIT 1)
FROM {each:queues}
