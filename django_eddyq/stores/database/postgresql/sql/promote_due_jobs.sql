-- Makes due jobs ready, and returns the count for each queue. A debounced job whose predecessor (the started job with
-- the same key) has not finished is delayed by `recheck_micros` instead.
WITH due AS (
    SELECT job.* FROM unnest(%(queues)s::text[]) AS name, LATERAL (
        SELECT ctid AS row_id, debounce AND (
            SELECT true FROM eddyq_job AS predecessor
            WHERE predecessor.job_key = candidate.job_key AND predecessor.debounce AND predecessor.finished_at IS NULL
              AND predecessor.unique_key IS NULL AND candidate.unique_key IS NOT NULL LIMIT 1
        ) IS NOT NULL AS is_blocked
        FROM eddyq_job AS candidate
        WHERE state = 'scheduled' AND queue = name AND run_at <= (SELECT {now})
        ORDER BY run_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
    ) AS job
),
delayed AS (
    UPDATE eddyq_job SET run_at = {now} + %(recheck_micros)s WHERE ctid = ANY (ARRAY(SELECT row_id FROM due WHERE is_blocked))
),
promoted AS (
    UPDATE eddyq_job SET state = 'ready' WHERE ctid = ANY (ARRAY(SELECT row_id FROM due WHERE NOT is_blocked)) RETURNING queue
)
SELECT queue, count(*) FROM promoted GROUP BY queue
