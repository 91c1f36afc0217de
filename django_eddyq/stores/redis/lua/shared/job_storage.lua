-- Loads and saves jobs. A `job` is the table that decode_state returns.

-- Returns the job with its effective state, or nil. `finished_at` stays nil for a job that has succeeded.
local function load_job(id)
  local encoded_state = call('HGET', keys.job_states, id)
  if not encoded_state then return nil end
  local job = decode_state(id, encoded_state)
  if job.state == 'ready' then
    if call('HEXISTS', keys.running_jobs, id) == 1 then job.state = 'running' end
    if call('HEXISTS', keys.job_successes, id) == 1 then job.state = 'succeeded' end
  end
  return job
end

local function save_job(job) call('HSET', keys.job_states, job.id, encode_state(job)) end

local function is_unfinished(job) return job and not job.finished_at and job.state ~= 'succeeded' end

-- Returns the id of the job that a pushed duplicate was merged into, or else `id`.
local function resolve_alias(id) return call('HGET', keys.id_aliases, id) or id end

-- Calls change_job(job) for each existing job whose id is in `args` from index `first`. Returns how many gave true.
local function change_jobs(args, first, change_job)
  local changed_count = 0
  for index = first, #args do
    local job = load_job(resolve_alias(args[index]))
    if job and change_job(job) then changed_count = changed_count + 1 end
  end
  return changed_count
end
