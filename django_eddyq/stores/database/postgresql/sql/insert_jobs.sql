-- Each field of JobAttributes is either one parameter for all jobs or a column of `given`. Ids ascend in input order.
-- `on_conflict` is empty, or skips the jobs whose unique key has an owner.
WITH inserted AS (
    INSERT INTO eddyq_job (enqueued_at, run_at, state, queue, task, priority, group_key, exposed, options, tags, metadata,
                           keep, job_key, unique_key, debounce, batch, payload)
    SELECT now, greatest({not_before}, now + {delay}),
           CASE WHEN {after} <> '' THEN 'waiting'
                WHEN {delay} > 0 OR {not_before} > now OR {debounce} THEN 'scheduled' ELSE 'ready' END,
           {queue}, {task}, {priority}, {group}, {group} <> '', {options}, {tags}, {metadata},
           {keep}, nullif({key}, ''), nullif({key}, ''), {debounce}, nullif({batch}, ''), payload
    FROM (SELECT {now} AS now, {given}) AS given
    {on_conflict}
    RETURNING id, unique_key
)
SELECT {now}, string_agg(id::text, ','), string_agg(unique_key, ',') FROM inserted
