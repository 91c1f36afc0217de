-- Copies entries inside the server, so that their payloads do not cross the network again.
INSERT INTO eddyq_outbox_retained (id, store, enqueued_at, batch, is_seal, job, status, detail, updated_at)
SELECT id, store, enqueued_at, batch, is_seal, job, %s, '', {now:d} FROM eddyq_outbox WHERE id IN ({ids})
