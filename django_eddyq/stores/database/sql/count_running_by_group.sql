-- The running jobs of each group, counted from the rows because a stored counter would drift.
-- The range matches only 'running'. With equality the planner could read the index of all running jobs instead.
SELECT group_key, count(*) FROM eddyq_job
WHERE group_key {in:groups} AND state > 'ready' AND state < 's'
  AND group_key <> '' AND started_at IS NOT NULL AND finished_at IS NULL
GROUP BY group_key
