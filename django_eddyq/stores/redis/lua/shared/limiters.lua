-- Concurrency caps, rates, holds and pauses. Python decides which limit applies. The arithmetic repeats that of Limit
-- in domain/limits.py, because it must be atomic with the claim.
--
-- A `limit` has those of these fields that apply: max_running, token_interval (microseconds) with bucket_size, ordered
-- and paused. A rate is a token bucket whose whole state is its refill time, at which it is full again (GCRA).
-- A limiter's `name` is its group, or get_queue_limiter_name of its queue.

local DUE_SOON_MICROS = 60000000 -- DUE_SOON_THRESHOLD in domain/limits.py.
local MAX_RECHECK_MICROS = 600000000 -- MAX_RECHECK_DELAY in domain/limits.py.
local UNLIMITED = {}

local function get_bucket_name(name, limit) return name .. '\t' .. format_int(limit.token_interval) end

-- Returns how many jobs may start now. The second result is the time at which to try again, if time alone blocks them.
-- Otherwise the third is the bucket's refill time, for consume_tokens.
local function get_available_capacity(name, limit, running_count, may_have_hold)
  if limit.paused then return 0, now + MAX_RECHECK_MICROS end
  local capacity = limit.max_running and limit.max_running - running_count or BATCH_SIZE
  local next_start_time, refill_time, interval = now, now, limit.token_interval
  if may_have_hold then next_start_time = tonumber(call('ZSCORE', keys.limiter_times, name) or 0) end
  if interval then
    refill_time = math.max(now, tonumber(call('ZSCORE', keys.limiter_times, get_bucket_name(name, limit)) or 0))
    capacity = math.min(capacity, limit.bucket_size + math.floor((now - refill_time) / interval))
    next_start_time = math.max(next_start_time, refill_time - (limit.bucket_size - 1) * interval)
  end
  if next_start_time > now then return 0, math.min(next_start_time, now + MAX_RECHECK_MICROS) end
  return math.max(capacity, 0), nil, refill_time
end

local function get_queue_limiter_name(queue) return '\t' .. queue end

-- Returns what get_available_capacity does, for the limit of `queue` itself.
local function get_queue_capacity(queue, limit)
  local running_count = limit.max_running and get_queue_count('running', queue) or 0
  return get_available_capacity(get_queue_limiter_name(queue), limit, running_count, false)
end

local function consume_tokens(name, limit, refill_time, start_count)
  if limit.token_interval and start_count > 0 then
    local new_refill_time = refill_time + start_count * limit.token_interval
    call('ZADD', keys.limiter_times, format_int(new_refill_time), get_bucket_name(name, limit))
  end
end

-- `ended_counts` maps each group to the number of its jobs that have stopped running.
local function release_group_capacity(ended_counts)
  local groups, idle_groups, new_counts = {}, {}, {}
  for group in pairs(ended_counts) do groups[#groups + 1] = group end
  if not groups[1] then return end
  for index, running_count in ipairs(call('HMGET', keys.group_running_counts, unpack(groups))) do
    local group = groups[index]
    local remaining_count = (running_count or 0) - ended_counts[group]
    if remaining_count > 0 then
      new_counts[#new_counts + 1] = group
      new_counts[#new_counts + 1] = format_int(remaining_count)
    else
      idle_groups[#idle_groups + 1] = group
    end
  end
  if new_counts[1] then call('HSET', keys.group_running_counts, unpack(new_counts)) end
  if idle_groups[1] then call('HDEL', keys.group_running_counts, unpack(idle_groups)) end
  for index, is_awaiting_job in ipairs(call('SMISMEMBER', keys.groups_awaiting_job, unpack(groups))) do
    if is_awaiting_job == 1 then unblock_group(groups[index]) end
  end
end

local function runs_before(job, other)
  if job.priority ~= other.priority then return job.priority > other.priority end
  if job.run_at ~= other.run_at then return job.run_at < other.run_at end
  return job.id < other.id
end

-- Returns the only job that an ordered group may run, and its partition: the unfinished job that the group has started,
-- or else its first ready job in any queue. Of that job, only `id`, `state`, `priority` and `run_at` are certain.
local function find_group_head(group)
  local started_id = call('HGET', keys.ordered_group_heads, group)
  local started_job = started_id and load_job(started_id)
  if started_job then return started_job, get_partition(started_job) end
  local head, head_partition
  for _, partition in ipairs(call('SMEMBERS', keys.group_partitions .. group)) do
    local _, priority = parse_partition(partition)
    local run_at, id = get_lowest_score(keys.ready_jobs .. partition)
    local candidate = id and {id = id, state = 'ready', priority = priority, run_at = run_at}
    if candidate and (not head or runs_before(candidate, head)) then head, head_partition = candidate, partition end
  end
  return head, head_partition
end
