-- Claims ungrouped jobs, unless the queue has groups that may run. The running sum bounds the total payload size.
-- The second statement returns the time, whether there are no such groups, and the first parked group's wake time.
-- `resume_condition` is empty, or resume_condition.sql.
WITH claimed AS (
    UPDATE eddyq_job SET {include:claim_assignments}
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM (
            SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM (
                SELECT ctid, octet_length(payload) AS size FROM eddyq_job
                WHERE state = 'ready' AND queue = %(queue)s AND group_key = '' AND {include:no_groups_condition} {resume_condition}
                ORDER BY priority DESC, run_at, id LIMIT (SELECT %(limit)s) FOR UPDATE SKIP LOCKED
            ) AS locked
        ) AS sized
        WHERE before <= %(max_bytes)s
    ))
    RETURNING {claimed_columns}
)
SELECT {result_columns} FROM claimed ORDER BY priority DESC, run_at, id;
SELECT {now}, {include:no_groups_condition}, (SELECT wake_at FROM eddyq_parking WHERE queue = %(queue)s ORDER BY wake_at LIMIT 1)
