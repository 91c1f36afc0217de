-- The queries of the admin and the management commands, for inspector.py.
--
-- A position is a cursor for keyset pagination: {partition or "", score or "", id}. An empty table is the start.

local MAX_SCANNED_BYTES = 8 * 2 ^ 20
local MAX_SUMMARY_BYTES = 4 * 2500 -- MAX_SUMMARY_LENGTH of domain/history.py, in characters of up to 4 bytes.

-- Returns how many members of `zset` sort before (score, id), which need not be a member, or with `is_inclusive` up to
-- and including it. It does a binary search among the members that have this score.
local function get_rank(zset, score, id, is_inclusive)
  local low, high = call('ZCOUNT', zset, '-inf', '(' .. score), call('ZCOUNT', zset, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local member = call('ZRANGE', zset, middle, middle)[1]
    if member < id or is_inclusive and member == id then low = middle + 1 else high = middle end
  end
  return low
end

-- Appends to `positions` those of up to `limit` members of `zset` that follow the position `after`, and returns it.
local function append_positions(positions, zset, is_descending, after, limit, partition)
  local score, id, first = after[2], after[3], 0
  if score and is_descending then
    first = call('ZCARD', zset) - get_rank(zset, score, id, false)
  elseif score then
    first = get_rank(zset, score, id, true)
  end
  local scored = call(is_descending and 'ZREVRANGE' or 'ZRANGE', zset, first, first + limit - 1, 'WITHSCORES')
  for index = 1, #scored, 2 do positions[#positions + 1] = {partition or '', scored[index + 1], scored[index]} end
  return positions
end

local function list_ready_positions(queue, after, limit)
  local positions, after_partition = {}, after[1]
  local range_start = after_partition and '[' .. after_partition or '-'
  local partitions = call('ZRANGEBYLEX', keys.all_partitions .. queue, range_start, '+', 'LIMIT', 0, limit + 1)
  for _, partition in ipairs(partitions) do
    if #positions == limit then break end
    local partition_after = partition == after_partition and after or {}
    append_positions(positions, keys.ready_jobs .. partition, false, partition_after, limit - #positions, partition)
  end
  return positions
end

local function convert_ids_to_positions(ids)
  local positions = {}
  for index, id in ipairs(ids) do positions[index] = {'', '', id} end
  return positions
end

local function list_positions(query)
  local state, queue, after, limit = query.state, query.queue, query.after, query.range_size
  if state == '' then
    local index_key = query.batch == '' and keys.job_ids or keys.batch_members .. query.batch
    local range_start = after[3] and '(' .. after[3] or '+'
    return convert_ids_to_positions(call('ZREVRANGEBYLEX', index_key, range_start, '-', 'LIMIT', 0, limit))
  end
  if state == 'running' then return convert_ids_to_positions(query.running_ids) end
  if state == 'ready' then return list_ready_positions(queue, after, limit) end
  if state == 'scheduled' then return append_positions({}, keys.scheduled_jobs .. queue, false, after, limit) end
  if state == 'waiting' then return append_positions({}, keys.waiting_jobs .. queue, false, after, limit) end
  return append_positions({}, get_finished_index(state, queue, query.has_own_retention), true, after, limit)
end

local function contains_any(text, substrings)
  for _, substring in ipairs(substrings) do
    if string.find(text, substring, 1, true) then return true end
  end
  return false
end

-- Returns whether the job `id` may match `query`, and how many bytes it has read.
local function apply_prefilters(id, query)
  local byte_count = 0
  for _, prefilter in ipairs(query.prefilters) do
    local text = call('HGET', prefilter.field == 'body' and keys.job_bodies or keys.job_states, id)
    if not text then return false, byte_count end
    byte_count = byte_count + #text
    if not contains_any(text, prefilter.substrings) then return false, byte_count end
  end
  if not query.enqueued_since then return true, byte_count end
  local encoded_state = call('HGET', keys.job_states, id)
  if not encoded_state then return false, byte_count end
  local enqueued_at = decode_state(id, encoded_state).enqueued_at
  return query.enqueued_since <= enqueued_at and enqueued_at < query.enqueued_until, byte_count + #encoded_state
end

-- Shortens the result of read_stored_job for a listing: no result, only the history's first line, and neither payload
-- nor metadata if the body is large.
local function abbreviate_job(stored_job)
  local id, body, encoded_state, success, token, claim = unpack(stored_job)
  local job = decode_state(id, encoded_state)
  job.history = string.match(job.history, '^[^\n]*')
  if #job.history > MAX_SUMMARY_BYTES then job.history = string.match(job.history, '^[^\t]*') end
  if #body > LARGE_BODY_BYTES then body = strip_payload_and_metadata(body) end
  return {id, body, encode_state(job), success and strip_result(success), token, claim}
end

-- args: the JSON of a query, which RedisInspector.scan_range builds. Examines up to `range_size` jobs of one index.
-- Returns the cost in jobs, the position of the last examined job (nil at the end of the index), and then the position
-- and the abbreviated data of each job that passes the prefilters.
register_operation('scan_range', READS, function(args)
  local query = cjson.decode(args[2])
  local reply, examined_count, byte_count = {0, false}, 0, 0
  for _, position in ipairs(list_positions(query)) do
    local id = position[3]
    local may_match, read_bytes = apply_prefilters(id, query)
    byte_count = byte_count + read_bytes
    local stored_job = may_match and read_stored_job(id)
    if stored_job then
      local body, encoded_state, success = unpack(stored_job, 2, 4)
      byte_count = byte_count + #body + #encoded_state + #(success or '')
      reply[#reply + 1] = {position, abbreviate_job(stored_job)}
    end
    examined_count = examined_count + 1
    if byte_count > MAX_SCANNED_BYTES or examined_count == query.range_size then
      reply[2] = position
      break
    end
  end
  -- Large jobs count by their size.
  reply[1] = math.max(examined_count, math.floor(byte_count / LARGE_BODY_BYTES))
  return reply
end)

-- args: the JSON of a position, and a limit. Returns the positions of the batches that follow it, the latest first.
register_operation('list_batches', READS, function(args)
  return append_positions({}, keys.batch_ids, true, cjson.decode(args[2]), tonumber(args[3]))
end)

-- args: a limit for each queue, then queues. Returns a flat list of groups with their numbers of running jobs, and a
-- list of the groups of some partitions in those queues.
register_operation('list_active_groups', READS, function(args)
  local ready_groups = {}
  for index = 3, #args do
    if #ready_groups >= BATCH_SIZE then break end
    for _, partition in ipairs(call('ZRANGE', keys.all_partitions .. args[index], 0, args[2])) do
      ready_groups[#ready_groups + 1] = select(3, parse_partition(partition))
    end
  end
  return {call('HRANDFIELD', keys.group_running_counts, BATCH_SIZE, 'WITHVALUES'), ready_groups}
end)

-- args: groups. Returns the numbers of ready and of running jobs of each.
register_operation('count_jobs_by_group', READS, function(args)
  local reply = {}
  for index = 2, #args do
    local group, ready_count = args[index], 0
    for _, partition in ipairs(call('SMEMBERS', keys.group_partitions .. group)) do
      ready_count = ready_count + call('ZCARD', keys.ready_jobs .. partition)
    end
    reply[index - 1] = {ready_count, tonumber(call('HGET', keys.group_running_counts, group) or 0)}
  end
  return reply
end)

-- args: the names of holds and token buckets. Returns the time of each, or nil.
register_operation('get_limiter_times', READS, function(args)
  return call('ZMSCORE', keys.limiter_times, unpack(args, 2))
end)

-- args: a job id and a limit. Returns the ids of the parents that the job still waits for.
register_operation('list_unmet_dependencies', READS, function(args)
  local id, limit, reply = args[2], tonumber(args[3]), {}
  for _, parent_id in ipairs(list_parent_ids(id)) do
    if #reply == limit then break end
    if call('SISMEMBER', keys.dependents .. parent_id, id) == 1 then reply[#reply + 1] = parent_id end
  end
  return reply
end)
