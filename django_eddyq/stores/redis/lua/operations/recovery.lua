-- Detects a data loss, and tracks the retained outbox entries from which it is repaired, for recovery.py.
--
-- Redis loses a suffix of its writes, so if it still has an increment of keys.checkpoint, it has every job that existed
-- before that increment. A `sequence` is a value of that counter.

local RELAY_LOCK_TIMEOUT_MICROS = 2000000
local RECOVERY_TIMEOUT_SECONDS = 30 -- Claims resume by themselves if no relay continues the recovery.
local ENTRY_COST_BYTES = 256 -- The cost of reading one job, counted against MAX_REPLY_BYTES.
local MAX_REPLY_BYTES = 1048576

local function suspend_claims() call('SET', keys.recovery_flag, '1', 'EX', RECOVERY_TIMEOUT_SECONDS) end

local function is_checkpoint_below(sequence) return tonumber(call('GET', keys.checkpoint) or 0) < tonumber(sequence) end

-- Returns a value that changes when the server restarts or fails over. The first call ends the wait for a verification
-- in are_claims_suspended.
local function get_or_create_server_token()
  server_tokens[channel_prefix] = server_tokens[channel_prefix] or now_text
  return SCRIPT_OPERATION and 'script' or server_tokens[channel_prefix]
end

-- args: the database's sequence. Returns Redis's, 1 if that is lower, the server token, and some changed entries' ids.
register_operation('verify_checkpoint', WRITES, function(args)
  local has_lost_data = is_checkpoint_below(args[2])
  if has_lost_data then suspend_claims() end
  local sequence = call('GET', keys.checkpoint) or '0'
  local changed_ids = call('SRANDMEMBER', keys.changed_entries, BATCH_SIZE)
  return {sequence, has_lost_data and 1 or 0, get_or_create_server_token(), changed_ids}
end)

-- args: the database's sequence. Returns 1 if Redis's is lower.
register_operation('has_lost_data', READS, function(args) return is_checkpoint_below(args[2]) and 1 or 0 end)

-- Makes the next verification fail, unless a recovery is in progress.
register_operation('report_data_loss', WRITES, function()
  if call('EXISTS', keys.recovery_flag) == 0 then call('SET', keys.checkpoint, '-1') end
  suspend_claims()
end)

-- args: the database's sequence. Returns a higher one, which Redis now has.
register_operation('begin_recovery', WRITES, function(args)
  suspend_claims()
  if is_checkpoint_below(args[2]) then call('SET', keys.checkpoint, args[2]) end
  local sequence = call('INCR', keys.checkpoint)
  call('SET', keys.recovery_cursor, format_int(sequence) .. ' 0 ')
  return sequence
end)

register_operation('extend_claim_suspension', WRITES, function() suspend_claims() end)

register_operation('end_recovery', WRITES, function()
  call('DEL', keys.recovery_flag)
  notifications[JOB_SCHEDULED_EVENT] = true
end)

-- Returns the cursor and the server token.
register_operation('get_recovery_cursor', WRITES, function()
  call('SETNX', keys.recovery_cursor, '0 0 ')
  return {call('GET', keys.recovery_cursor), get_or_create_server_token()}
end)

-- args: the reply of get_recovery_cursor, then the new cursor (compare-and-set). It changes nothing after a restart or
-- a failover, which may have lost the writes that the new cursor stands for.
register_operation('advance_recovery_cursor', WRITES, function(args)
  local expected_cursor, expected_server_token, new_cursor = args[2], args[3], args[4]
  if call('GET', keys.recovery_cursor) == expected_cursor and get_or_create_server_token() == expected_server_token then
    call('SET', keys.recovery_cursor, new_cursor)
  end
end)

-- Returns the time at which the lock was acquired and its relay's id, or nil.
local function read_relay_lock() return string.match(call('GET', keys.relay_lock) or '', '^(%d+) (.*)$') end

-- args: a relay's id. Returns 1 if it has the lock. The key has no expiry, which a backward clock step would extend.
register_operation('acquire_relay_lock', WRITES, function(args)
  local acquired_at, owner = read_relay_lock()
  if owner and owner ~= args[2] and math.abs(now - acquired_at) < RELAY_LOCK_TIMEOUT_MICROS then return 0 end
  call('SET', keys.relay_lock, now_text .. ' ' .. args[2])
  return 1
end)

-- args: a relay's id.
register_operation('release_relay_lock', WRITES, function(args)
  local _, owner = read_relay_lock()
  if owner == args[2] then call('DEL', keys.relay_lock) end
end)

local function was_pushed(id)
  return call('ZSCORE', keys.relayed_ids, id)
    or call('SISMEMBER', keys.synchronized_entries, id) == 1
    or call('SISMEMBER', keys.changed_entries, id) == 1
