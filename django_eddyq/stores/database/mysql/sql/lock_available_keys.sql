-- Locks the unique index entries of `keys` that no other transaction has locked, and returns their jobs.
SELECT id FROM eddyq_job FORCE INDEX (eddyq_job_unique) WHERE unique_key {in:keys} FOR UPDATE SKIP LOCKED
