-- The columns of QueueOverview.
SELECT {now},
       (SELECT priority FROM eddyq_job WHERE state = 'ready' AND queue = %(queue)s AND group_key = ''
        ORDER BY priority DESC LIMIT 1),
       (SELECT priority FROM eddyq_job WHERE state = 'ready' AND exposed = true AND queue = %(queue)s
        ORDER BY priority DESC LIMIT 1),
       (SELECT wake_at FROM eddyq_parking WHERE queue = %(queue)s ORDER BY wake_at LIMIT 1),
       (SELECT full_at FROM eddyq_gate WHERE name = %(bucket)s)
