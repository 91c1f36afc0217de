-- The parking rows are written first, so that a group's row is locked while its jobs are hidden.
INSERT INTO eddyq_parking (queue, group_key, wake_at)
SELECT %(queue)s, name, wake_at FROM unnest(%(groups)s::text[], %(wake_times)s::bigint[]) AS given(name, wake_at) ORDER BY name
ON CONFLICT (group_key, queue) DO UPDATE SET wake_at = excluded.wake_at;
UPDATE eddyq_job SET exposed = false
WHERE ctid = ANY (ARRAY(
    SELECT job.ctid FROM unnest(%(hidden_groups)s::text[], %(priorities)s::int[]) AS given(name, hidden_priority), LATERAL (
        SELECT ctid FROM eddyq_job
        WHERE state = 'ready' AND exposed AND queue = %(queue)s AND priority = hidden_priority AND group_key = name
        FOR UPDATE SKIP LOCKED
    ) AS job LIMIT %(limit)s
))
