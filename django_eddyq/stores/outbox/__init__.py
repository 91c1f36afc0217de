"""The client of a Redis or memory store, which cannot take part in the caller's database transaction.

Inside a transaction, an enqueue registers an on_commit hook (commit_hooks.py) that pushes its jobs (pusher.py).
Outside one, the job goes directly to the store and has no entry. A durable outbox (a Redis store with OUTBOX=True, the
default) also inserts an entry for each job in the transaction (tables.py, entries.py), which is the transactional
outbox pattern. The OutboxRelay thread of each supervisor (worker/maintenance/outbox_relay.py) then does this:

1. It pushes the entries that a crash or an outage left unpushed (relay.py).
2. It moves pushed entries to a second table, and deletes them there once their jobs have finished (retention.py).
3. If Redis loses data, it pushes the entries of both tables again (recovery.py).

With a durable outbox, a batch's members are only entries and are never held in memory, so a batch of any size fits.
Its BatchCommit is one more entry (`is_seal`), and is pushed after every member.
"""
