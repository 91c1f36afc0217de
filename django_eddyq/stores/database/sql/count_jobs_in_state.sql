-- For one state of one queue: the job count (bounded), how many are retrying, the earliest due time, and the next queue
-- that has jobs in this state. Both subqueries follow the state's index.
SELECT '{state}', count(*), sum(CASE WHEN attempts > 0 THEN 1 ELSE 0 END), min(run_at),
       (SELECT queue FROM eddyq_job WHERE {where} AND queue > %(queue)s ORDER BY queue LIMIT 1)
FROM (SELECT {columns} FROM eddyq_job WHERE {where} AND queue = %(queue)s ORDER BY {order} LIMIT %(limit)s) AS counted
