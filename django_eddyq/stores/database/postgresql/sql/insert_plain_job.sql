-- The most common enqueue: one job that is due now and sets only queue, task, priority and options.
-- The statement is quick to plan.
INSERT INTO eddyq_job (enqueued_at, run_at, state, queue, task, priority, options, payload)
VALUES ({now}, {now}, 'ready', %(queue)s, %(task)s, %(priority)s, %(options)s, %(payload)s)
RETURNING id, enqueued_at
