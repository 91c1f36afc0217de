-- Registers each operation as a Redis function, and does what every call needs before and after it.
--
-- A call's keys are the namespace's key prefix, which contains its hash tag, and optionally its channel prefix.
-- args[1] is for tests: microseconds to add to the server's time, or "=" and a fixed time. So an operation's own
-- arguments, which its comment lists, start at args[2].

-- The flags of a function. Most writes run on a server at maxmemory, so that workers can drain it.
local READS, WRITES, WRITES_UNLESS_FULL = {'no-writes'}, {'allow-oom'}, {}

local operations = {} -- By name. The script that library.py builds calls them through this table.

local function register_operation(name, flags, handler)
  operations[name] = function(prefixes, args)
    call = redis.call
    local time, offset = call('TIME'), tonumber(args[1])
    now = offset and time[1] * MICROS_PER_SECOND + time[2] + offset or tonumber(string.sub(args[1], 2))
    now_text = string.format('%d', now)
    keys, channel_prefix = get_keys(prefixes[1]), prefixes[2] or prefixes[1]
    notifications, batch_deltas = {}, {}

    local reply = handler(args)

    for batch_id, deltas in pairs(batch_deltas) do update_batch(batch_id, deltas) end
    -- pcall, because an account that may not publish still works: its workers poll.
    for payload in pairs(notifications) do redis.pcall('PUBLISH', channel_prefix .. WORKERS_CHANNEL, payload) end
    return reply
  end
  -- library.py defines LIBRARY, which is nil when the source runs as a script.
  if LIBRARY then
    redis.register_function{function_name = LIBRARY .. '_' .. name, flags = flags, callback = operations[name]}
  end
end
