-- The parked groups whose wake time has passed, each with its highest ready priority, or NULL if it has no ready job.
SELECT group_key, (
    SELECT priority FROM eddyq_job WHERE state = 'ready' AND queue = %(queue)s AND group_key = parked.group_key
    ORDER BY priority DESC LIMIT 1
)
FROM eddyq_parking AS parked WHERE queue = %(queue)s AND wake_at <= %(now)s ORDER BY wake_at LIMIT %(limit)s
