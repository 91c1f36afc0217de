-- Starts after the previous claim's last job, which skips the dead index entries, unless a higher priority has jobs.
AND priority = %(priority)s AND (run_at, id) > (%(run_at)s, %(id)s)
AND (
    SELECT true FROM eddyq_job WHERE state = 'ready' AND queue = %(queue)s AND group_key = '' AND priority > %(priority)s
    ORDER BY priority DESC LIMIT 1
) IS NULL
