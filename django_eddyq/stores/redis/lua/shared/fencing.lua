-- The claim token is a fencing token: a result or a stream write must name the token that keys.running_jobs has.
--
-- A job's entry in keys.running_jobs is the token, followed by a hint that spares complete_jobs a read of the state:
-- nothing for a job without a group, a tab and the group for one with a group, or DECODE_HINT if the state is needed.
-- Tokens stay strings, since Lua's numbers would round them.

local DECODE_HINT = '*'

-- `running_entry` is the job's entry in keys.running_jobs, or false if it has none.
local function matches_token(running_entry, token)
  return running_entry == token or running_entry and string.match(running_entry, '^%d+') == token
end

local function is_claimed_by(id, token) return matches_token(call('HGET', keys.running_jobs, id), token) end

-- Returns the claim token of the job `id`, or "" if it is not running.
local function get_claim_token(id) return string.match(call('HGET', keys.running_jobs, id) or '', '%d*') end

local function encode_claim(queue, worker) return cjson.encode{queue = queue, worker = worker, at = format_int(now)} end

-- Returns the table that encode_claim wrote, or false.
local function load_claim(token)
  local encoded_claim = call('HGET', keys.claims, token)
  return encoded_claim and cjson.decode(encoded_claim)
end

-- Removes the running jobs `ids` from `claim`, and deletes the claim with its last job.
local function remove_from_claim(token, claim, ids)
  call('HDEL', keys.running_jobs, unpack(ids))
  add_to_queue_count('running', claim.queue, -#ids)
  if call('HINCRBY', keys.claim_running_counts, token, -#ids) <= 0 then
    for _, hash in ipairs{keys.claims, keys.claim_job_ids, keys.claim_running_counts} do call('HDEL', hash, token) end
  end
end

-- Returns the arguments of decode_job in job_format_v1.py, or nil if the job does not exist.
local function read_stored_job(id)
  local body, encoded_state = call('HGET', keys.job_bodies, id), call('HGET', keys.job_states, id)
  if not (body and encoded_state) then return nil end
  local token = get_claim_token(id)
  return {id, body, encoded_state, call('HGET', keys.job_successes, id), token, call('HGET', keys.claims, token)}
end
