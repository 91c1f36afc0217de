-- The SET clause of a claim. A debounced job releases its unique key, so that the next enqueue creates its successor.
state = 'running', worker = %(worker)s, claim = %(token)s, started_at = (SELECT {now}), exposed = group_key <> '',
unique_key = CASE WHEN NOT debounce THEN unique_key END
