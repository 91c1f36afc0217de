-- True if the queue has neither an exposed grouped job nor a parked group whose wake time has passed.
coalesce(
    (SELECT false FROM eddyq_job WHERE state = 'ready' AND exposed AND queue = %(queue)s ORDER BY priority DESC LIMIT 1),
    (SELECT wake_at > {now} FROM eddyq_parking WHERE queue = %(queue)s ORDER BY wake_at LIMIT 1),
    true
)
