-- The server's time and memory, and the database that owns the namespace.

local OWNERSHIP_TIMEOUT_MICROS = 5000000

register_operation('get_time', READS, function() return now_text end)

-- args: a database's fingerprint or "", its address, and 1 for a renewal. Returns nothing if it may use the namespace.
-- Otherwise returns the owner's address, the time of its last renewal, and 1 if it has had the caller's address.
register_operation('acquire_namespace', WRITES, function(args)
  local fingerprint, address, is_renewal = args[2], args[3], args[4] == '1'
  if fingerprint == '' then return end
  local address_field = 'address:' .. address
  local owner_fingerprint, owner_address, renewed_at, is_same_address =
    unpack(call('HMGET', keys.namespace_owner, 'fingerprint', 'address', 'renewed_at', address_field))
  if owner_fingerprint ~= fingerprint then
    -- A database that was recreated at the same address takes over, once the previous one is no longer in use.
    local is_in_use = renewed_at and math.abs(now - renewed_at) < OWNERSHIP_TIMEOUT_MICROS
    if owner_fingerprint and (is_in_use or not is_same_address) then
      return {owner_address, renewed_at or '', is_same_address and 1 or 0}
    end
    call('DEL', keys.namespace_owner)
    call('HSET', keys.namespace_owner, 'fingerprint', fingerprint, 'address', address)
  end
  call('HSETNX', keys.namespace_owner, address_field, '1')
  if is_renewal then call('HSET', keys.namespace_owner, 'renewed_at', now_text) end
end)

-- Returns the text of INFO, or "" if the account may not read it. Managed servers deny CONFIG.
register_operation('read_server_info', READS, function()
  local info = redis.pcall('INFO', 'memory', 'persistence')
  return type(info) == 'string' and info or ''
end)

-- Does nothing. Like enqueue, it is refused at maxmemory.
register_operation('check_memory', WRITES_UNLESS_FULL, function() end)
