"""PostgreSQL: each hot operation is one round trip and needs no session state. NOTIFY wakes the workers."""
