-- Lists running jobs and stores the results of their attempts, for claims.py.

-- args: for each success, the job's id, its claim token, its start and finish times, and its encoded result.
-- Moves the jobs whose token still matches from running to succeeded, and returns how many. The writes are collected,
-- so that a plain job costs no command of its own.
register_operation('complete_jobs', WRITES, function(args)
  local ids = {}
  for index = 2, #args, 5 do ids[#ids + 1] = args[index] end
  local running_entries = call('HMGET', keys.running_jobs, unpack(ids))
  local may_have_dependents = call('EXISTS', keys.awaited_parents) == 1
  local claims_by_token, success_fields, ended_counts_by_group = {}, {}, {}
  local states -- Read when the first job needs its state.
  for index, id in ipairs(ids) do
    local offset, running_entry = 5 * index - 3, running_entries[index]
    local token = args[offset + 1]
    if matches_token(running_entry, token) then
      local started_at, finished_at, result = args[offset + 2], args[offset + 3], args[offset + 4]
      local claim = claims_by_token[token]
      if not claim then
        claim = load_claim(token)
        claim.completed_ids, claim.scored_ids = {}, {}
        claims_by_token[token] = claim
      end
      claim.completed_ids[#claim.completed_ids + 1] = id
      local length = #success_fields
      success_fields[length + 1] = id
      -- The success, as job_format_v1.lua describes it.
      success_fields[length + 2] = started_at .. '\t' .. finished_at .. '\t' .. claim.worker .. '\t' .. result
      if may_have_dependents then record_parent_end(id, 'job') end

      local group = running_entry == token and '' or string.match(running_entry, '\t(.*)')
      local job
      if not group then -- The entry has DECODE_HINT.
        states = states or call('HMGET', keys.job_states, unpack(ids))
        job = decode_state(id, states[index])
        job.state, job.finished_at, group = 'succeeded', tonumber(finished_at), job.group
        release_job_resources(job, 'succeeded')
      end
      if job and job.keep then
        add_to_index(job)
      else
        length = #claim.scored_ids
        claim.scored_ids[length + 1], claim.scored_ids[length + 2] = finished_at, id
      end
      if group ~= '' then ended_counts_by_group[group] = (ended_counts_by_group[group] or 0) + 1 end
    end
  end
  mark_entries_changed(ids)
  if #success_fields > 0 then call('HSET', keys.job_successes, unpack(success_fields)) end
  for token, claim in pairs(claims_by_token) do
    if #claim.scored_ids > 0 then
      call('ZADD', get_finished_index('succeeded', claim.queue, false), unpack(claim.scored_ids))
    end
    remove_from_claim(token, claim, claim.completed_ids)
  end
  release_group_capacity(ended_counts_by_group)
  return #success_fields / 2
end)

local function apply_transition(transition)
  local job, claim = load_job(transition.id), load_claim(transition.token)
  remove_from_claim(transition.token, claim, {transition.id})
  job.worker, job.started_at = claim.worker, tonumber(claim.at)
  job.attempts = job.attempts + transition.attempts
  job.losses = job.losses + transition.losses
  job.history = null_to_nil(transition.history) or job.history
  if transition.state == 'scheduled' then job.run_at = now + transition.delay end
  local is_cancelled = job.cancel_requested and transition.state ~= 'failed'
  enter_state(job, is_cancelled and 'cancelled' or transition.state)
  if transition.held_group ~= '' then
    call('ZADD', keys.limiter_times, 'GT', format_int(now + transition.delay), transition.held_group)
  end
  if job.group ~= '' then release_group_capacity{[job.group] = 1} end
end

-- args: a JSON array of transitions. Applies those whose token still matches, and returns how many.
register_operation('apply_transitions', WRITES, function(args)
  local applied_count = 0
  for _, transition in ipairs(cjson.decode(args[2])) do
    if is_claimed_by(transition.id, transition.token) then
      apply_transition(transition)
      applied_count = applied_count + 1
    end
  end
  return applied_count
end)

-- Returns, for every claim: its token, queue and worker, 1 if that worker has a lease, and its number of running jobs.
register_operation('list_claims', READS, function()
  local fields, reply = call('HGETALL', keys.claims), {}
  -- A restored claim may be of a worker that has exited, and must not be rescued before its outcome is applied.
  local is_recovering = call('EXISTS', keys.recovery_flag) == 1
  for index = 1, #fields, 2 do
    local token, claim = fields[index], cjson.decode(fields[index + 1])
    local has_lease = is_recovering or call('ZSCORE', keys.leases, claim.worker)
    local running_count = tonumber(call('HGET', keys.claim_running_counts, token))
    reply[#reply + 1] = {token, claim.queue, claim.worker, has_lease and 1 or 0, running_count}
  end
  return reply
end)

-- args: claim tokens. Returns, for each of their running jobs: its id, its token, and 1 if a cancel is requested.
register_operation('list_running_jobs', READS, function(args)
  local reply = {}
  for token_index = 2, #args do
    local token = args[token_index]
    local ids = split_words(call('HGET', keys.claim_job_ids, token) or '')
    local running_entries = #ids > 0 and call('HMGET', keys.running_jobs, unpack(ids)) or {}
    for index, running_entry in ipairs(running_entries) do
      if matches_token(running_entry, token) then
        reply[#reply + 1] = {ids[index], token, load_job(ids[index]).cancel_requested and 1 or 0}
      end
    end
  end
  return reply
end)
