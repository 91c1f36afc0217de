-- Links jobs to their parents, and releases or cancels them when those end.

local JOB_CANCELLED_PATH = 'django_eddyq.domain.errors.JobCancelled'

-- Moves `job` from waiting to ready, or to scheduled if it is not due. Returns false if it is nil or not waiting.
local function release_waiting_job(job)
  if not job or job.state ~= 'waiting' then return false end
  remove_from_index(job)
  job.run_at = math.max(job.run_at, now)
  enter_state(job, job.run_at > now and 'scheduled' or 'ready')
  return true
end

-- Writes the same history as build_cancellation_history in domain/batches.py.
local function cancel_waiting_job(job, reason)
  if not job or job.state ~= 'waiting' then return end
  local path = JOB_CANCELLED_PATH
  local records = string.format('[[null,"",null,%d,"%s","%s","%s: %s\\n"]]', now, path, reason, path, reason)
  job.history = path .. '\t' .. reason .. '\n' .. records
  cancel_job(job)
end

-- Takes a parent as Parent in domain/batches.py formats it. Returns its id, its kind ("job" or "batch"), its state
-- (false or nil if it does not exist), and whether the enqueuer has seen it succeed.
local function load_parent(text)
  local letter, id = string.sub(text, 1, 1), string.sub(text, 2)
  local has_succeeded = letter ~= string.lower(letter)
  if letter == 'b' or letter == 'B' then return id, 'batch', get_batch_state(id), has_succeeded end
  id = resolve_alias(id)
  local job = load_job(id)
  return id, 'job', job and job.state, has_succeeded
end

-- Makes the waiting job `id` depend on the parents in `after`, and releases or cancels it if they have ended.
-- A job that `is_retried` waits for its failed parents to be retried too.
local function link_parents(id, after, is_retried)
  local unmet_count, parent_ids, cancel_reason = 0, {}, nil
  for index, text in ipairs(split_words(after)) do
    local parent_id, kind, state, has_succeeded = load_parent(text)
    parent_ids[index] = parent_id
    call('HINCRBY', keys.parent_reference_counts, parent_id, 1)
    if not state and not has_succeeded then
      cancel_reason = 'It waited for ' .. kind .. ' ' .. parent_id .. ', which no longer exists.'
    elseif (state == 'failed' or state == 'cancelled') and not is_retried then
      cancel_reason = 'It waited for ' .. kind .. ' ' .. parent_id .. ', which did not succeed.'
    elseif state and state ~= 'succeeded' then
      unmet_count = unmet_count + call('SADD', keys.dependents .. parent_id, id)
      call('SADD', keys.awaited_parents, parent_id)
    end
  end
  call('HSET', keys.job_parents, id, table.concat(parent_ids, ' '))
  if cancel_reason then return cancel_waiting_job(load_job(id), cancel_reason) end
  if unmet_count == 0 then return release_waiting_job(load_job(id)) end
  call('HSET', keys.unmet_parent_counts, id, unmet_count)
end

-- Releases or cancels the dependents of ended parents. Returns how many dependents and parents it has processed, which
-- is at most `limit`.
local function resolve_dependents(limit)
  local processed_count = 0
  while processed_count < limit do
    local parent_id, cancel_reason = unpack(call('HRANDFIELD', keys.ended_parents, 1, 'WITHVALUES'))
    if not parent_id then break end
    local dependent_id = call('SPOP', keys.dependents .. parent_id)
    if not dependent_id then
      call('HDEL', keys.ended_parents, parent_id)
    elseif cancel_reason ~= '' then
      cancel_waiting_job(load_job(dependent_id), cancel_reason)
    elseif call('HINCRBY', keys.unmet_parent_counts, dependent_id, -1) <= 0 then
      call('HDEL', keys.unmet_parent_counts, dependent_id)
      release_waiting_job(load_job(dependent_id))
    end
    processed_count = processed_count + 1
  end
  return processed_count
end
