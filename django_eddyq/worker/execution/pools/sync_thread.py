"""A thread that runs the thread-sensitive `sync_to_async` calls, such as ORM queries, of several jobs.

While a job has a transaction, a server-side cursor or other session state on the thread's connections, it owns the
session, and the calls of other jobs wait.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django_eddyq.worker.execution.connections.connection_cleanup import CONNECTION_IDLE_TIMEOUT, ThreadConnections
from django_eddyq.worker.execution.pools.blocking_calls import BlockingCall


@dataclass(eq=False)
class ThreadUsage:
    """One job's calls on other threads. A SyncThread identifies the job by this object."""

    sync_thread: SyncThread | None = None  # Runs all of the job's thread-sensitive calls.
    # One future for each unfinished call on the event loop's default executor.
    executor_futures: set[Future[Any]] = field(default_factory=set)
    running_calls: set[BlockingCall] = field(default_factory=set)  # On either kind of thread.

    def interrupt_calls(self) -> None:
        for call in self.running_calls.copy():
            call.interrupt()


type _QueuedCall = tuple[ThreadUsage | None, Future[Any], Callable[[], Any]]
"""The calling job (None if there is none), the future for the call's result, and the function to call."""


class SyncThread:
    """Runs calls one at a time on one thread, which is replaced only if an interrupted call stays blocked in C."""

    def __init__(self, name_suffix: int | str) -> None:
        self.thread: threading.Thread | None = None  # Started by the first call.
        self.assigned_job_count = 0
        self._thread_name = f"eddyq-sync-{name_suffix}"
        self._queued_calls: list[_QueuedCall] = []
        self._session_owner: ThreadUsage | None = None
        self._current_caller: ThreadUsage | None = None
        self._running_future: Future[Any] | None = None
        self._is_running_call = self._is_closed = False
        self._condition = threading.Condition()

    @property
    def load(self) -> tuple[bool, int, int]:
        """A sort key. A new job is assigned to the thread with the lowest."""
        call_count = len(self._queued_calls) + self._is_running_call
        return self._session_owner is not None, call_count, self.assigned_job_count

    @property
    def is_busy(self) -> bool:
        with self._condition:
            return self._is_running_call or bool(self._queued_calls)

    def has_open_transaction(self, usage: ThreadUsage) -> bool:
        """Return whether the calls of the job `usage` have all returned and left a transaction open."""
        with self._condition:
            is_idle_owner = self._session_owner is usage and not self._is_running_call
            return is_idle_owner and self._connections.has_open_transaction()

    def submit_call(self, usage: ThreadUsage | None, function: Callable[[], Any]) -> Future[Any]:
        """Queue `function` for the job `usage`. With None, its session state is reset as soon as it returns."""
        future: Future[Any] = Future()
        with self._condition:
            self._queued_calls.append((usage, future, function))
            self._condition.notify()
            if self.thread is None:
                self._start_thread()
        return future

    def unassign_job(self, usage: ThreadUsage) -> Future[bool]:
        """Reset the job's session state after its last call. The result is whether it had left a transaction open."""
        self.assigned_job_count -= 1
        with self._condition:
            has_queued_call = any(
                caller is usage and not future.cancelled() for caller, future, _ in self._queued_calls
            )
            needs_reset = has_queued_call or usage in (self._current_caller, self._session_owner)
        if needs_reset:
            return self.submit_call(usage, self._reset_session)
        # Do not queue behind another job's slow call: the wait would count against this job's timeout.
        completed_future: Future[bool] = Future()
        completed_future.set_result(False)
        return completed_future

    def close(self) -> None:
        """End the thread after its current call. Queued calls are not run."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _start_thread(self) -> None:
        self.thread = threading.Thread(target=self._run_calls, name=self._thread_name, daemon=True)
        self.thread.start()

    def _replace_thread(self, blocked_future: Future[Any]) -> None:
        """Run the remaining calls on a new thread, if the current one is still in the call of `blocked_future`."""
        with self._condition:
            if self._running_future is blocked_future:
                self._session_owner = None
                self._start_thread()

    def _run_calls(self) -> None:
        connections = self._connections = ThreadConnections()
        while call := self._wait_for_call():
            usage, future, function = call
            if not future.set_running_or_notify_cancel():
                continue
            self._running_future = future
            if usage and function != self._reset_session:
                blocking_call = BlockingCall(connections, partial(self._replace_thread, future))
                function = partial(blocking_call.run, function, usage.running_calls)
            # The future is resolved last, so that the caller resumes only once this object's state is up to date.
            resolve_future: Callable[[], None]
            try:
                if self._session_owner is None:
                    connections.discard_dead_connections()
                resolve_future = partial(future.set_result, function())
            except BaseException as error:
                resolve_future = partial(future.set_exception, error)
            with self._condition:
                if self.thread is not threading.current_thread():  # Replaced while it was blocked.
                    resolve_future()
                    break
                self._running_future = None
            if usage and connections.has_session_state():
                self._session_owner = usage
            else:
                connections.reset_connections()
                self._session_owner = None
            self._is_running_call, self._current_caller = False, None
            resolve_future()
        connections.close()

    def _wait_for_call(self) -> _QueuedCall | None:
        """Remove and return the first call that may run. Return None after `close`."""
        with self._condition:
            self._is_running_call, self._current_caller = False, None
            while not self._is_closed:
                for index, (caller, _, _) in enumerate(self._queued_calls):
                    if self._session_owner is None or caller is self._session_owner:
                        self._is_running_call, self._current_caller = True, caller
                        return self._queued_calls.pop(index)
                timeout = CONNECTION_IDLE_TIMEOUT if self._connections.open_connections else None
                was_notified = self._condition.wait(timeout)
                # A job that is still assigned may have a partly read cursor.
                if not was_notified and not self.assigned_job_count:
                    self._connections.close()
        return None

    def _reset_session(self) -> bool:
        had_open_transaction = self._connections.has_open_transaction()
        self._connections.reset_connections()
        return had_open_transaction
