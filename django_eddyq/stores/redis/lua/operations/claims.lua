-- Moves ready jobs to running, within the limits, for RedisClaims.claim_jobs.
--
-- `request` is the JSON that Python sends: queue, limit, startable, lifo, worker and token as in ClaimRequest, and
--   remaining_bytes    how many bytes of large bodies may still be claimed
--   queue_limit        the queue's limit (see limiters.lua)
--   has_group_rules    false if every group is unlimited
--   group_limits       group -> limit, for the groups that the previous reply has asked for
-- claim_jobs adds these fields:
--   ids, states, running_entries, groups    parallel lists, with an element for each job that it has selected
--   unknown_groups     the groups whose limits it needs from Python
--   has_group_limits, may_have_holds

-- The bounds on the number of partitions in one round. The maximum also bounds those that one claim serves.
local MIN_ROUND_SIZE, MAX_ROUND_SIZE = 64, 500

-- Moves `ids` from `partition` to `request`, until remaining_bytes is used up. Returns how many it has moved.
local function select_jobs(request, partition, group, ids, is_ordered)
  local states = call('HMGET', keys.job_states, unpack(ids))
  local plain_entry = group == '' and request.token or request.token .. '\t' .. group
  local decode_entry = request.token .. DECODE_HINT
  local offset, selected_count = #request.ids, 0
  for index, id in ipairs(ids) do
    if request.remaining_bytes < 0 then break end
    local encoded_state, running_entry = states[index], plain_entry
    local decode_level = encoded_state and string.sub(encoded_state, DECODE_LEVEL_OFFSET)
    if decode_level == DECODE_ON_COMPLETE then running_entry = decode_entry end
    if encoded_state and (is_ordered or decode_level == DECODE_ON_CLAIM) then
      local job = decode_state(id, encoded_state)
      running_entry = decode_entry
      request.remaining_bytes = request.remaining_bytes - job.large_body_size
      if job.attempts > 0 then add_to_queue_count('retrying', request.queue, -1) end
      if is_ordered then call('HSET', keys.ordered_group_heads, group, id) end
      if job.debounce then record_debounced_start(job) end
    end
    selected_count = index
    local position = offset + index
    request.ids[position], request.states[position] = id, encoded_state
    request.running_entries[position], request.groups[position] = running_entry, group
  end
  if selected_count > 0 then call('ZREM', keys.ready_jobs .. partition, unpack(ids, 1, selected_count)) end
  return selected_count
end

-- Blocks `partition` until `next_start_time` or, if that is nil, until another job of `group` changes its state.
local function block_partition(queue, partition, group, next_start_time)
  call('ZREM', keys.active_partitions .. queue, partition)
  call('ZADD', keys.blocked_partitions .. queue, format_int(next_start_time or now + MAX_RECHECK_MICROS), partition)
  if not next_start_time then call('SADD', keys.groups_awaiting_job, group) end
end

