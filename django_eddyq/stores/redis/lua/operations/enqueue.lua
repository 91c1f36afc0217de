-- Inserts jobs, for RedisJobs.enqueue and RedisJobs.push. A `template` is a job without an id: the state that
-- consecutive jobs of one call share.

local REPLY_TTL_SECONDS = '120' -- How long a direct call may be sent again.
local LATEST_CALL_TTL_SECONDS = 86400 -- Counted from the due time of the debounced job.
local AFTER_BATCH_END = 'held' -- As in domain/batches.py.

local cached_json, cached_attributes -- The next call most likely has the same attributes.

-- `attributes_json` is from enqueue_arguments.py, which omits the attributes that have their default.
local function build_template(attributes_json)
  if attributes_json ~= cached_json then
    cached_json, cached_attributes = attributes_json, cjson.decode(attributes_json)
  end
  local attributes = cached_attributes
  local run_at = math.max(attributes.not_before or 0, now + (attributes.delay or 0))
  local state = 'ready'
  if attributes.cancelled then
    state = 'cancelled'
  elseif attributes.after then
    state = 'waiting'
  elseif attributes.debounce or run_at > now then
    state = 'scheduled'
  end
  return {
    state = state, queue = attributes.queue, priority = attributes.priority or 0, group = attributes.group or '',
    enqueued_at = now, run_at = run_at, finished_at = attributes.cancelled and now,
    keep = attributes.keep, debounce = attributes.debounce, batch = attributes.batch or '',
    after = attributes.after, has_parents = attributes.after and attributes.after ~= AFTER_BATCH_END,
    losses = 0, attempts = 0, history = '', worker = '', cancel_requested = false, key = '', large_body_size = 0,
  }
end

local function get_large_body_size(body) return #body > LARGE_BODY_BYTES and #body or 0 end

-- `items` has an id and a body for each job, from index `first` to `last`. So as to build no table for each command,
-- the bodies are then overwritten with the states, and the element before each id with its score.
local function insert_jobs(template, items, first, last, unique_keys_by_id)
  if last < first then return end
  call('HSET', keys.job_bodies, unpack(items, first, last))
  template.key, template.large_body_size = '', 0
  local common_state = encode_state(template)
  for index = first + 1, last, 2 do
    if unique_keys_by_id or #items[index] > LARGE_BODY_BYTES then
      template.key = unique_keys_by_id and unique_keys_by_id[items[index - 1]] or ''
      template.large_body_size = get_large_body_size(items[index])
      items[index] = encode_state(template)
    else
      items[index] = common_state
    end
  end
  call('HSET', keys.job_states, unpack(items, first, last))
  add_with_score(keys.job_ids, '0', items, first, last)
  add_to_index(template, items, first, last)
  if template.batch ~= '' then
    local job_count = (last - first + 1) / 2
    add_with_score(keys.batch_members .. template.batch, '0', items, first, last)
    add_batch_delta(template.batch, 'total', job_count)
    if template.finished_at then add_batch_delta(template.batch, 'cancelled', job_count) end
  end
  if template.state == 'waiting' and template.has_parents then
    for index = first, last, 2 do link_parents(items[index], template.after) end
  end
end

-- Gives the debounced job `owner`, which has not started, the body and the due time of a later call.
local function replace_debounced_call(owner, template, body)
  call('HSET', keys.job_bodies, owner.id, body)
  owner.large_body_size = get_large_body_size(body)
  if template.run_at <= now then return save_job(owner) end
  remove_from_index(owner)
  owner.run_at = template.run_at
  enter_state(owner, 'scheduled')
end

-- Returns the id of a debounced call that is newer than `id`, and the id of the job that has its body, or nil.
-- Ids sort by their hosts' clocks, which may be wrong, so only a call that is known to be late can be outdated.
local function find_newer_call(id, unique_key, source)
  if source ~= 'late' then return end
  local call_id, job_id = unpack(split_words(call('GET', keys.latest_debounced_call .. unique_key) or ''))
  if call_id and call_id > id then return call_id, job_id end
end

local function record_latest_call(template, unique_key, call_id, job_id)
  local ttl_seconds = LATEST_CALL_TTL_SECONDS + math.ceil((template.run_at - now) / MICROS_PER_SECOND)
  call('SET', keys.latest_debounced_call .. unique_key, call_id .. ' ' .. job_id, 'EX', format_int(ttl_seconds))
