-- Applies the JSON array `transitions`. The claim token is the fence. A job whose cancellation was requested is
-- cancelled, unless it has failed.
UPDATE eddyq_job AS job
SET finished_at = CASE WHEN cancel_requested OR outcome.state IN ('failed', 'cancelled') THEN now END,
    prune_at = CASE WHEN cancel_requested OR outcome.state IN ('failed', 'cancelled') THEN now + keep END,
    unique_key = CASE WHEN NOT (cancel_requested OR outcome.state IN ('failed', 'cancelled')) THEN unique_key END,
    run_at = CASE WHEN outcome.state = 'scheduled' THEN now + outcome.delay ELSE run_at END,
    state = CASE WHEN cancel_requested AND outcome.state <> 'failed' THEN 'cancelled' ELSE outcome.state END,
    attempts = job.attempts + outcome.attempts,
    losses = job.losses + outcome.losses,
    history = coalesce(outcome.history, job.history),
    claim = NULL
FROM (SELECT {now} AS now) AS clock,
     json_to_recordset(%(transitions)s)
         AS outcome(id bigint, claim bigint, state text, delay bigint, attempts int, losses int, history text)
WHERE job.id = outcome.id AND job.claim = outcome.claim
