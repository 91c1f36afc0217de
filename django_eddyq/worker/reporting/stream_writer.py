"""Writes jobs' streams to one store on a dedicated connection, so that readers see them during a task's transaction."""

from math import inf
from time import monotonic

from django_eddyq.stores.interfaces import Store
from django_eddyq.worker.base.store_loop import OnDemandLoop, OutageCallback
from django_eddyq.worker.reporting.stream_buffer import StreamBuffer


class StreamWriter(OnDemandLoop):
    def __init__(self, store: Store, report_outage: OutageCallback) -> None:
        super().__init__("stream-writer", store, report_outage)
        self._due_times: dict[StreamBuffer, float] = {}  # The `monotonic()` time of each buffer's next write.

    def schedule_write(self, buffer: StreamBuffer, delay: float = 0) -> None:
        """Write `buffer` after `delay` seconds, unless an earlier write is scheduled. Callable from any thread."""
        with self._work_available:
            self._due_times[buffer] = min(self._due_times.get(buffer, inf), monotonic() + delay)
            self._notify_thread()

    def run_iteration(self) -> None:
        with self._work_available:
            now = monotonic()
            due_buffers = [buffer for buffer, due_at in self._due_times.items() if due_at <= now]
            if not due_buffers and not self.stop_event.is_set():
                timeout = min(self._due_times.values()) - now if self._due_times else None
                self._work_available.wait(timeout)
        for buffer in due_buffers:
            with self._work_available:
                del self._due_times[buffer]
            next_write_delay: float | None = 0  # A write that raises is retried.
            try:
                with self.store.translate_store_errors():
                    next_write_delay = buffer.write_pending_data()
                self.record_success()
            finally:
                if next_write_delay is not None:
                    self.schedule_write(buffer, next_write_delay)
