-- Claims the jobs of each ClaimAllocation. The first array element is the allocation of the whole queue.
-- The planner read the limiter states without a lock, so the second statement, whose snapshot starts after the advisory
-- locks are taken, checks them again. Both are sent in one round trip, so a worker that freezes holds no lock.
SELECT pg_advisory_xact_lock(%(lock_space)s, number) FROM unnest(%(locks)s::int[]) AS number;
WITH allocation AS (
    SELECT * FROM unnest(
        %(names)s::text[], %(buckets)s::text[], %(priorities)s::int[], %(counts)s::int[], %(caps)s::int[], %(read_full_times)s::bigint[],
        %(refill_times)s::bigint[], %(intervals)s::bigint[], %(earliest)s::bigint[], %(latest)s::bigint[], %(job_ids)s::bigint[]
    ) AS allocation(name, bucket, allocated_priority, job_count, cap, read_full_at, refill_time, token_interval, earliest, latest, only_id)
),
-- How many jobs each allocation may still start.
allowed AS MATERIALIZED (
    SELECT allocation.*, CASE
        WHEN token_interval > 0 AND (SELECT full_at FROM eddyq_gate AS limiter WHERE limiter.name = bucket) > read_full_at THEN 0
        WHEN (SELECT full_at FROM eddyq_gate AS limiter WHERE limiter.name = allocation.name) > {now} THEN 0
        WHEN only_id > 0 AND only_id <> (
            SELECT min(id + 0) FROM eddyq_job
            WHERE group_key = name AND state IN ('ready', 'scheduled', 'running')
              AND group_key <> '' AND started_at IS NOT NULL AND finished_at IS NULL
        ) THEN 0
        WHEN cap = 0 THEN job_count
        WHEN name = %(queue_limiter)s THEN greatest(0, least(job_count, cap - (
            SELECT count(*) FROM eddyq_job WHERE state = 'running' AND queue = %(queue)s
        )))
        ELSE greatest(0, least(job_count, cap - (
            SELECT count(*) FROM eddyq_job
            WHERE group_key = name AND state > 'ready' AND state < 's'
              AND group_key <> '' AND started_at IS NOT NULL AND finished_at IS NULL
        )))
    END AS capacity FROM allocation
),
claimed AS (
    UPDATE eddyq_job SET {include:claim_assignments}
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM (
            SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM (
                SELECT partition_jobs.* FROM allowed, LATERAL (
                    SELECT ctid, octet_length(payload) AS size FROM eddyq_job
                    WHERE state = 'ready' AND queue = %(queue)s AND group_key = name AND priority = allocated_priority
                      AND run_at BETWEEN earliest AND latest AND (only_id = 0 OR id + 0 = only_id)
                    ORDER BY run_at {order}, id {order} LIMIT capacity FOR UPDATE SKIP LOCKED
                ) AS partition_jobs
                WHERE name <> %(queue_limiter)s LIMIT (SELECT capacity FROM allowed WHERE name = %(queue_limiter)s)
            ) AS locked
        ) AS sized
        WHERE before <= %(max_bytes)s
    ))
    RETURNING {claimed_columns}
),
updated_buckets AS (
    INSERT INTO eddyq_gate (name, full_at)
    SELECT bucket, greatest(refill_time, {now}) + token_interval * starts FROM (
        SELECT bucket, refill_time, token_interval, (SELECT count(*) FROM claimed WHERE name IN (group_key, %(queue_limiter)s)) AS starts
        FROM allocation WHERE token_interval > 0
    ) AS counted WHERE starts > 0 ORDER BY bucket
    ON CONFLICT (name) DO UPDATE SET full_at = excluded.full_at
)
SELECT {result_columns} FROM claimed ORDER BY priority DESC, run_at {order}, id {order}
