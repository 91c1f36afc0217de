"""The database connections that a `def` task reaches: those of its thread, and those under its `asyncio.run`."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextvars import Context
from functools import partial
from typing import Any

from django_eddyq.compat.asgiref_context import set_thread_sensitive_executor
from django_eddyq.worker.execution.connections.connection_cleanup import ThreadConnections
from django_eddyq.worker.execution.connections.unmanaged_connections import (
    clean_unmanaged_connections,
    threads_by_connection,
    track_unmanaged_connections,
)
from django_eddyq.worker.execution.pools.sync_thread import SyncThread, ThreadUsage


class SyncCallExecutor(Executor):
    """Runs the thread-sensitive `sync_to_async` calls, such as ORM calls, of event loops that one thread's jobs start.

    asgiref would run those of all jobs on one thread, whose connections nothing checks, resets or closes.
    """

    def __init__(self) -> None:
        self.thread_usage: ThreadUsage | None = None  # Set from a job's first call until the job ends.
        self._sync_thread: SyncThread | None = None
        self._lock = threading.RLock()
        self._thread_name_suffix = f"of-{threading.current_thread().name}"

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with self._lock:
            if self._sync_thread and threading.current_thread() is self._sync_thread.thread:
                raise RuntimeError("A nested asyncio.run() cannot call sync_to_async(). Use async_to_sync() instead.")
            sync_thread = self._sync_thread = self._sync_thread or SyncThread(self._thread_name_suffix)
            if self.thread_usage is None:
                self.thread_usage = ThreadUsage(sync_thread)
                sync_thread.assigned_job_count += 1
            return sync_thread.submit_call(self.thread_usage, partial(fn, *args, **kwargs))

    def has_open_transaction(self) -> bool:
        with self._lock:
            if self._sync_thread is None or self.thread_usage is None:
                return False
            return self._sync_thread.has_open_transaction(self.thread_usage)

    def end_job(self, *, keep_thread: bool) -> None:
        """Clean up after the current job. A thread that still runs one of its calls is replaced, not waited for."""
        with self._lock:
            sync_thread, usage = self._sync_thread, self.thread_usage
            self.thread_usage = None
            if sync_thread is None:
                return
            is_reusable = keep_thread and not sync_thread.is_busy
            session_reset = sync_thread.unassign_job(usage) if usage else None
            if not is_reusable:
                self._sync_thread = None
                sync_thread.submit_call(None, sync_thread.close)
        if is_reusable and session_reset:
            session_reset.result()


class TaskConnections(ThreadConnections):
    """The connections of a thread that runs `def` tasks, and of the threads that those tasks use."""

    def __init__(self) -> None:
        super().__init__()
        self._executor = SyncCallExecutor()
        track_unmanaged_connections()

    def __iter__(self) -> Iterator[Any]:
        """Iterate, on any thread, over the open DatabaseWrappers on which the current job may be running a query."""
        yield from self.open_connections.copy()
        if usage := self._executor.thread_usage:
            for call in usage.running_calls.copy():
                yield from call.connections.open_connections.copy()

    def bind_context(self, context: Context) -> Context:
        """Route the `sync_to_async` calls made in `context`, and in its copies, to this thread's executor."""
        set_thread_sensitive_executor(context, self._executor)
        return context

    def has_open_transaction(self) -> bool:
        if self._executor.thread_usage and self._executor.has_open_transaction():
            return True
        return bool(self.open_connections) and super().has_open_transaction()

    def reset_connections(self) -> None:
        # The base method is inlined, to save a call for every job.
        self._execute_wrappers.restore_baselines()
        if self.open_connections:
            self._reset_open_connections()
        if self._executor.thread_usage:
            self._executor.end_job(keep_thread=True)
        if threads_by_connection:
            clean_unmanaged_connections()

    def close(self) -> None:
        self._executor.end_job(keep_thread=False)
        super().close()

    def discard_all_connections(self) -> None:
        if usage := self._executor.thread_usage:
            usage.interrupt_calls()
        self._executor.end_job(keep_thread=False)
        super().discard_all_connections()
