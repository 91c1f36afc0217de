"""Buffers the items that one attempt yields, and its progress, until a StreamWriter has stored them."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from time import monotonic
from typing import Any, Protocol

from django_eddyq.conf import get_config
from django_eddyq.domain.claims import ID_INDEX, TASK_INDEX, ClaimedRow
from django_eddyq.domain.errors import Fail, InvalidValue
from django_eddyq.domain.streams import MAX_STREAM_BYTES, SEGMENT_BYTES, StreamWrite
from django_eddyq.domain.values import MICROS_PER_SECOND, abbreviate_repr
from django_eddyq.stores.interfaces import Store
from django_eddyq.tasks.base.encoding import encode_value

MAX_PROGRESS_MESSAGE_LENGTH = 1000
PROGRESS_INTERVAL_SECONDS = 0.2  # The minimum time between writes that have only progress.
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.001, 0.1  # How often a waiting task checks whether it can continue.
READER_POLL_SECONDS = 0.002
WRITE_TIMEOUT = 2.0  # Seconds that a task waits for a write that its result does not depend on.


class StreamConfig(Protocol):
    """The part of ExecutionConfig that a buffer reads."""

    is_atomic: bool
    is_streaming: bool
    stream_buffer_size: int
    stream_limit: int
    uses_django_values: bool


class StreamProducer(Protocol):
    """The part of Attempt that a buffer uses."""

    claimed_row: ClaimedRow
    is_stop_signalled: bool

    @property
    def execution_config(self) -> StreamConfig: ...

    def should_stop_immediately(self) -> bool: ...


class StreamBuffer:
    """A bounded producer-consumer buffer: a generator task is paused while too many of its items are unwritten."""

    def __init__(
        self, attempt: StreamProducer, store: Store, claim_token: int, schedule_write: Callable[[StreamBuffer], None]
    ) -> None:
        """`schedule_write(buffer)` must cause a call of `buffer.write_pending_data`."""
        self.store = store
        self._attempt = attempt
        self._config = attempt.execution_config
        self._job_id: str = attempt.claimed_row[ID_INDEX]
        self._claim_token = claim_token
        self._schedule_write = schedule_write
        # SQLite has one writer, so there a write may be waiting for the task's own transaction or open cursor.
        self._can_task_block_writes = store.has_single_writer
        self._condition = threading.Condition()
        self._buffered_items: deque[str] = deque()
        self._buffered_bytes = self._yielded_bytes = 0
        self._yielded_count = self._written_count = 0
        self._progress = self._written_progress = ""
        self._progress_due_at = 0.0  # A `monotonic()` time, or -inf once a flush has begun.
        self._unacknowledged_write: StreamWrite | None = None
        self._has_written = False  # The first write creates the stream, even if it has no items.
        self._is_abandoned = False  # Nothing more is written: the claim is lost, or a flush has timed out.
        self._is_bound_suspended = False  # True until the next write, if the task itself may be blocking it.
        self._stalled_since = 0.0  # The start of the task's current wait, or the last write if that was later.

    # Called by the task's thread or coroutine

    def set_progress(self, done: Any, total: Any, message: Any) -> None:
        """Implement `TaskContext.set_progress`. Only the latest progress is written."""
        for name, number in (("done", done), ("total", 0 if total is None else total)):
            if not isinstance(number, int | float) or not -math.inf < number < math.inf:
                raise InvalidValue(
                    f"Cannot report progress: {name} must be an int or a float, not {abbreviate_repr(number)}."
                )
        message = str(message)
        if len(message) > MAX_PROGRESS_MESSAGE_LENGTH:
            raise InvalidValue(
                f"Cannot report progress: the message is longer than {MAX_PROGRESS_MESSAGE_LENGTH} characters."
            )
        progress = encode_value([done, total, message], "report progress", "progress")
        with self._condition:
            was_written = self._progress == self._written_progress
            self._progress = progress
        if was_written:  # Otherwise a write is already scheduled.
            self._schedule_write(self)

    def consume_generator(self, generator: Generator[Any, None, Any]) -> int:
        """Buffer the items of `generator` until it ends or the attempt must stop. Return how many it yielded."""
        self._schedule_write(self)
        with closing(generator):
            for item in generator:
                self._append_item(item)
                if self._is_full():
                    self._wait_until(self._can_resume)
                if self._must_stop():
                    break
        return self._yielded_count

    async def aconsume_generator(self, generator: AsyncGenerator[Any]) -> int:
        self._schedule_write(self)
        async with aclosing(generator):
            async for item in generator:
                self._append_item(item)
                if self._is_full():
                    await self._await_until(self._can_resume)
                if self._must_stop():
                    break
        return self._yielded_count

    def flush(self) -> None:
        """Wait until everything is written, so that a reader that sees the job finish has its whole stream."""
        if self._can_task_block_writes and self._config.is_atomic:
            return  # The write would wait for the caller's own transaction.
        self._schedule_final_write()
        self._wait_until(self._can_end_flush)

    async def aflush(self) -> None:
        self._schedule_final_write()
        await self._await_until(self._can_end_flush)

    def _schedule_final_write(self) -> None:
        with self._condition:
            self._progress_due_at = -math.inf
        self._schedule_write(self)

    def _append_item(self, item: Any) -> None:
        action = f"stream from {self._attempt.claimed_row[TASK_INDEX]}"
        try:
            encoded_item = encode_value(item, action, f"item {self._yielded_count}", self._config.uses_django_values)
        except InvalidValue as error:
            raise Fail(str(error)) from None
        self._yielded_bytes += len(encoded_item)
        if self._yielded_count >= self._config.stream_limit:
            raise Fail(f"The stream is over its limit of {self._yielded_count} items. Raise stream_limit on the task.")
        if self._yielded_bytes > MAX_STREAM_BYTES:
            raise Fail(
                f"The stream is over its limit of {MAX_STREAM_BYTES >> 20} MiB. Put bulk data in a file instead."
            )
        with self._condition:
            was_empty = not self._buffered_items
            self._buffered_items.append(encoded_item)
            self._buffered_bytes += len(encoded_item)
            self._yielded_count += 1
        if was_empty:
            self._schedule_write(self)

    def _is_full(self) -> bool:
        if self._is_bound_suspended:
            return False
        unwritten_count = self._yielded_count - self._written_count
        return unwritten_count >= self._config.stream_buffer_size or self._buffered_bytes > SEGMENT_BYTES

    def _is_flushed(self) -> bool:
        are_items_written = self._has_written and self._written_count == self._yielded_count
        return are_items_written and self._progress == self._written_progress

    def _must_stop(self) -> bool:
        if self._is_abandoned:
            self._attempt.is_stop_signalled = True
        return self._is_abandoned or self._attempt.should_stop_immediately()

    def _can_resume(self, stalled_seconds: float) -> bool:
        if self._can_task_block_writes and stalled_seconds > WRITE_TIMEOUT:
            self._is_bound_suspended = True
        return not self._is_full() or self._must_stop()

    def _can_end_flush(self, stalled_seconds: float) -> bool:
        if self._is_flushed():
            return True
        if not self._config.is_streaming:
            # Only progress is unwritten, and it must neither delay the job's result for long nor change it.
            self._is_abandoned |= stalled_seconds > WRITE_TIMEOUT
            return self._is_abandoned
        if self._can_task_block_writes and stalled_seconds > get_config().lease:
            self._is_abandoned = True
            raise Fail(
                f"Cannot store the stream's last items: SQLite has been locked for {stalled_seconds:.0f} s. "
                "Look for a transaction that middleware or the task itself holds open past the generator's end."
            )
        # Even a stopped job writes what it has yielded, unless the store does not respond.
        return (self._is_abandoned or stalled_seconds > WRITE_TIMEOUT) and self._must_stop()

    def _wait_until(self, predicate: Callable[[float], bool]) -> None:
        """Block until `predicate` is true. It receives the seconds that this call has waited since the last write."""
        with self._condition:
            self._stalled_since = monotonic()
            while not predicate(monotonic() - self._stalled_since):
                self._condition.wait(MAX_POLL_SECONDS)

    async def _await_until(self, predicate: Callable[[float], bool]) -> None:
        self._stalled_since = monotonic()
        while not predicate(stalled_seconds := monotonic() - self._stalled_since):
            await asyncio.sleep(min(max(stalled_seconds / 4, MIN_POLL_SECONDS), MAX_POLL_SECONDS))

    # Called by the StreamWriter's thread

    def write_pending_data(self) -> float | None:
        """Make one write, if one is due. Return the seconds until the next call, or None if none is needed."""
        with self._condition:
            if self._is_abandoned or self._is_flushed():
                return None
        # If the previous call raised, its write is sent again.
        if self._unacknowledged_write is None:
            if delay := self._get_write_delay():
                return delay
            self._unacknowledged_write = self._create_write()
        write = self._unacknowledged_write
        is_accepted = self.store.streams.write_stream(write)
        with self._condition:
            if is_accepted:
                self._has_written = True
                self._written_count += len(write.items)
                self._written_progress = write.progress
            else:
                self._is_abandoned = True
            self._unacknowledged_write = None
            self._is_bound_suspended = False
            self._stalled_since = monotonic()
            if self._progress_due_at != -math.inf:
                self._progress_due_at = monotonic() + PROGRESS_INTERVAL_SECONDS
            self._condition.notify_all()
        self.store.notifier.notify_waiters([self._job_id])
        return 0

    def _get_write_delay(self) -> float:
        """Return the seconds by which slow readers, or the throttling of progress, delay the next write."""
        if not self._buffered_items:
            return max(0, self._progress_due_at - monotonic()) if self._has_written else 0
        # Only the memory store tracks its readers. A job that must stop does not wait for them.
        window = self._config.stream_buffer_size
        has_capacity = self.store.streams.has_stream_capacity(self._job_id, self._written_count, window)
        return 0 if has_capacity or self._attempt.should_stop_immediately() else READER_POLL_SECONDS

    def _create_write(self) -> StreamWrite:
        """Move up to SEGMENT_BYTES of items, or one larger item, from the buffer into a write."""
        items: list[str] = []
        byte_count = 0
        with self._condition:
            while self._buffered_items and (not items or byte_count + len(self._buffered_items[0]) <= SEGMENT_BYTES):
                items.append(self._buffered_items.popleft())
                byte_count += len(items[-1])
            self._buffered_bytes -= byte_count
        retention_micros = int(get_config().stream_retention * MICROS_PER_SECOND)
        return StreamWrite(
            self._job_id, self._claim_token, self._written_count, items, self._progress, retention_micros
        )
