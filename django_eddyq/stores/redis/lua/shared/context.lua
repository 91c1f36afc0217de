-- The variables of the current operation, which registration.lua resets on each call, and general helpers.

local BATCH_SIZE = 1000 -- As in stores/batching.py.
local MICROS_PER_SECOND = 1000000

local call -- redis.call, which does not exist yet while the library loads.
local keys -- The namespace's keys, by their names in keys.lua.
local channel_prefix -- Identifies the namespace and the database number.
local now, now_text -- The store's time in microseconds since 1970, as a number and formatted.
local notifications -- The set of payloads to publish to the workers when the operation ends.
local batch_deltas -- Batch id -> counter -> the change to apply when the operation ends.

-- Formats an integer exactly, whereas tostring and .. keep 14 digits. The three commonest values skip the formatting.
local function format_int(number)
  return number == 0 and '0' or number == 1 and '1' or number == now and now_text or string.format('%d', number)
end

local function split_words(text)
  local words = {}
  for word in string.gmatch(text, '%S+') do words[#words + 1] = word end
  return words
end

local function null_to_nil(value) return value ~= cjson.null and value or nil end

-- Adds items[first], items[first + 2] and so on to `zset` with one score. `last` is the index after the last of them.
-- To build no new table, it overwrites the element before each member with `score`.
local function add_with_score(zset, score, items, first, last)
  for index = first - 1, last - 1, 2 do items[index] = score end
  call('ZADD', zset, unpack(items, first - 1, last - 1))
end

local function delete_field_if_equal(hash, field, expected)
  if call('HGET', hash, field) == expected then call('HDEL', hash, field) end
end

-- Returns the lowest score in `zset` and its member, or nil if `zset` is empty.
local function get_lowest_score(zset)
  local first = call('ZRANGE', zset, 0, 0, 'WITHSCORES')
  return tonumber(first[2]), first[1]
end
