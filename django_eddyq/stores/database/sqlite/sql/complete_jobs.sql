-- Only a running job has a claim token, so the token alone is the fence.
UPDATE eddyq_job
SET state = 'succeeded', attempts = attempts + 1, claim = NULL, unique_key = NULL,
    started_at = %s, finished_at = %s, prune_at = keep + %s, result = %s
WHERE id = %s AND claim = %s
