-- The streams of jobs, for streams.py. A segment is the items of one write, and its entry id is the offset of its end.

-- args: a job id, a claim token, the stream's new length, the progress, the retention in milliseconds, and the items.
-- Returns 0, and writes nothing, if the stream belongs to another claim and this claim has ended.
register_operation('write_stream', WRITES_UNLESS_FULL, function(args)
  local id, token, length, progress, retention_ms, items = unpack(args, 2)
  local header_key, segments_key = keys.stream_header .. id, keys.stream_segments .. id
  local stored_token, stored_length = unpack(call('HMGET', header_key, 'run', 'length'))
  if stored_token ~= token then
    if not is_claimed_by(id, token) then return 0 end
    call('UNLINK', segments_key)
    stored_length = 0
  end
  if items ~= '' and tonumber(length) > tonumber(stored_length) then
    call('XADD', segments_key, length .. '-0', '', items)
  end
  call('HSET', header_key, 'run', token, 'length', length, 'progress', progress)
  call('PEXPIRE', header_key, retention_ms)
  call('PEXPIRE', segments_key, retention_ms)
  return 1
end)

-- args: a job id, an offset or "", the maximum number of segments, and the maximum bytes of a small segment.
-- Returns the claim token, the length, the progress, and segments: the one that contains the offset and, if it is
-- small, the small ones that follow it.
register_operation('read_stream', READS, function(args)
  local id, offset = resolve_alias(args[2]), tonumber(args[3])
  local max_segment_count, small_segment_bytes = tonumber(args[4]), tonumber(args[5])
  local reply = call('HMGET', keys.stream_header .. id, 'run', 'length', 'progress')
  local segments = {}
  while offset and #segments < max_segment_count do
    local segment = call('XRANGE', keys.stream_segments .. id, format_int(offset + 1), '+', 'COUNT', 1)[1]
    if not segment then break end
    local entry_id, items = segment[1], segment[2][2]
    local is_small = #items <= small_segment_bytes
    if is_small or #segments == 0 then segments[#segments + 1] = segment end
    offset = is_small and tonumber(string.match(entry_id, '^%d+'))
  end
  reply[4] = segments
  return reply
end)
