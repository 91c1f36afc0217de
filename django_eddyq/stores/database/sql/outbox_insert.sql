INSERT INTO eddyq_outbox (id, store, batch, job, enqueued_at, cancelled, is_seal) VALUES {rows}
