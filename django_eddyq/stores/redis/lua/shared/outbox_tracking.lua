-- What ordinary operations do for the recovery from a data loss. See operations/recovery.lua.

local VERIFICATION_TIMEOUT_MICROS = 5000000
local SUSPENDED_ERROR = 'SUSPENDED Claims are suspended until the data has been verified.' -- Raised as ClaimsSuspended.

-- By channel_prefix. Library variables are neither persisted nor replicated, so a restart or a failover empties both.
local server_tokens, first_claim_times = {}, {}

-- Makes the relays copy the status of `id` to its retained outbox entry, if it has one.
local function mark_entry_changed(id) call('SMOVE', keys.synchronized_entries, keys.changed_entries, id) end

local function mark_entries_changed(ids)
  if not ids[1] or call('EXISTS', keys.synchronized_entries) == 0 then return end
  for index, is_synchronized in ipairs(call('SMISMEMBER', keys.synchronized_entries, unpack(ids))) do
    if is_synchronized == 1 then mark_entry_changed(ids[index]) end
  end
end

-- After a restart or a failover, jobs that are cancelled or running may look ready. So claims wait for a relay to
-- compare the checkpoint, though only for VERIFICATION_TIMEOUT_MICROS, since the database may be down.
local function are_claims_suspended()
  if call('EXISTS', keys.recovery_flag) == 1 then return true end
  -- A script keeps no variables between calls.
  if server_tokens[channel_prefix] or SCRIPT_OPERATION or call('EXISTS', keys.checkpoint) == 0 then return false end
  first_claim_times[channel_prefix] = first_claim_times[channel_prefix] or now
  return math.abs(now - first_claim_times[channel_prefix]) < VERIFICATION_TIMEOUT_MICROS
end
