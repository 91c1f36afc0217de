-- The parameters come from build_insert_values.
INSERT INTO eddyq_job (enqueued_at, run_at, state, queue, task, priority, group_key, exposed, options, tags, metadata,
                       keep, job_key, unique_key, debounce, batch, worker, payload)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
