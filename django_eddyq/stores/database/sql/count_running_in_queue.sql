SELECT count(*) FROM eddyq_job WHERE state = 'running' AND queue = %(queue)s