end

-- Merges the call `id` into the job that owns `unique_key`, and returns that job's id.
local function merge_duplicate(template, id, body, unique_key, source)
  local owner_id = call('HGET', keys.unique_key_owners, unique_key)
  local owner = template.debounce and load_job(owner_id)
  if owner and owner.debounce and not find_newer_call(id, unique_key, source) then
    replace_debounced_call(owner, template, body)
    record_latest_call(template, unique_key, id, owner_id)
  end
  if source ~= 'direct' then
    call('HSET', keys.id_aliases, id, owner_id)
    call('SADD', keys.duplicate_ids .. owner_id, id)
  end
  return owner_id
end

-- Records the new debounced job `id` as the latest for `unique_key`, and returns the body to store for it. An outdated
-- call may have committed after the newer call's run began, so its job repeats that run.
local function record_debounced_job(template, id, body, unique_key, source)
  local newer_call_id, newer_job_id = find_newer_call(id, unique_key, source)
  local newer_job = newer_call_id and load_job(newer_job_id)
  if newer_job and newer_job.state ~= 'cancelled' then
    record_latest_call(template, unique_key, newer_call_id, id)
    return call('HGET', keys.job_bodies, newer_job_id)
  end
  record_latest_call(template, unique_key, id, id)
  return body
end

-- Inserts the jobs in `args`, from index `first` to `last`, that the outbox has not pushed before and whose unique
-- keys have no owner. Appends each duplicate to `reply`.
local function insert_deduplicated_jobs(template, args, first, last, unique_keys, source, reply)
  local is_cancelled = template.finished_at
  local items, unique_keys_by_id = {}, unique_keys[1] and {}
  for index = first, last, 2 do
    local id, body, unique_key = args[index], args[index + 1], unique_keys[(index - first) / 2 + 1]
    if source ~= 'direct' and call('ZADD', keys.relayed_ids, 'NX', now_text, id) == 0 then
      local pushed_job = is_cancelled and load_job(id)
      if pushed_job then cancel_job(pushed_job) end
    elseif unique_key and not is_cancelled and call('HSETNX', keys.unique_key_owners, unique_key, id) == 0 then
      -- The owner may be among the jobs that are not inserted yet.
      insert_jobs(template, items, 1, #items, unique_keys_by_id)
      items = {}
      reply[#reply + 1] = id .. ' ' .. merge_duplicate(template, id, body, unique_key, source)
    else
      if template.debounce and not is_cancelled then
        body = record_debounced_job(template, id, body, unique_key, source)
      end
      if unique_keys_by_id then unique_keys_by_id[id] = unique_key end
      items[#items + 1] = id
      items[#items + 1] = body
    end
  end
  insert_jobs(template, items, 1, #items, unique_keys_by_id)
end

-- args: the source: "direct", "outbox", or "late" for entries that a relay has found in the outbox. Then for each run
-- of jobs with the same attributes: their JSON, the number of jobs, their unique keys separated by spaces (or ""), and
-- each job's id and body.
-- Returns one string, separated by spaces: the time, then the id of each duplicate and of its unique key's owner.
-- It is idempotent: sending the same ids again creates no second job, even if the first has been deleted. That holds
-- for REPLY_TTL_SECONDS if the source is 'direct', and otherwise while the id is in keys.relayed_ids.
register_operation('enqueue', WRITES_UNLESS_FULL, function(args)
  local source, first_id = args[2], args[6]
  local reply_key = keys.enqueue_reply .. first_id
  local earlier_reply = source == 'direct' and call('SET', reply_key, now_text, 'NX', 'GET', 'EX', REPLY_TTL_SECONDS)
  if earlier_reply then return earlier_reply end
  local reply, index = {now_text}, 3
  while args[index] do
    local template, job_count, unique_keys = build_template(args[index]), args[index + 1], args[index + 2]
    local first = index + 3
    local last = first + 2 * job_count - 1
    if source == 'direct' and unique_keys == '' then
      insert_jobs(template, args, first, last)
    else
      insert_deduplicated_jobs(template, args, first, last, split_words(unique_keys), source, reply)
    end
    index = last + 1
  end
  if not reply[2] then return now_text end
  local reply_text = table.concat(reply, ' ')
  if source == 'direct' then call('SET', reply_key, reply_text, 'KEEPTTL') end
  return reply_text
end)
