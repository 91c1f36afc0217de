-- `recovered` marks a finished batch as watched, so that its dependents are evaluated again.
UPDATE eddyq_batch SET total = %(total)s, succeeded = %(succeeded)s, failed = %(failed)s, cancelled = %(cancelled)s,
                       finished_at = %(finished_at)s, watched = (watched OR %(recovered)s)
WHERE id = %(id)s