-- Selects up to `fair_share` jobs from `partition`, or blocks it. What the round writes once for all of its partitions
-- is appended to `round`.
local function serve_partition(request, round, partition, group, running_count, limit, fair_share)
  local capacity, next_start_time, refill_time =
    get_available_capacity(group, limit, running_count, request.may_have_holds and group ~= '')
  if capacity == 0 then return block_partition(request.queue, partition, group, next_start_time) end

  local ids, has_more
  if limit.ordered then
    local head, head_partition = find_group_head(group)
    if head and (head_partition ~= partition or head.state ~= 'ready') then
      if head.state == 'ready' then unblock_partition(head_partition) end
      return block_partition(request.queue, partition, group, nil)
    end
    ids = {head and head.id}
  else
    local max_count = math.min(capacity, fair_share)
    -- A rate's token must stand for a real start, so jobs under a rate are never prefetched.
    if limit.token_interval then max_count = math.min(max_count, request.startable - #request.ids) end
    if max_count <= 0 then
      request.limit = #request.ids -- Ends the claim.
      return
    end
    -- The range is inclusive, so it reads one more id, which shows whether the partition has others.
    ids = call(request.lifo and 'ZREVRANGE' or 'ZRANGE', keys.ready_jobs .. partition, '0', format_int(max_count))
    has_more = ids[max_count + 1] ~= nil
    ids[max_count + 1] = nil
  end

  local selected_count = #ids > 0 and select_jobs(request, partition, group, ids, limit.ordered) or 0
  consume_tokens(group, limit, refill_time, selected_count)
  if group ~= '' and selected_count > 0 then
    local length = #round.running_counts
    round.running_counts[length + 1] = group
    round.running_counts[length + 2] = format_int(running_count + selected_count)
  end

  if limit.ordered then has_more = call('EXISTS', keys.ready_jobs .. partition) == 1 end
  if not has_more and selected_count == #ids then return remove_partition(partition) end
  -- Block a slow rate now. Otherwise a later round would have to block all the partitions that have used their last
  -- token, while other groups wait.
  if limit.token_interval and limit.token_interval > DUE_SOON_MICROS then
    next_start_time = select(2, get_available_capacity(group, limit, 0, false))
  end
  if next_start_time and next_start_time > now + DUE_SOON_MICROS then
    return block_partition(request.queue, partition, group, next_start_time)
  end
  round.active_partitions[#round.active_partitions + 1] = partition
end

-- Serves the active partitions of the highest priority once, least recently served first. Returns how many.
local function serve_round(request)
  local active_partitions = keys.active_partitions .. request.queue
  local lowest_score = get_lowest_score(active_partitions)
  if not lowest_score then return 0 end
  local priority = -math.floor(lowest_score / PRIORITY_WEIGHT)
  local score_bound = '(' .. format_int((1 - priority) * PRIORITY_WEIGHT)
  -- A large claim is cheaper from fewer partitions, and its jobs are quick, so no group waits long.
  local round_size = math.min(math.max(math.floor((request.limit - #request.ids) / 2), MIN_ROUND_SIZE), MAX_ROUND_SIZE)
  local partitions = call('ZRANGEBYSCORE', active_partitions, '-inf', score_bound, 'LIMIT', 0, round_size)

  local groups, group_offset = {}, #get_partition{queue = request.queue, priority = priority, group = ''} + 1
  for index, partition in ipairs(partitions) do groups[index] = string.sub(partition, group_offset) end
  local running_counts = call('HMGET', keys.group_running_counts, unpack(groups))

  local served_count, round = 0, {running_counts = {}, active_partitions = {}}
  for index, group in ipairs(groups) do
    local remaining_count = request.limit - #request.ids
    if remaining_count <= 0 or request.remaining_bytes < 0 then break end
    local limit = request.group_limits[group] or (group == '' or not request.has_group_rules) and UNLIMITED
    if not limit then
      request.unknown_groups[#request.unknown_groups + 1] = group
    elseif #request.unknown_groups == 0 or request.has_group_limits then
      local fair_share = math.ceil(remaining_count / (#partitions - index + 1))
      serve_partition(request, round, partitions[index], group, tonumber(running_counts[index] or 0), limit, fair_share)
      served_count = served_count + 1
    end
  end
  if round.running_counts[1] then call('HSET', keys.group_running_counts, unpack(round.running_counts)) end
  if round.active_partitions[1] then append_to_rotation(request.queue, priority, round.active_partitions) end
  return served_count
end

-- Stores the claim of the selected jobs. Returns the first three items of the reply of claim_jobs.
local function store_claim(request)
  local rows, large_bodies, missing_ids, claimed_ids, running_fields = {}, {}, {}, {}, {}
  local bodies = #request.ids > 0 and call('HMGET', keys.job_bodies, unpack(request.ids)) or {}
  local previous_state, claimed_fields
  for index, id in ipairs(request.ids) do
    local body, encoded_state = bodies[index], request.states[index]
    if body and encoded_state then
      if encoded_state ~= previous_state then
        previous_state = encoded_state
        claimed_fields = string.match(encoded_state, CLAIMED_FIELDS_PATTERN) or encoded_state
      end
      -- Lua copies and hashes every string that it builds, so a large body is returned separately.
      if #body > LARGE_BODY_BYTES then large_bodies[#large_bodies + 1], body = body, 'null' end
      local row_count = #rows + 1
      rows[row_count], claimed_ids[row_count] = '["' .. id .. '",' .. body .. ',' .. claimed_fields .. ']', id
      running_fields[2 * row_count - 1], running_fields[2 * row_count] = id, request.running_entries[index]
    else
      missing_ids[#missing_ids + 1] = id
      if encoded_state then record_job_end(decode_state(id, encoded_state), 'cancelled', 'no longer exists') end
      if request.groups[index] ~= '' then release_group_capacity{[request.groups[index]] = 1} end
    end
  end
  delete_job_data(missing_ids)
  add_to_queue_count('ready', request.queue, -#request.ids)
  if #rows > 0 then
    call('HSET', keys.running_jobs, unpack(running_fields))
    call('HSET', keys.claims, request.token, encode_claim(request.queue, request.worker))
    call('HSET', keys.claim_job_ids, request.token, table.concat(claimed_ids, ' '))
    call('HSET', keys.claim_running_counts, request.token, #rows)
    add_to_queue_count('running', request.queue, #rows)
  end
  return '[' .. table.concat(rows, ',') .. ']', large_bodies, missing_ids
end

-- args: the JSON of `request`. Returns:
--   1. the claimed rows, as one JSON array
--   2. the large bodies, each of which belongs where a row has null after its id
--   3. the ids of the jobs that it has deleted because their body or state was missing
--   4. the groups whose limits it needs to continue
--   5. the time
--   6. 1 if more jobs may be ready
--   7. the microseconds until a blocked job may start, or ""
--   8. 1 if the queue is at its concurrency cap
register_operation('claim_jobs', WRITES, function(args)
  if are_claims_suspended() then return {err = SUSPENDED_ERROR} end
  local request = cjson.decode(args[2])
  if load_claim(request.token) then return redis.error_reply('The claim ' .. request.token .. ' was sent twice.') end
  request.ids, request.states, request.running_entries, request.groups, request.unknown_groups = {}, {}, {}, {}, {}
  request.has_group_limits = next(request.group_limits) ~= nil
  request.may_have_holds = call('EXISTS', keys.limiter_times) == 1
  local queue, queue_limit = request.queue, request.queue_limit

  local capacity, next_start_time, refill_time = get_queue_capacity(queue, queue_limit)
  if capacity == 0 then
    if not next_start_time then return {'[]', {}, {}, {}, now_text, 0, '', 1} end
    return {'[]', {}, {}, {}, now_text, 0, format_int(next_start_time - now), 0}
  end
  request.limit = math.min(request.limit, capacity, queue_limit.token_interval and request.startable or capacity)

  local blocked_partitions = keys.blocked_partitions .. queue
  for _, partition in ipairs(call('ZRANGEBYSCORE', blocked_partitions, '-inf', now_text, 'LIMIT', 0, MAX_ROUND_SIZE)) do
    unblock_partition(partition)
  end
  local total_served_count = 0
  repeat
    local served_count = serve_round(request)
    total_served_count = total_served_count + served_count
    local is_full = #request.ids >= request.limit or request.remaining_bytes < 0
  until served_count == 0 or is_full or #request.unknown_groups > 0 or total_served_count >= MAX_ROUND_SIZE
  consume_tokens(get_queue_limiter_name(queue), queue_limit, refill_time, #request.ids)

  local rows, large_bodies, missing_ids = store_claim(request)
  local unblock_time = get_lowest_score(blocked_partitions)
  local retry_delay = unblock_time and format_int(unblock_time - now) or ''
  local has_more = call('EXISTS', keys.active_partitions .. queue)
  return {rows, large_bodies, missing_ids, request.unknown_groups, now_text, has_more, retry_delay, 0}
end)
