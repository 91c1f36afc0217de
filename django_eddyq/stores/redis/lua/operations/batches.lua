-- Batches and their callbacks, for batches.py.

-- args: a batch id, its callback's id or "", and 1 if the callback is in another store. It is idempotent.
register_operation('commit_batch', WRITES, function(args)
  local batch_id = args[2]
  call('HSET', keys.batch .. batch_id, 'callback', args[3], 'foreign', args[4])
  add_batch_delta(batch_id, 'total', 0) -- Ends the batch if it has no unfinished member.
end)

-- args: a batch id. Returns the listed fields, each nil if it is not set.
register_operation('get_batch', READS, function(args)
  local batch_key = keys.batch .. args[2]
  return call('HMGET', batch_key, 'total', 'succeeded', 'failed', 'cancelled', 'created_at', 'finished_at', 'callback')
end)

-- Returns the batch id and the callback's id of some pending callbacks, in one flat list.
register_operation('list_pending_callbacks', WRITES, function()
  return call('HRANDFIELD', keys.pending_callbacks, BATCH_SIZE / 4, 'WITHVALUES')
end)

-- args: batch ids.
register_operation('clear_pending_callbacks', WRITES, function(args)
  call('HDEL', keys.pending_callbacks, unpack(args, 2))
end)

-- args: job ids. Returns how many were waiting.
register_operation('release_waiting_jobs', WRITES, function(args) return change_jobs(args, 2, release_waiting_job) end)
