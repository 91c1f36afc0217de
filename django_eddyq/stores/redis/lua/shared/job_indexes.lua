-- Adds jobs to the index of their state and removes them from it, and maintains the counts of each queue.

-- `counter` is "ready", "running" or "retrying".
local function add_to_queue_count(counter, queue, change)
  local field = counter .. ':' .. queue
  if change ~= 0 and call('HINCRBY', keys.queue_counts, field, format_int(change)) == 0 then
    call('HDEL', keys.queue_counts, field)
  end
end

local function get_queue_count(counter, queue)
  return tonumber(call('HGET', keys.queue_counts, counter .. ':' .. queue) or 0)
end

-- Returns the key of the index of jobs in the finished `state`: those with a `keep` option, or the others.
local function get_finished_index(state, queue, has_own_retention)
  return (has_own_retention and keys.expiring_jobs or keys.finished_jobs) .. state .. ':' .. queue
end

-- Adds `job` to the index of its state. With `items`, `first` and `last` (as for add_with_score), it adds those ids
-- instead, and `job` is their common template.
local function add_to_index(job, items, first, last)
  if not items then items, first, last = {false, job.id}, 2, 3 end
  local job_count, score = (last - first + 1) / 2, job.run_at
  local index_key, partition_exists
  if job.state == 'waiting' then
    index_key = keys.waiting_jobs .. job.queue
  elseif job.state == 'ready' then
    local partition = get_partition(job)
    index_key = keys.ready_jobs .. partition
    add_to_queue_count('ready', job.queue, job_count)
    partition_exists = call('EXISTS', index_key) == 1
    if not partition_exists then add_partition(partition, job) end
  elseif job.state == 'scheduled' then
    index_key = keys.scheduled_jobs .. job.queue
    if job.run_at < (get_lowest_score(index_key) or math.huge) then notifications[JOB_SCHEDULED_EVENT] = true end
  else
    index_key = get_finished_index(job.state, job.queue, job.keep)
    score = job.finished_at + (job.keep or 0)
  end
  if job.attempts > 0 and not job.finished_at then add_to_queue_count('retrying', job.queue, job_count) end
  if not partition_exists then call('SADD', keys.queues, job.queue) end
  add_with_score(index_key, format_int(score), items, first, last)
end

-- `job` may be in any state but running.
local function remove_from_index(job)
  if job.state == 'waiting' then
    return call('ZREM', keys.waiting_jobs .. job.queue, job.id)
  elseif job.state == 'ready' then
    local partition = get_partition(job)
    local index_key = keys.ready_jobs .. partition
    add_to_queue_count('ready', job.queue, -call('ZREM', index_key, job.id))
    if call('EXISTS', index_key) == 0 then remove_partition(partition) end
  elseif job.state == 'scheduled' then
    call('ZREM', keys.scheduled_jobs .. job.queue, job.id)
  else
    return call('ZREM', get_finished_index(job.state, job.queue, job.keep), job.id)
  end
  if job.attempts > 0 then add_to_queue_count('retrying', job.queue, -1) end
end
