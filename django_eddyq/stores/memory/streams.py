"""The memory store's StreamOperations. Its readers are in this process, so they can exert backpressure on a job."""

from collections.abc import Hashable

from django_eddyq.domain.streams import StreamPage, StreamWrite
from django_eddyq.stores.interfaces import StreamOperations
from django_eddyq.stores.memory.state import MemoryComponent, StoredStream, atomic

MAX_ITEMS_PER_READ = 1000


class MemoryStreams(MemoryComponent, StreamOperations):
    @atomic
    def write_stream(self, write: StreamWrite) -> bool:
        stream = self.state.streams.get(write.id)
        if stream is None or stream.claim_token != write.claim:
            if self.state.table.get_claimed_job(write.id, write.claim) is None:
                return False
            stream = self.state.streams[write.id] = StoredStream(write.claim, write.start_offset)
        stream.items[write.start_offset - stream.first_offset :] = write.items
        stream.progress = write.progress
        stream.expires_at = self.state.get_time() + write.retention
        return True

    @atomic
    def read_stream(self, job_id: str, offset: int | None = None) -> StreamPage:
        stream = self.state.streams.get(job_id)
        if stream is None:
            return StreamPage()
        items = []
        if offset is not None and offset >= stream.first_offset:
            start = offset - stream.first_offset
            items = stream.items[start : start + MAX_ITEMS_PER_READ]
        return StreamPage(stream.claim_token, stream.first_offset + len(stream.items), stream.progress, items)

    @atomic
    def set_reader_offset(self, job_id: str, reader: Hashable, offset: int | None) -> None:
        offsets = self.state.reader_offsets.setdefault(job_id, {})
        if offset is not None:
            offsets[reader] = offset
            return
        offsets.pop(reader, None)
        if not offsets:
            del self.state.reader_offsets[job_id]

    @atomic
    def has_stream_capacity(self, job_id: str, length: int, window: int) -> bool:
        offsets = self.state.reader_offsets.get(job_id)
        return not offsets or length - min(offsets.values()) < window