end

local function is_committed_batch(id) return call('HEXISTS', keys.batch .. id, 'callback') == 1 end

local function is_missing(id)
  return not (was_pushed(id) or call('HEXISTS', keys.job_states, id) == 1 or is_committed_batch(id))
end

-- args: ids of jobs and batches. Returns those that the store has never had, or has lost.
register_operation('find_missing_ids', READS, function(args)
  local missing_ids = {}
  for index = 2, #args do
    if is_missing(args[index]) then missing_ids[#missing_ids + 1] = args[index] end
  end
  return missing_ids
end)

-- Returns the ids and aliases of the job's succeeded parents, separated by spaces, and how many parents it has read.
local function find_succeeded_parents(id)
  local parent_ids, succeeded_ids = list_parent_ids(id), {}
  for _, parent_id in ipairs(parent_ids) do
    if call('HEXISTS', keys.job_successes, parent_id) == 1 or get_batch_state(parent_id) == 'succeeded' then
      succeeded_ids[#succeeded_ids + 1] = parent_id
      for _, duplicate_id in ipairs(call('SMEMBERS', keys.duplicate_ids .. parent_id)) do
        succeeded_ids[#succeeded_ids + 1] = duplicate_id
      end
    end
  end
  return table.concat(succeeded_ids, ' '), #parent_ids
end

-- Returns the fields of an EntryState (domain/outbox.py), and how many other jobs it has read.
local function get_entry_state(id)
  local job, has_dependents = load_job(resolve_alias(id)), call('HEXISTS', keys.parent_reference_counts, id)
  if not job then
    if not is_committed_batch(id) then return was_pushed(id) and 'deleted' or 'missing', '', 0 end
    local is_active = get_batch_state(id) == 'open' or call('HEXISTS', keys.pending_callbacks, id) == 1
    return is_active and 'active' or 'finished', '', has_dependents
  elseif job.state == 'succeeded' or job.state == 'failed' then
    local is_outcome_needed = job.id == id and (job.batch ~= '' or has_dependents == 1)
    if not is_outcome_needed then return 'finished', '', 0 end
    local outcome = call('HGET', keys.job_states, id) .. '\n' .. (call('HGET', keys.job_successes, id) or '')
    return 'finished', outcome, has_dependents
  elseif job.state == 'cancelled' or job.cancel_requested then
    return 'cancelled', '', has_dependents
  elseif job.state == 'waiting' then
    local succeeded_ids, parent_count = find_succeeded_parents(job.id)
    return 'waiting', succeeded_ids, 0, parent_count
  end
  return 'active', '', 0
end

-- args: the database's sequence, then ids. Returns nothing after a data loss. Otherwise returns the incremented
-- sequence, then the state of as many entries as fit in a reply. Those entries count as synchronized until they change.
register_operation('read_entries', WRITES, function(args)
  if is_checkpoint_below(args[2]) then return {} end
  get_or_create_server_token()
  local reply, byte_count = {call('INCR', keys.checkpoint)}, 0
  for index = 3, #args do
    local status, detail, has_dependents, parent_count = get_entry_state(args[index])
    if status ~= 'missing' then
      call('SADD', keys.synchronized_entries, args[index])
      call('SREM', keys.changed_entries, args[index])
    end
    reply[index - 1] = {status, detail, has_dependents}
    byte_count = byte_count + #detail + ENTRY_COST_BYTES * (1 + (parent_count or 0))
    if byte_count > MAX_REPLY_BYTES then break end
  end
  return reply
end)

-- args: ids whose state the database could not record.
register_operation('mark_entries_changed', WRITES, function(args) mark_entries_changed({unpack(args, 2)}) end)

-- args: ids of entries that have been pushed again, and so count as neither synchronized nor changed.
register_operation('track_entries', WRITES, function(args)
  for index = 2, #args do
    if not is_missing(args[index]) then call('SADD', keys.changed_entries, args[index]) end
  end
end)

-- args: ids that the database no longer has entries for.
register_operation('untrack_entries', WRITES, function(args)
  for index = 2, #args do
    local id = args[index]
    local was_tracked = call('SREM', keys.synchronized_entries, id) + call('SREM', keys.changed_entries, id) > 0
    -- Another process may have read the entry just before its deletion, and must not find it missing.
    if was_tracked then call('ZADD', keys.relayed_ids, now_text, id) end
  end
end)

-- args: ids of entries that are not to be pushed again. If the store does not have them, they count as deleted.
register_operation('mark_entries_pushed', WRITES, function(args)
  call('SADD', keys.changed_entries, unpack(args, 2))
end)
