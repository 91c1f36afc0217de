"""Runs `def` tasks, on one thread for each slot."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty
from time import monotonic

from django.core.cache import caches

from django_eddyq.compat.asyncio_loops import find_running_loop, unset_running_loop
from django_eddyq.worker.base.slot_table import SlotTable
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult
from django_eddyq.worker.execution.connections.connection_cleanup import CONNECTION_IDLE_TIMEOUT
from django_eddyq.worker.execution.failures import report_internal_error
from django_eddyq.worker.execution.interruption import ThreadInterrupter
from django_eddyq.worker.execution.pools.runner import JobRunner, JobSlot
from django_eddyq.worker.execution.pools.signal_handlers import SignalHandlerSnapshot
from django_eddyq.worker.execution.pools.task_connections import TaskConnections


class ThreadRunner(JobRunner):
    def __init__(
        self,
        slot_indexes: range,
        slot_table: SlotTable,
        on_capacity_available: Callable[[], None],
        *,
        use_main_thread: bool = False,
    ) -> None:
        """With `use_main_thread`, the first slot gets no thread, and the caller must call `run_on_main_thread`."""
        super().__init__(slot_indexes, slot_table, on_capacity_available)
        self._threads: dict[JobSlot, threading.Thread] = {}
        self._connections: dict[JobSlot, TaskConnections] = {}
        self._detached_slots: set[JobSlot] = set()
        for slot in self.slots[1:] if use_main_thread else self.slots:
            self._start_thread(slot)

    @property
    def has_detached_threads(self) -> bool:
        """Whether a thread is still blocked in a job whose attempt `_detach_thread` has ended."""
        return bool(self._detached_slots)

    def run_on_main_thread(self) -> None:
        """Run the first slot's jobs until `close` is called."""
        self._run_jobs(self.slots[0], SignalHandlerSnapshot())

    def close(self, timeout: float) -> None:
        super().close(timeout)
        deadline = monotonic() + timeout
        for _ in self.slots:
            self._prefetch_queue.put(None)  # Each None ends one thread.
        for thread in list(self._threads.values()):
            thread.join(max(0, deadline - monotonic()))

    def _find_calling_job(self) -> Attempt | None:
        return next((slot.attempt for slot in self.slots if slot.thread_id == threading.get_ident()), None)

    def _start_thread(self, slot: JobSlot) -> None:
        thread = threading.Thread(target=self._run_jobs, args=[slot], name=f"eddyq-task-{slot.index}", daemon=True)
        self._threads[slot] = thread
        thread.start()

    def _create_interrupter(self, slot: JobSlot, attempt: Attempt, blocked_timeout: float) -> ThreadInterrupter:
        on_blocked = partial(self._detach_thread, slot, attempt)
        connections = self._connections[slot]
        return ThreadInterrupter(slot.thread_id, lambda: attempt.is_in_task, connections, on_blocked, blocked_timeout)

    def _detach_thread(self, slot: JobSlot, attempt: Attempt) -> None:
        """End an attempt whose thread is blocked in C, and give its slot a new thread.

        The pending exception keeps the blocked thread from doing further work when its call returns.
        """
        if not (attempt.is_in_task and attempt.acquire_result_ownership()):
            return
        self._detached_slots.add(slot)
        self._threads.pop(slot, None)
        self._end_attempt(slot, attempt, attempt.end_blocked_attempt(slot.thread_id))
        replacement = JobSlot(slot.index)
        replacement.finished_job_count, replacement.busy_time_ns = slot.finished_job_count, slot.busy_time_ns
        self.slots[self.slots.index(slot)] = replacement
        self._start_thread(replacement)

    def _run_jobs(self, slot: JobSlot, signal_handlers: SignalHandlerSnapshot | None = None) -> None:
        """Run attempts in `slot` until `close` is called. After each, restore `signal_handlers`, if given."""
        connections = self._connections[slot] = TaskConnections()
        self._register_thread(slot)
        # Local variables save an attribute lookup for each job.
        open_connections = connections.open_connections
        has_open_transaction = connections.has_open_transaction
        dequeue = self._prefetch_queue.get
        # Each job gets a copy, so that its language, time zone and context variables end with it.
        copy_base_context = connections.bind_context(_create_context_with_cache_clients()).copy
        attempt: Attempt | None
        while True:
            try:
                attempt = dequeue(timeout=CONNECTION_IDLE_TIMEOUT) if open_connections else dequeue()
            except Empty:
                connections.close()
                continue
            if attempt is None:
                connections.close()
                return
            result: AttemptResult = None
            try:
                if self._begin_attempt(slot, attempt):
                    if open_connections:
                        connections.discard_dead_connections()
                    result = copy_base_context().run(attempt.run, has_open_transaction)
                else:
                    result = attempt.create_release_transition()
            except BaseException as error:
                result = attempt.handle_internal_error(error)
            # Undo what the task has changed on this thread.
            try:
                # Playwright's sync API leaves a running event loop, and Django then rejects every query.
                if find_running_loop() is not None:
                    unset_running_loop()
                if signal_handlers:
                    signal_handlers.restore()
                if attempt.interrupter:
                    attempt.interrupter.stop()
                    # TaskInterrupted may have been raised at any point in Django or the driver.
                    connections.discard_all_connections()
                else:
                    connections.reset_connections()
            except BaseException as error:
                report_internal_error(attempt, error)
            if attempt.interrupter and not attempt.acquire_result_ownership():
                # `_detach_thread` has ended the attempt and replaced this thread.
                self._detached_slots.discard(slot)
                return
            self._end_attempt(slot, attempt, result)
            # Otherwise the payload would stay in memory while this thread waits.
            attempt = result = None


def _create_context_with_cache_clients() -> Context:
    """Return a context that has Django's cache clients. In an empty one, every job would open new connections."""
    context = Context()
    for alias in caches:
        with suppress(Exception):  # The task that uses a misconfigured cache will report it.
            context.run(caches.__getitem__, alias)
    return context
