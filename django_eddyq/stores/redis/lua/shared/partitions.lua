-- Partitions. A partition is the ready jobs of one queue, priority and group, and is named by those three.
--
-- A claim serves the active partitions of the highest priority in round-robin order. A partition whose limit lets no
-- job start is blocked, which takes it out of that rotation, so the cost of a claim does not grow with blocked groups.

-- An active partition's score is its round-robin position minus its priority times this.
local PRIORITY_WEIGHT = 2 ^ 44

-- Names contain no control characters, so a tab can separate them.
local function get_partition(job) return job.queue .. '\t' .. format_int(job.priority) .. '\t' .. job.group end

-- Returns the queue, the priority and the group.
local function parse_partition(partition)
  local queue, priority, group = string.match(partition, '^([^\t]*)\t([^\t]*)\t(.*)$')
  return queue, tonumber(priority), group
end

-- Makes `partitions`, which share `queue` and `priority`, the last in the round-robin order.
local function append_to_rotation(queue, priority, partitions)
  local last_position = call('INCRBY', keys.round_robin_counter, format_int(#partitions))
  local base_score = last_position - #partitions - priority * PRIORITY_WEIGHT
  local scored = {}
  for index, partition in ipairs(partitions) do
    scored[2 * index - 1], scored[2 * index] = format_int(base_score + index), partition
  end
  call('ZADD', keys.active_partitions .. queue, unpack(scored))
end

-- Call it when `job` is the first in `partition`.
local function add_partition(partition, job)
  append_to_rotation(job.queue, job.priority, {partition})
  call('ZADD', keys.all_partitions .. job.queue, '0', partition)
  if job.group ~= '' then call('SADD', keys.group_partitions .. job.group, partition) end
  notifications[job.queue] = true
end

-- Call it when `partition` has become empty.
local function remove_partition(partition)
  local queue, _, group = parse_partition(partition)
  call('ZREM', keys.all_partitions .. queue, partition)
  if call('ZREM', keys.active_partitions .. queue, partition) == 0 then
    call('ZREM', keys.blocked_partitions .. queue, partition)
  end
  if group == '' then return end
  call('SREM', keys.group_partitions .. group, partition)
  if call('EXISTS', keys.group_partitions .. group) == 0 then call('SREM', keys.groups_awaiting_job, group) end
end

local function unblock_partition(partition)
  local queue, priority = parse_partition(partition)
  if call('ZREM', keys.blocked_partitions .. queue, partition) == 1 then
    append_to_rotation(queue, priority, {partition})
    notifications[queue] = true
  end
end

-- Unblocks the partitions of `group`, if one of them waits for another job of the group.
local function unblock_group(group)
  if group ~= '' and call('SREM', keys.groups_awaiting_job, group) == 1 then
    for _, partition in ipairs(call('SMEMBERS', keys.group_partitions .. group)) do unblock_partition(partition) end
  end
end
