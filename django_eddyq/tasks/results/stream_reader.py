"""Reads a job's stream as a sequence of events: its items in order, its progress, a restart, and its end."""

from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import StreamExpired
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.streams import Progress, StreamPage
from django_eddyq.domain.values import parse_count
from django_eddyq.stores.registry import get_store
from django_eddyq.tasks.results.job_waiter import JobWaiter
from django_eddyq.tasks.results.snapshots import JobSnapshot, WaitCondition

Timeout = float | timedelta | None


class StreamEvent(NamedTuple):
    kind: str  # "item", "progress", "restart", "end", or "timeout" if the timeout passed without an event.
    value: Any = None


class StreamReader:
    """One reader's position in a job's stream. It never mixes the items of two runs.

    `offset` is the index of the next item. `claim` is the claim token of the run that it refers to, or 0 if unknown.
    """

    def __init__(
        self, waiter: JobWaiter, offset: int, claim: int, *, has_stream: bool, include_progress: bool = False
    ) -> None:
        self.offset = parse_count(offset, "offset", minimum=0)
        self.claim = claim
        self.waiter = waiter
        self._job_id = waiter.job.id
        self._has_stream = has_stream
        self._last_progress = "" if include_progress else None
        self._last_seen_claim = 0
        self._has_seen_gap = self._has_ended = False
        self._items: deque[str] = deque()  # Read from the store, and not yet delivered.
        self._memory_store = get_store(MEMORY_STORE_NAME)

    def read_events(self, timeout: Timeout) -> Generator[StreamEvent]:
        """Yield events up to and including "end". `timeout` is the seconds without one before a "timeout" event."""
        try:
            while not self._has_ended:
                yield from self._process_snapshot(self.waiter.wait(self._begin_next_wait(), timeout))
                while self._items:
                    yield self._pop_item()
        finally:
            self._memory_store.streams.set_reader_offset(self._job_id, id(self), None)

    async def aread_events(self, timeout: Timeout) -> AsyncGenerator[StreamEvent]:
        try:
            while not self._has_ended:
                for event in self._process_snapshot(await self.waiter.wait_async(self._begin_next_wait(), timeout)):
                    yield event
                while self._items:
                    yield self._pop_item()
        finally:
            self._memory_store.streams.set_reader_offset(self._job_id, id(self), None)

    def _begin_next_wait(self) -> WaitCondition:
        # The memory store uses its readers' offsets to apply backpressure to the task.
        self._memory_store.streams.set_reader_offset(self._job_id, id(self), self.offset)
        return WaitCondition(self._job_id, self.offset, self._last_seen_claim, self._last_progress)

    def _pop_item(self) -> StreamEvent:
        self.offset += 1
        return StreamEvent("item", decode_value(self._items.popleft()))

    def _process_snapshot(self, snapshot: JobSnapshot | None) -> Iterator[StreamEvent]:
        """Yield the events of `snapshot` other than its items, which are queued for `_pop_item`."""
        if snapshot is None:
            yield StreamEvent("timeout")
            return
        _, page, record = snapshot
        self._last_seen_claim = page.claim
        is_another_run = page.claim and self.claim not in (0, page.claim)
        if is_another_run and self.offset:
            self.claim, self.offset = page.claim, 0
            yield StreamEvent("restart")
            return
        self.claim = page.claim or self.claim
        if self._last_progress not in (None, page.progress):
            self._last_progress = page.progress
            if page.progress:
                yield StreamEvent("progress", Progress(*decode_value(page.progress)))
        if page.items:
            self._items.extend(page.items)
            self._has_seen_gap = False
            return
        if self.offset < self._get_item_count(page, record):
            # A rerun may have replaced the stream between the reads of its length and its items, so read once more.
            if record or self._has_seen_gap:
                raise StreamExpired(f"The items of job {self._job_id} have expired. See EDDYQ['STREAM_RETENTION'].")
            self._has_seen_gap = True
        elif record:
            self._has_ended = True
            yield StreamEvent("end", record)

    def _get_item_count(self, page: StreamPage, record: JobRecord | None) -> int:
        """Return the number of items that the job has yielded, including any that have expired."""
        if self._has_stream and record and record.state == State.SUCCEEDED:
            # A generator's result is its item count, or None if middleware has suppressed its error.
            item_count: int | None = decode_value(record.result)
            if item_count is not None:
                return item_count
        return page.length
