-- Restores outcomes and claims after a data loss, for recovery.py. A run is the JSON that unclaimed_runs.py writes.

local UNCLAIMED_RUN_TTL_SECONDS = 3600

-- Removes an unfinished job from its claim or its index.
local function detach_job(job)
  if job.state ~= 'running' then return remove_from_index(job) end
  local token = get_claim_token(job.id)
  remove_from_claim(token, load_claim(token), {job.id})
  if job.group ~= '' then release_group_capacity{[job.group] = 1} end
end

-- args: a job id, and the outcome that read_entries has returned for it. Finishes the job so, if it is unfinished.
register_operation('restore_outcome', WRITES, function(args)
  local id = args[2]
  local job = load_job(id)
  if not is_unfinished(job) then return end
  local encoded_state, success = string.match(args[3], '^([^\n]*)\n(.*)$')
  detach_job(job)
  call('HSET', keys.job_states, id, encoded_state)
  if success ~= '' then call('HSET', keys.job_successes, id, success) end
  job = load_job(id)
  job.finished_at = job.finished_at or get_success_finish_time(success)
  add_to_index(job)
  record_job_end(job, job.state, job.state == 'failed' and 'did not succeed' or nil)
  unblock_group(job.group)
end)

-- `command` is HSET or HSETNX.
local function save_unclaimed_run(command, id, run_json)
  call(command, keys.unclaimed_runs, id, run_json)
  call('EXPIRE', keys.unclaimed_runs, UNCLAIMED_RUN_TTL_SECONDS)
end

-- args: for each run that is in progress, the job's id and the run.
register_operation('report_running_jobs', WRITES, function(args)
  for index = 2, #args, 2 do save_unclaimed_run('HSETNX', args[index], args[index + 1]) end
end)

-- args: for each outcome that the fence may have refused, the job's id, the claim token and the run. Saves those that
-- a data loss explains. Returns the ids whose claim has been restored since, so that they can be sent again.
register_operation('report_refused_outcomes', WRITES, function(args)
  local is_suspended, restored_ids = are_claims_suspended(), {}
  for index = 2, #args, 3 do
    local id, token, run_json = args[index], args[index + 1], args[index + 2]
    local job = load_job(id)
    if is_claimed_by(id, token) then
      restored_ids[#restored_ids + 1] = id
    elseif not job or is_suspended and is_unfinished(job) then
      save_unclaimed_run('HSET', id, run_json)
    end
  end
  return restored_ids
end)

local function restore_claim(job, token, worker)
  detach_job(job)
  job.state = 'ready' -- A running job is stored as ready.
  save_job(job)
  if job.debounce then record_debounced_start(job) end
  if job.group ~= '' then call('HINCRBY', keys.group_running_counts, job.group, 1) end
  call('HSET', keys.running_jobs, job.id, token .. DECODE_HINT)
  call('HSETNX', keys.claims, token, encode_claim(job.queue, worker))
  local claimed_ids = call('HGET', keys.claim_job_ids, token) or ''
  if not string.find(claimed_ids, job.id, 1, true) then
    call('HSET', keys.claim_job_ids, token, claimed_ids .. ' ' .. job.id)
  end
  call('HINCRBY', keys.claim_running_counts, token, 1)
  add_to_queue_count('running', job.queue, 1)
end

-- args: an HSCAN cursor. Restores the claims of some reported runs. Returns the next cursor, then the job id and the
-- run of each outcome that must now be sent again. Such a run stays stored until delete_unclaimed_runs.
register_operation('restore_claims', WRITES, function(args)
  local cursor, fields = unpack(call('HSCAN', keys.unclaimed_runs, args[2], 'COUNT', BATCH_SIZE / 10))
  local reply = {cursor}
  for index = 1, #fields, 2 do
    local id, run_json = fields[index], fields[index + 1]
    local job, run = load_job(id), cjson.decode(run_json)
    -- A debounced job that has been given a later call's arguments must run again.
    local is_outdated = job and job.debounce and call('EXISTS', keys.duplicate_ids .. id) == 1
    local is_restorable = is_unfinished(job) and not is_outdated
    if is_restorable and not is_claimed_by(id, run.token) then restore_claim(job, run.token, run.worker) end
    if is_restorable and (run.success or run.outcome) then
      reply[#reply + 1] = {id, run_json}
    else
      call('HDEL', keys.unclaimed_runs, id)
    end
  end
  return reply
end)

-- args: job ids.
register_operation('delete_unclaimed_runs', WRITES, function(args)
  call('HDEL', keys.unclaimed_runs, unpack(args, 2))
end)
