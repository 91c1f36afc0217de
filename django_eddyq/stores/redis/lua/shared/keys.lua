-- Every Redis key of a namespace: its name in this code, its stored name, its type and its content.
--
-- The stored names must never change, because workers of earlier releases share the data during a rolling deploy.
-- A stored name that ends with a colon is completed by the <suffix> in its comment. Times are microseconds since 1970.
-- A partition is the ready jobs of one queue, priority and group (see partitions.lua).

local KEY_NAMES = {
  -- Jobs. job_format_v1.lua describes the values of the first three.
  job_bodies = 'bodies',                  -- hash: job id -> task, payload, options, tags and metadata
  job_states = 'states',                  -- hash: job id -> all other fields
  job_successes = 'done',                 -- hash: job id -> times, worker and result; overrides the state "ready"
  job_ids = 'ids',                        -- zset: every job id with score 0, so in order of creation
  queues = 'queues',                      -- set: the queues that have had jobs
  queue_counts = 'counts',                -- hash: "<ready, running or retrying>:<queue>" -> number of jobs

  -- The index of each state but running.
  waiting_jobs = 'waiting:',              -- <queue> zset: job id by due time
  scheduled_jobs = 'scheduled:',          -- <queue> zset: job id by due time
  ready_jobs = 'ready:',                  -- <partition> zset: job id by due time
  finished_jobs = 'ended:',               -- <state>:<queue> zset: job id by finish time
  expiring_jobs = 'kept:',                -- <state>:<queue> zset: id of a job with a `keep` option, by deletion time

  -- Partitions that have jobs. Each is either active or blocked.
  active_partitions = 'lanes:',           -- <queue> zset: partition by priority, then in round-robin order
  blocked_partitions = 'parked:',         -- <queue> zset: partition by the time at which to evaluate its limit again
  all_partitions = 'lane_names:',         -- <queue> zset: partition with score 0, so in a stable order for listings
  group_partitions = 'lanes_of:',         -- <group> set: the group's partitions in all queues
  round_robin_counter = 'turn',           -- string: the counter in the scores of active_partitions

  -- Claims.
  running_jobs = 'running',               -- hash: job id -> claim token and hint (fencing.lua); overrides "ready"
  claims = 'claims',                      -- hash: claim token -> JSON of `queue`, `worker` and the time `at`
  claim_job_ids = 'claimed',              -- hash: claim token -> its job ids, separated by spaces
  claim_running_counts = 'unsettled',     -- hash: claim token -> number of its jobs that are still running

  -- Limits.
  limiter_times = 'gates',                -- zset: "<group>" by end of hold; "<limiter>\t<interval>" by refill time
  group_running_counts = 'group_running', -- hash: group -> number of running jobs
  groups_awaiting_job = 'stalled',        -- set: groups with a partition that is blocked by another job of the group
  ordered_group_heads = 'begun',          -- hash: ordered group -> id of the unfinished job that it has started

  -- Unique keys and idempotent enqueues.
  unique_key_owners = 'holders',          -- hash: hashed unique key -> job id
  debounce_predecessors = 'started',      -- hash: hashed unique key -> id of the debounced job that has started
  latest_debounced_call = 'latest:',      -- <hashed unique key> string, expires: "<call id> <id of its job>"
  id_aliases = 'aliases',                 -- hash: id of a pushed duplicate -> id of the job that owned its unique key
  duplicate_ids = 'losers:',              -- <job id> set: the inverse of id_aliases
  enqueue_reply = 'sent:',                -- <first job id> string, expires: the reply to a direct enqueue
  relayed_ids = 'relayed',                -- zset: id that the outbox has pushed, by the time of the push

  -- Batches.
  batch = 'batch:',                       -- <batch id> hash: see batch_completion.lua
  batch_members = 'members:',             -- <batch id> zset: job id with score 0
  batch_ids = 'batches',                  -- zset: batch id by creation time or, once it has ended, by finish time
  pending_callbacks = 'owed',             -- hash: id of an ended batch -> id of its callback in another store

  -- Dependencies. A parent is a job or a batch.
  dependents = 'children:',               -- <parent id> set: ids of the jobs that wait for the parent
  awaited_parents = 'watched',            -- set: ids of the parents whose end has dependents to resolve
  ended_parents = 'resolving',            -- hash: parent id -> "" if it succeeded, else why to cancel its dependents
  unmet_parent_counts = 'unmet',          -- hash: job id -> number of parents that it still waits for
  job_parents = 'parents',                -- hash: id of an unfinished job -> its parents' ids, separated by spaces
  parent_reference_counts = 'pins',       -- hash: parent id -> number of unfinished dependents, which prevent pruning

  -- Streams.
  stream_header = 'log:',                 -- <job id> hash, expires: `run` (the claim token), `length` and `progress`
  stream_segments = 'items:',             -- <job id> stream, expires: "<end offset>-0" -> items, one per line

  -- Workers and monitoring.
  leases = 'leases',                      -- zset: worker id by the time of its last heartbeat
  workers = 'workers',                    -- hash: worker id -> JSON of its WorkerInfo
  leader = 'leader',                      -- hash: the maintenance leader `holder`, and `until` when
  attempt_counts = 'activity:',           -- <period>:<start> hash, may expire: "<counter>\t<queue>" -> value
  namespace_owner = 'owner',              -- hash: `fingerprint`, `address`, `renewed_at` and each `address:<address>`

  -- Recovery from a data loss (see operations/recovery.lua).
  checkpoint = 'checkpoint',              -- string: a counter whose highest value the database records
  synchronized_entries = 'retained',      -- set: ids of the retained outbox entries whose status the database has
  changed_entries = 'changed',            -- set: ids of the other retained outbox entries
  recovery_flag = 'recovering',           -- string, expires: exists while claims are suspended after a data loss
  recovery_cursor = 'recovery_cursor',    -- string: "<checkpoint> <stage> <last id>" of the latest recovery
  relay_lock = 'relay_lock',              -- string: "<acquisition time> <relay id>"
  unclaimed_runs = 'unclaimed_runs',      -- hash, expires: job id -> JSON of a run whose claim Redis has lost
}

-- Topic.WORKERS and StoreEvent.JOB_SCHEDULED in stores/notifications.py.
local WORKERS_CHANNEL, JOB_SCHEDULED_EVENT = 'news', ','

local keys_by_prefix = {}

-- Returns KEY_NAMES with `prefix` before each stored name. It is cached, so naming a key costs one table lookup.
local function get_keys(prefix)
  local prefixed = keys_by_prefix[prefix]
  if not prefixed then
    prefixed = {}
    for name, stored_name in pairs(KEY_NAMES) do prefixed[name] = prefix .. stored_name end
    keys_by_prefix[prefix] = prefixed
  end
  return prefixed
end
