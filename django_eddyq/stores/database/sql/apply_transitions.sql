-- Applies one transition to the jobs `ids`. The claim token is the fence. A job whose cancellation was requested is
-- cancelled, unless it has failed.
UPDATE eddyq_job
SET finished_at = CASE WHEN cancel_requested OR %(state)s IN ('failed', 'cancelled') THEN %(now)s END,
    prune_at = CASE WHEN cancel_requested OR %(state)s IN ('failed', 'cancelled') THEN %(now)s + keep END,
    unique_key = CASE WHEN NOT (cancel_requested OR %(state)s IN ('failed', 'cancelled')) THEN unique_key END,
    run_at = CASE WHEN %(state)s = 'scheduled' THEN %(now)s + %(delay)s ELSE run_at END,
    state = CASE WHEN cancel_requested AND %(state)s <> 'failed' THEN 'cancelled' ELSE %(state)s END,
    attempts = attempts + %(attempts)s,
    losses = losses + %(losses)s,
    history = COALESCE(%(history)s, history),
    claim = NULL
WHERE id {in:ids} AND claim = %(claim)s
