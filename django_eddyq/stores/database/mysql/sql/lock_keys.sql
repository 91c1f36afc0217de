-- Locks the unique index entries of `keys`. Fails at once if another transaction has locked or is inserting one.
SELECT id FROM eddyq_job FORCE INDEX (eddyq_job_unique) WHERE unique_key {in:keys} FOR UPDATE NOWAIT
