-- Counts of jobs and attempts, for stats.py.

local SAMPLED_PARTITION_COUNT = 200

-- Returns the earliest due time in a sample of the partitions of `queue`, or nil. The sample is from both ends, since
-- the oldest job is likely in the partition that is served next, or in one of the lowest priority.
local function estimate_oldest_due_time(queue)
  local due_time = math.huge
  for _, range_command in ipairs{'ZRANGE', 'ZREVRANGE'} do
    for _, partitions_key in ipairs{keys.active_partitions .. queue, keys.blocked_partitions .. queue} do
      for _, partition in ipairs(call(range_command, partitions_key, 0, SAMPLED_PARTITION_COUNT - 1)) do
        due_time = math.min(due_time, get_lowest_score(keys.ready_jobs .. partition) or due_time)
      end
    end
  end
  return due_time < math.huge and due_time or nil
end

-- Returns the time, then for each queue its name, the JSON of its counts, and its oldest ready job's due time or "".
register_operation('count_jobs_by_state', READS, function()
  local reply = {now_text}
  for _, queue in ipairs(call('SMEMBERS', keys.queues)) do
    local counts = {
      scheduled = call('ZCARD', keys.scheduled_jobs .. queue),
      waiting = call('ZCARD', keys.waiting_jobs .. queue),
    }
    for _, counter in ipairs{'ready', 'running', 'retrying'} do counts[counter] = get_queue_count(counter, queue) end
    for _, state in ipairs{'succeeded', 'failed', 'cancelled'} do
      counts[state] = call('ZCARD', get_finished_index(state, queue, false))
        + call('ZCARD', get_finished_index(state, queue, true))
    end
    local due_time = estimate_oldest_due_time(queue)
    reply[#reply + 1] = {queue, cjson.encode(counts), due_time and format_int(due_time) or ''}
  end
  return reply
end)

-- args: a JSON array of `period` and `retention` (both in seconds, and 0 for all time), then pairs of a hash field and
-- the amount to add to it in the current time bucket of each period.
register_operation('record_attempt_counts', WRITES, function(args)
  local second = math.floor(now / MICROS_PER_SECOND)
  for _, series in ipairs(cjson.decode(args[2])) do
    local start = series.period > 0 and second - second % series.period or 0
    local bucket_key = keys.attempt_counts .. series.period .. ':' .. format_int(start)
    for index = 3, #args, 2 do call('HINCRBY', bucket_key, args[index], args[index + 1]) end
    if series.retention > 0 then call('EXPIRE', bucket_key, series.retention) end
  end
end)

-- args: a period, then the starts of time buckets, in seconds. Returns the fields and values of each bucket.
register_operation('get_attempt_counts', READS, function(args)
  local reply = {}
  for index = 3, #args do reply[index - 2] = call('HGETALL', keys.attempt_counts .. args[2] .. ':' .. args[index]) end
  return reply
end)

-- args: groups. Returns the id of one ready or running job of each group that has one.
register_operation('sample_group_jobs', READS, function(args)
  local ids, is_unsampled, unsampled_count = {}, {}, 0
  for index = 2, #args do
    local group = args[index]
    local partition = call('SRANDMEMBER', keys.group_partitions .. group)
    local id = partition and select(2, get_lowest_score(keys.ready_jobs .. partition))
    if id then
      ids[#ids + 1] = id
    elseif call('HEXISTS', keys.group_running_counts, group) == 1 then
      is_unsampled[group], unsampled_count = true, unsampled_count + 1
    end
  end
  if unsampled_count == 0 then return ids end
  -- Running jobs have no index by group.
  for _, id in ipairs(call('HKEYS', keys.running_jobs)) do
    local job = load_job(id)
    if job and is_unsampled[job.group] then
      ids[#ids + 1] = id
      is_unsampled[job.group], unsampled_count = nil, unsampled_count - 1
      if unsampled_count == 0 then break end
    end
  end
  return ids
end)
