-- Only a running job has a claim token, so the token alone is the fence. A condition on the state could make the planner
-- choose a worse index.
UPDATE eddyq_job AS job
SET state = 'succeeded', attempts = attempts + 1, claim = NULL, unique_key = NULL,
    started_at = done.started, finished_at = done.finished, prune_at = keep + done.finished, result = done.result
FROM (
    SELECT unnest(%(ids)s::bigint[]) AS id, unnest(%(claims)s::bigint[]) AS claim,
           unnest(%(started)s::bigint[]) AS started, unnest(%(finished)s::bigint[]) AS finished,
           unnest(string_to_array(%(results)s, chr(31))) AS result
) AS done
WHERE job.id = done.id AND job.claim = done.claim
