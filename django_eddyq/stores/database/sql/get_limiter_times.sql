-- When each named hold ends, or each named token bucket is full again.
SELECT name, full_at FROM eddyq_gate WHERE name {in:groups}
