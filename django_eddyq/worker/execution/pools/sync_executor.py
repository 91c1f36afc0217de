"""The executors on which `async def` tasks run blocking code, above all the ORM.

asgiref would give all jobs one thread, or each job its own thread and connection. Here jobs share a fixed number of
SyncThreads, and each job always uses the same one.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from django_eddyq.compat.cpython_threads import increment_max_workers
from django_eddyq.worker.execution.attempt import Attempt
from django_eddyq.worker.execution.connections.idle_connections import IdleConnectionManager
from django_eddyq.worker.execution.pools.blocking_calls import BlockingCall
from django_eddyq.worker.execution.pools.sync_thread import SyncThread, ThreadUsage

OVERDUE_POLL_INTERVAL_SECONDS = 0.1
ENDED_THREAD_USAGE = ThreadUsage()  # A sentinel: the `thread_usage` of an attempt that has ended.

# Set in each job's asyncio task, and inherited by the asyncio tasks that it creates.
current_attempt: ContextVar[Attempt] = ContextVar("eddyq_attempt")


def _get_current_thread_usage() -> ThreadUsage | None:
    """Return the calling job's ThreadUsage, or None in an asyncio task that belongs to no job or has outlived it."""
    attempt = current_attempt.get(None)
    if attempt is None or attempt.thread_usage is ENDED_THREAD_USAGE:
        return None
    attempt.thread_usage = attempt.thread_usage or ThreadUsage()
    return attempt.thread_usage  # type: ignore[no-any-return]


async def wait_for_thread_calls(attempt: Attempt) -> bool:
    """Wait for the job's calls on other threads, even after a cancel. Return whether they left a transaction open."""
    usage, attempt.thread_usage = attempt.thread_usage, None
    for future in usage.executor_futures.copy():
        await _wait_or_interrupt(attempt, usage, future)
    if not usage.sync_thread:
        return False
    session_reset: Future[bool] = usage.sync_thread.unassign_job(usage)
    await _wait_or_interrupt(attempt, usage, session_reset)
    return session_reset.result()


async def _wait_or_interrupt(attempt: Attempt, usage: ThreadUsage, future: Future[Any]) -> None:
    """Wait for `future`, and interrupt the calls in `usage` once `attempt` is overdue."""
    if future.done():
        return
    asyncio_future = asyncio.wrap_future(future)
    while True:
        done, _ = await asyncio.wait([asyncio_future], timeout=OVERDUE_POLL_INTERVAL_SECONDS)
        if done:
            return
        if attempt.is_overdue():
            attempt.is_stop_signalled = True
            usage.interrupt_calls()


class SyncThreadExecutor(Executor):
    """Runs thread-sensitive `sync_to_async` calls on `thread_count` SyncThreads. Call it on the event loop only."""

    def __init__(self, thread_count: int) -> None:
        self._sync_threads = [SyncThread(index) for index in range(thread_count)]

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        usage = _get_current_thread_usage()
        sync_thread = usage.sync_thread if usage else None
        if sync_thread is None:
            sync_thread = min(self._sync_threads, key=lambda candidate: candidate.load)
            if usage:
                usage.sync_thread = sync_thread
                sync_thread.assigned_job_count += 1
        return sync_thread.submit_call(usage, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for sync_thread in self._sync_threads:
            sync_thread.close()
        for sync_thread in self._sync_threads:
            if sync_thread.thread:
                sync_thread.thread.join(timeout=1)


class TrackingThreadPoolExecutor(ThreadPoolExecutor):
    """The loop's default executor, for `asyncio.to_thread`. It records each job's calls, and resets session state."""

    def __init__(self) -> None:
        super().__init__()
        self._idle_connections = IdleConnectionManager()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        usage = _get_current_thread_usage() or ThreadUsage()
        # Resolved when the call has ended or is abandoned as blocked. The job's attempt waits for it.
        call_ended: Future[None] = Future()
        call_ended.set_running_or_notify_cancel()

        def mark_ended(future: object = None) -> None:
            usage.executor_futures.discard(call_ended)
            with suppress(InvalidStateError):  # An abandoned call may return later.
                call_ended.set_result(None)

        def replace_blocked_thread() -> None:
            increment_max_workers(self)
            mark_ended()

        def run_call() -> Any:
            with self._idle_connections.check_out_connections() as connections:
                blocking_call = BlockingCall(connections, replace_blocked_thread)
                return blocking_call.run(partial(fn, *args, **kwargs), usage.running_calls)

        future = super().submit(run_call)
        usage.executor_futures.add(call_ended)
        future.add_done_callback(mark_ended)
        return future
