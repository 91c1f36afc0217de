-- Runs `update`, an UPDATE of running jobs, and updates their batches and callbacks, in one round trip.
-- BatchCounter.update_batches does the same on other databases, and here when a row is locked.
-- Returns the number of changed jobs, whether any is a batch member or is watched, and whether workers have new work.
-- `|| ''` keeps the planner from using an index on that column.
SELECT 1 FROM eddyq_batch WHERE id = ANY (ARRAY(
    SELECT DISTINCT batch FROM eddyq_job WHERE id = ANY (%(ids)s::bigint[]) AND batch || '' <> ''
)) ORDER BY id FOR UPDATE;
WITH changed AS ({update} RETURNING job.batch, job.state, job.watched),
counts AS (
    SELECT batch, count(*) FILTER (WHERE state = 'succeeded') AS new_succeeded, count(*) FILTER (WHERE state = 'failed') AS new_failed,
           count(*) FILTER (WHERE state = 'cancelled') AS new_cancelled
    FROM changed WHERE batch IS NOT NULL GROUP BY batch
),
size_deltas AS (DELETE FROM eddyq_addition WHERE batch = ANY (ARRAY(SELECT batch FROM counts)) RETURNING batch, jobs),
changes AS (
    SELECT batch, sum(new_succeeded) AS new_succeeded, sum(new_failed) AS new_failed, sum(new_cancelled) AS new_cancelled, sum(added) AS added
    FROM (SELECT *, 0 AS added FROM counts UNION ALL SELECT batch, 0, 0, 0, jobs FROM size_deltas) AS parts GROUP BY batch
),
updated_batches AS (
    UPDATE eddyq_batch
    SET total = total + added, succeeded = succeeded + new_succeeded, failed = failed + new_failed, cancelled = cancelled + new_cancelled,
        watched = watched OR (finished_at IS NOT NULL AND total + added = succeeded + new_succeeded),
        finished_at = coalesce(finished_at, CASE
            WHEN total + added = succeeded + failed + cancelled + new_succeeded + new_failed + new_cancelled THEN {now}
        END)
    FROM changes WHERE id = batch
    RETURNING callback, owed, finished_at
),
released AS (
    UPDATE eddyq_job
    SET state = CASE WHEN run_at > {now} THEN 'scheduled' ELSE 'ready' END, run_at = greatest(run_at, {now})
    WHERE state || '' = 'waiting' AND id = ANY (ARRAY(
        SELECT callback::bigint FROM updated_batches WHERE finished_at IS NOT NULL AND callback ~ '^[0-9]+$'
    ))
)
SELECT count(*), coalesce(bool_or(watched OR batch IS NOT NULL), false),
       coalesce(bool_or(watched), false) OR EXISTS (SELECT FROM updated_batches WHERE finished_at IS NOT NULL)
FROM changed
