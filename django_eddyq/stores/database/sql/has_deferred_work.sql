-- 1 if there is a deferred transition or a batch count delta to apply, or a dependency to evaluate. Otherwise NULL.
SELECT coalesce(
    (SELECT 1 FROM eddyq_deferred_outcome ORDER BY id LIMIT 1),
    (SELECT 1 FROM eddyq_batch_count_delta ORDER BY id LIMIT 1),
    (SELECT 1 FROM eddyq_dependency WHERE dirty = true ORDER BY id LIMIT 1),
    (SELECT 1 FROM eddyq_job WHERE watched = true AND finished_at IS NOT NULL ORDER BY watched, finished_at LIMIT 1),
    (SELECT 1 FROM eddyq_batch WHERE watched = true AND finished_at IS NOT NULL ORDER BY watched, finished_at LIMIT 1)
)
