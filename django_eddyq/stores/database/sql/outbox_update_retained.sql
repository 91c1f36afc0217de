UPDATE eddyq_outbox_retained SET status = %s, detail = %s, updated_at = {now:d} WHERE id = %s
