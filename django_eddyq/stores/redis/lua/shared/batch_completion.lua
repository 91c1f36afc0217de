-- Updates the counters of batches, and ends a batch in the same operation as its last member.
--
-- A batch's hash has the counters `total`, `succeeded`, `failed` and `cancelled`, and the times `created_at` and
-- `finished_at`. commit_batch adds `callback` (a job id or "") and `foreign` ("1" if that job is in another store).

local function end_batch(batch_id, callback_id, is_cross_store)
  call('HSET', keys.batch .. batch_id, 'finished_at', now_text)
  call('ZADD', keys.batch_ids, now_text, batch_id)
  record_parent_end(batch_id, 'batch', get_batch_state(batch_id) == 'failed' and 'did not succeed')
  if is_cross_store then
    call('HSET', keys.pending_callbacks, batch_id, callback_id)
    notifications[JOB_SCHEDULED_EVENT] = true
  else
    release_waiting_job(load_job(callback_id))
  end
end

local function update_batch(batch_id, deltas)
  local batch_key = keys.batch .. batch_id
  -- A member may outlive its batch.
  if not deltas.total and call('EXISTS', batch_key) == 0 then return end
  call('HSETNX', batch_key, 'created_at', now_text)
  call('ZADD', keys.batch_ids, 'NX', now_text, batch_id)
  for counter, change in pairs(deltas) do call('HINCRBY', batch_key, counter, format_int(change)) end
  local total, succeeded, failed, cancelled, callback_id, cross_store_flag, finished_at =
    unpack(call('HMGET', batch_key, 'total', 'succeeded', 'failed', 'cancelled', 'callback', 'foreign', 'finished_at'))
  if finished_at then
    -- Retried members can make a finished batch succeed.
    if total == succeeded then record_parent_end(batch_id, 'batch') end
  elseif callback_id and tonumber(total) == (succeeded or 0) + (failed or 0) + (cancelled or 0) then
    end_batch(batch_id, callback_id, cross_store_flag == '1')
  end
end
