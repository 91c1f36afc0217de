-- Only a running job has a claim token, so the token alone is the fence. `rows` is one SELECT for each success.
UPDATE ({rows}) AS done STRAIGHT_JOIN eddyq_job AS job FORCE INDEX (PRIMARY) ON job.id = done.id
SET job.state = 'succeeded', job.attempts = job.attempts + 1, job.claim = NULL, job.unique_key = NULL,
    job.started_at = done.started, job.finished_at = done.finished, job.prune_at = job.keep + done.finished,
    job.result = done.result
WHERE job.claim = done.claim
