-- Finds out when jobs may run, and makes them available to claims, for claims.py.

-- args: queues. Returns the microseconds until a scheduled job is due (or ""), 1 if a callback is pending, and then
-- the queues that have ready jobs. A partition that is blocked for at most DUE_SOON_MICROS counts as ready.
register_operation('poll_queues', READS, function(args)
  local reply, due_time = {'', call('EXISTS', keys.pending_callbacks)}, math.huge
  for index = 2, #args do
    local queue = args[index]
    local unblock_time = get_lowest_score(keys.blocked_partitions .. queue) or math.huge
    if unblock_time <= now + DUE_SOON_MICROS or call('EXISTS', keys.active_partitions .. queue) == 1 then
      reply[#reply + 1] = queue
    end
    due_time = math.min(due_time, get_lowest_score(keys.scheduled_jobs .. queue) or due_time)
  end
  if call('EXISTS', keys.ended_parents) == 1 then due_time = math.min(due_time, now) end
  if due_time < math.huge then reply[1] = format_int(due_time - now) end
  return reply
end)

-- Releases or cancels some dependents of ended parents. Returns how many dependents and parents it has processed.
register_operation('resolve_dependents', WRITES, function() return resolve_dependents(BATCH_SIZE / 4) end)

-- args: a queue, a limit, and the microseconds by which to delay a debounced job whose predecessor is unfinished.
-- Moves due jobs from scheduled to ready, and returns how many.
register_operation('promote_due_jobs', WRITES, function(args)
  local scheduled_jobs, limit, debounce_delay = keys.scheduled_jobs .. args[2], args[3], args[4]
  local promoted_count = 0
  for _, id in ipairs(call('ZRANGEBYSCORE', scheduled_jobs, '-inf', now_text, 'LIMIT', 0, limit)) do
    local job = load_job(id)
    local predecessor_id = job and job.debounce and call('HGET', keys.debounce_predecessors, job.key)
    if not job then
      call('ZREM', scheduled_jobs, id)
    elseif predecessor_id and predecessor_id ~= id then
      job.run_at = now + debounce_delay
      save_job(job)
      call('ZADD', scheduled_jobs, format_int(job.run_at), id)
    else
      remove_from_index(job)
      enter_state(job, 'ready')
      promoted_count = promoted_count + 1
    end
  end
  return promoted_count
end)

-- args: a queue, and the JSON of its limit. Returns the microseconds until a claim can evaluate a ready job, or nil if
-- there is none or the queue is at its concurrency cap. A group's limit counts once a claim has blocked its partition.
register_operation('get_start_delay', READS, function(args)
  if are_claims_suspended() then return {err = SUSPENDED_ERROR} end
  local queue = args[2]
  local has_active_partitions = call('EXISTS', keys.active_partitions .. queue) == 1
  local unblock_time = get_lowest_score(keys.blocked_partitions .. queue)
  if not (has_active_partitions or unblock_time) then return nil end
  local capacity, next_start_time = get_queue_capacity(queue, cjson.decode(args[3]))
  if capacity == 0 then return next_start_time and format_int(next_start_time - now) end
  return has_active_partitions and '0' or format_int(math.max(0, unblock_time - now))
end)

-- args: a queue, the maximum numbers of jobs and of bytes to read, and 1 for the newest jobs first.
-- Returns the distinct task names of the next jobs, each as a JSON string.
register_operation('preview_tasks', READS, function(args)
  local remaining_count, remaining_bytes = tonumber(args[3]), tonumber(args[4])
  local range_command = args[5] == '1' and 'ZREVRANGE' or 'ZRANGE'
  local partitions = call('ZRANGE', keys.active_partitions .. args[2], 0, remaining_count - 1)
  local tasks, is_listed = {}, {}
  for index, partition in ipairs(partitions) do
    local fair_share = math.ceil(remaining_count / (#partitions - index + 1))
    for _, id in ipairs(call(range_command, keys.ready_jobs .. partition, 0, fair_share - 1)) do
      local body = call('HGET', keys.job_bodies, id) or ''
      local task = get_quoted_task(body)
      if task and not is_listed[task] then is_listed[task], tasks[#tasks + 1] = true, task end
      remaining_count, remaining_bytes = remaining_count - 1, remaining_bytes - #body
      if remaining_count == 0 or remaining_bytes < 0 then return tasks end
    end
  end
  return tasks
end)

-- args: a queue and a ZSCAN cursor. Unblocks some of the queue's partitions, and returns the next cursor.
register_operation('recheck_blocked_groups', WRITES, function(args)
  local cursor, scored = unpack(call('ZSCAN', keys.blocked_partitions .. args[2], args[3], 'COUNT', BATCH_SIZE / 2))
  for index = 1, #scored, 2 do unblock_partition(scored[index]) end
  return cursor
end)
