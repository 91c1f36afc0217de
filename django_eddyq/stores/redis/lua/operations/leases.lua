-- The leases of workers and of the maintenance leader, for leases.py.

-- args: each worker's id and JSON. Returns the time, then the ids of the workers that had no lease.
register_operation('renew_leases', WRITES, function(args)
  -- A lease that a data loss has removed did not expire, so its worker's jobs have not been given to another.
  local reply, is_recovering = {now_text}, are_claims_suspended()
  for index = 2, #args, 2 do
    local worker_id = args[index]
    local is_new = call('ZADD', keys.leases, now, worker_id) == 1
    if is_new and not is_recovering then reply[#reply + 1] = worker_id end
    call('HSET', keys.workers, worker_id, args[index + 1])
  end
  return reply
end)

-- Returns the time, then each worker's JSON with the time of its last heartbeat.
register_operation('list_workers', READS, function()
  local reply, scored = {now_text}, call('ZRANGE', keys.leases, 0, -1, 'WITHSCORES')
  for index = 1, #scored, 2 do
    reply[#reply + 1] = {call('HGET', keys.workers, scored[index]), format_int(scored[index + 1])}
  end
  return reply
end)

local function delete_lease(worker_id)
  call('ZREM', keys.leases, worker_id)
  call('HDEL', keys.workers, worker_id)
end

-- args: a worker id.
register_operation('delete_lease', WRITES, function(args) delete_lease(args[2]) end)

-- args: a time, and an age in microseconds. Deletes the leases that were renewed before that time and have that age.
register_operation('delete_expired_leases', WRITES, function(args)
  local renewed_before, min_age = args[2], args[3]
  local max_score = format_int(math.min(renewed_before - 1, now - min_age))
  for _, worker_id in ipairs(call('ZRANGEBYSCORE', keys.leases, '-inf', max_score)) do delete_lease(worker_id) end
end)

-- args: a holder, and a duration in microseconds. Returns 1 if that holder now has the leader's lease.
register_operation('acquire_leadership', WRITES, function(args)
  local holder, duration = args[2], args[3]
  local current_holder, expires_at = unpack(call('HMGET', keys.leader, 'holder', 'until'))
  if current_holder and current_holder ~= holder and tonumber(expires_at) > now then return 0 end
  call('HSET', keys.leader, 'holder', holder, 'until', format_int(now + duration))
  return 1
end)
