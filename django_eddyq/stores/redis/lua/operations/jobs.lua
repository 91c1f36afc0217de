-- Reads, cancels, retries and deletes jobs, for jobs.py.

-- args: job ids. Returns read_stored_job of each that exists.
register_operation('get', READS, function(args)
  local reply = {}
  for index = 2, #args do reply[#reply + 1] = read_stored_job(resolve_alias(args[index])) end
  return reply
end)

-- args: job ids. Returns, for each job that exists, the requested id, its own id, its state and its claim token or "".
register_operation('get_statuses', READS, function(args)
  local reply = {}
  for index = 2, #args do
    local job = load_job(resolve_alias(args[index]))
    if job then reply[#reply + 1] = {args[index], job.id, job.state, get_claim_token(job.id)} end
  end
  return reply
end)

-- args: a job id or "", a limit, and a batch id or "". Returns the ids that are older than that id, newest first.
register_operation('list_job_ids', READS, function(args)
  local before_id, limit, batch_id = args[2], args[3], args[4]
  local index_key = batch_id == '' and keys.job_ids or keys.batch_members .. batch_id
  return call('ZREVRANGEBYLEX', index_key, before_id == '' and '+' or '(' .. before_id, '-', 'LIMIT', 0, limit)
end)

-- args: a queue. Returns the number of its ready and scheduled jobs.
register_operation('count_backlog', READS, function(args)
  return get_queue_count('ready', args[2]) + call('ZCARD', keys.scheduled_jobs .. args[2])
end)

-- args: hashed unique keys. Returns the id of each one's owner, or nil.
register_operation('get_unique_key_owners', READS, function(args)
  return call('HMGET', keys.unique_key_owners, unpack(args, 2))
end)

-- args: job ids. Returns how many were unfinished.
register_operation('cancel', WRITES, function(args) return change_jobs(args, 2, cancel_job) end)

-- Returns the parents in the options of the job `id`, as link_parents takes them, or nil.
local function get_stored_parents(id)
  local options = decode_body(call('HGET', keys.job_bodies, id)).options
  local parents = options ~= '' and null_to_nil(cjson.decode(options).after)
  return parents and table.concat(parents, ' ') or nil
end

local function retry_job(job)
  if job.state ~= 'failed' and job.state ~= 'cancelled' and job.state ~= 'scheduled' then return false end
  if job.finished_at and job.key ~= '' and call('HSETNX', keys.unique_key_owners, job.key, job.id) == 0 then
    return false
  end
  -- A job that has started has seen all of its parents succeed.
  local is_unstarted = job.state == 'cancelled' and not job.started_at and job.attempts == 0
  local parents = job.has_parents and is_unstarted and get_stored_parents(job.id)
  remove_from_index(job)
  if job.state ~= 'scheduled' then
    job.forgiven = job.attempts
    add_batch_delta(job.batch, job.state, -1)
    -- Dependents that are not cancelled yet go on waiting, so that new ones are not cancelled with them.
    if call('HDEL', keys.ended_parents, job.id) == 1 and call('EXISTS', keys.dependents .. job.id) == 1 then
      call('SADD', keys.awaited_parents, job.id)
    end
  end
  job.run_at, job.losses, job.cancel_requested = now, 0, false
  if parents then
    enter_state(job, 'waiting')
    link_parents(job.id, parents, true)
  else
    enter_state(job, job.debounce and 'scheduled' or 'ready')
  end
  return true
end

-- args: job ids. Returns how many it has retried.
register_operation('retry', WRITES, function(args) return change_jobs(args, 2, retry_job) end)

-- args: the deletable states separated by spaces, then job ids. Returns how many it has deleted.
register_operation('delete', WRITES, function(args)
  local states = args[2]
  return change_jobs(args, 3, function(job)
    if job.state == 'running' or not string.find(states, job.state, 1, true) then return false end
    remove_from_index(job)
    if is_unfinished(job) then record_job_end(job, 'cancelled', 'no longer exists') end
    -- Retried dependents may be waiting for a job that had failed.
    if job.finished_at then record_parent_end(job.id, 'job', 'no longer exists') end
    unblock_group(job.group)
    delete_job_data{job.id}
    return true
  end)
end)
