-- Format 1 of a stored job, with the only writer and reader of its state in Lua. job_format_v1.py is the Python side.
--
-- Earlier releases share these values, so no byte may change. They contain no version number: a state of format 1
-- starts with a digit, and a later format must start with something else. Times are microseconds since 1970.
--
-- The body (keys.job_bodies) is five JSON strings, separated by commas: task, payload, options, tags and metadata.
-- The success (keys.job_successes) is the start time, finish time, worker id and encoded result, separated by tabs.
-- The state (keys.job_states) is these 21 JSON values, separated by commas:
--
--    1 losses        integer            8 run_at            integer          15 keep             integer or null
--    2 attempts      integer            9 queue             string           16 key              string
--    3 forgiven      integer or null   10 state             string           17 debounce         boolean
--    4 priority      integer           11 worker            string           18 batch            string
--    5 group         string            12 started_at        integer or null  19 has_parents      boolean
--    6 history       string            13 finished_at       integer or null  20 large_body_size  integer
--    7 enqueued_at   integer           14 cancel_requested  boolean          21 decode_level     0, 1 or 2
--
-- They are the fields of JobRecord with the same names. `keep` is the job's own retention in microseconds, and
-- `large_body_size` is the body's length if it exceeds LARGE_BODY_BYTES, else 0.
--
-- A claim and a success do not rewrite the state, so they take a few commands for any number of jobs. It still says
-- "ready" while the job is in keys.running_jobs or keys.job_successes.

local LARGE_BODY_BYTES = 4096

-- `decode_level` says which operations must decode the state: none, complete_jobs, or claim_jobs too.
local DECODE_NEVER, DECODE_ON_COMPLETE, DECODE_ON_CLAIM = '0', '1', '2'
local DECODE_LEVEL_OFFSET = -1 -- For string.sub: the last character.

-- Fields 1 to 8 are all that a worker needs, and it ignores any more. A claim shortens its reply to this prefix where
-- that needs no decoding: if the history is empty, and the group has no escaped character.
local CLAIMED_FIELDS_PATTERN = '^%d+,%d+,%w+,%-?%d+,"[^"\\]*","",%d+,%d+'

local function encode_boolean(value) return value and 'true' or 'false' end
local function encode_optional_int(number) return number and format_int(number) or 'null' end
local function encode_string(text) return text == '' and '""' or cjson.encode(text) end

local function encode_state(job)
  local decode_level = DECODE_NEVER
  if job.attempts > 0 or job.large_body_size > 0 or job.debounce then
    decode_level = DECODE_ON_CLAIM
  elseif job.keep or job.key ~= '' or job.batch ~= '' or job.has_parents then
    decode_level = DECODE_ON_COMPLETE
  end
  -- One expression, which Lua concatenates in one step. `state`, `key` and `batch` never need escaping.
  return format_int(job.losses)
    .. ',' .. format_int(job.attempts)
    .. ',' .. encode_optional_int(job.forgiven)
    .. ',' .. format_int(job.priority)
    .. ',' .. encode_string(job.group)
    .. ',' .. encode_string(job.history)
    .. ',' .. format_int(job.enqueued_at)
    .. ',' .. format_int(job.run_at)
    .. ',' .. encode_string(job.queue)
    .. ',"' .. job.state
    .. '",' .. encode_string(job.worker)
    .. ',' .. encode_optional_int(job.started_at)
    .. ',' .. encode_optional_int(job.finished_at)
    .. ',' .. encode_boolean(job.cancel_requested)
    .. ',' .. encode_optional_int(job.keep)
    .. ',"' .. job.key
    .. '",' .. encode_boolean(job.debounce)
    .. ',"' .. job.batch
    .. '",' .. encode_boolean(job.has_parents)
    .. ',' .. format_int(job.large_body_size)
    .. ',' .. decode_level
end

local function decode_state(id, encoded_state)
  local fields = cjson.decode('[' .. encoded_state .. ']')
  return {
    id = id,
    losses = fields[1],
    attempts = fields[2],
    forgiven = null_to_nil(fields[3]),
    priority = fields[4],
    group = fields[5],
    history = fields[6],
    enqueued_at = fields[7],
    run_at = fields[8],
    queue = fields[9],
    state = fields[10],
    worker = fields[11],
    started_at = null_to_nil(fields[12]),
    finished_at = null_to_nil(fields[13]),
    cancel_requested = fields[14],
    keep = null_to_nil(fields[15]),
    key = fields[16],
    debounce = fields[17],
    batch = fields[18],
    has_parents = fields[19],
    large_body_size = fields[20],
  }
end

local function decode_body(body)
  local fields = cjson.decode('[' .. body .. ']')
  return {task = fields[1], payload = fields[2], options = fields[3], tags = fields[4], metadata = fields[5]}
end

-- Returns the task's name as a JSON string, without decoding the payload.
local function get_quoted_task(body)
  -- Inside a JSON string a quote follows a backslash, never a comma.
  return string.match(body, '^(".-"),"')
end

local function strip_payload_and_metadata(body)
  local fields = decode_body(body)
  return string.sub(cjson.encode{fields.task, '', fields.options, fields.tags, ''}, 2, -2)
end

local function get_success_finish_time(success) return tonumber(string.match(success, '^%d+\t(%d+)')) end

local function strip_result(success) return string.match(success, '^[^\t]*\t[^\t]*\t[^\t]*\t') end
