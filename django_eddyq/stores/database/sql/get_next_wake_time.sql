-- The earliest future wake time among the queue's parked groups.
SELECT wake_at FROM eddyq_parking WHERE queue = %(queue)s AND wake_at > %(now)s ORDER BY wake_at LIMIT 1
