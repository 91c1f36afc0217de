-- The group's oldest job that has started and not finished. `id + 0` keeps the planner from scanning the primary key.
SELECT queue, state, priority, run_at, id FROM eddyq_job
WHERE group_key = %(group)s AND state IN ('ready', 'scheduled', 'running')
  AND group_key <> '' AND started_at IS NOT NULL AND finished_at IS NULL
ORDER BY id + 0 LIMIT 1
