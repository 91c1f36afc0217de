"""The progress and the yielded items of jobs in Redis. The Lua is in streams.lua."""

from django_eddyq.domain.streams import SEGMENTS_PER_READ, SMALL_SEGMENT_BYTES, StreamPage, StreamWrite, extract_items
from django_eddyq.stores.interfaces import StreamOperations
from django_eddyq.stores.redis.library import OperationCaller


class RedisStreams(StreamOperations):
    def __init__(self, call: OperationCaller) -> None:
        self._call = call

    def write_stream(self, write: StreamWrite) -> bool:
        length = write.start_offset + len(write.items)
        retention_ms = write.retention // 1000 + 1
        items = "\n".join(write.items)
        return bool(self._call("write_stream", write.id, write.claim, length, write.progress, retention_ms, items))

    def read_stream(self, job_id: str, offset: int | None = None) -> StreamPage:
        token, length, progress, entries = self._call(
            "read_stream", job_id, "" if offset is None else offset, SEGMENTS_PER_READ, SMALL_SEGMENT_BYTES
        )
        if token is None:
            return StreamPage()
        # An entry's id is "<end offset>-0", and its only field has the items.
        segments = [(int(entry_id.partition(b"-")[0]), items.decode()) for entry_id, (_, items) in entries]
        return StreamPage(int(token), int(length), progress.decode(), extract_items(segments, offset or 0))
