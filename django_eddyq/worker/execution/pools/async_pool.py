"""Runs `async def` tasks on one event loop, whose thread starts when the first of them is submitted."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from contextvars import Context, copy_context
from functools import partial
from queue import Empty
from time import monotonic
from typing import Any

from asgiref.sync import ThreadSensitiveContext

from django_eddyq.compat.asyncio_loops import disable_shutdown_methods
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.slot_table import SlotTable
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult
from django_eddyq.worker.execution.failures import report_internal_error
from django_eddyq.worker.execution.interruption import ThreadInterrupter
from django_eddyq.worker.execution.pools import sync_executor
from django_eddyq.worker.execution.pools.precise_event_loop import create_event_loop
from django_eddyq.worker.execution.pools.runner import JobRunner, JobSlot
from django_eddyq.worker.execution.worker_context import WorkerContext

MAX_STARTS_PER_ITERATION = 200  # After starting this many attempts, let the loop run its other callbacks.
TIMEOUT_MARGIN_SECONDS = 0.001  # So that `Attempt.has_timed_out` is true when the timer cancels the task.


class JobTask(asyncio.Task[None]):
    """The asyncio task of one job. Other jobs cannot cancel it, as cleanup code that uses `all_tasks()` would."""

    rejected_callers: tuple[Attempt, ...] = ()  # The jobs that have tried to cancel this one.

    def cancel(self, msg: Any = None) -> bool:
        caller = sync_executor.current_attempt.get(None)
        owner = self.get_context().get(sync_executor.current_attempt)
        if caller is None or caller is owner or self.done():
            return super().cancel(msg)
        calling_task = asyncio.current_task(self.get_loop())
        if isinstance(calling_task, JobTask) and owner in calling_task.rejected_callers:
            # Each of the two jobs may await the other next. Cancel the later caller, to avoid that deadlock.
            raise asyncio.CancelledError("Another job cancelled every asyncio task, as this one does.")
        self.rejected_callers += (caller,)
        return False


class AsyncRunner(JobRunner):
    def __init__(
        self,
        slot_indexes: range,
        slot_table: SlotTable,
        on_capacity_available: Callable[[], None],
        sync_thread_count: int,
        worker_context: WorkerContext,
    ) -> None:
        """`sync_thread_count` threads run the tasks' thread-sensitive `sync_to_async` calls."""
        super().__init__(slot_indexes, slot_table, on_capacity_available)
        self._sync_thread_count = sync_thread_count
        self._worker_context = worker_context
        self._free_slots = self.slots[::-1]
        self._tasks: dict[JobSlot, JobTask] = {}  # The loop itself holds tasks only weakly.
        self._is_starting_attempts = False  # Whether `_start_attempts` is running, or has scheduled itself again.
        self._is_closing = False
        self._thread: threading.Thread | None = None
        self._ping_sent_at: float | None = None
        self._blocking_attempt: Attempt | None = None

    def submit(self, attempts: Sequence[Attempt]) -> None:
        if self._thread is None:
            started: Future[None] = Future()
            self._thread = threading.Thread(target=self._run_event_loop, args=[started], name="eddyq-loop", daemon=True)
            self._thread.start()
            started.result()
        super().submit(attempts)
        self._loop.call_soon_threadsafe(self._start_attempts)

    def close(self, timeout: float) -> None:
        super().close(timeout)
        if self._thread:
            self._loop.call_soon_threadsafe(self._stop_event_loop)
            self._thread.join(timeout)

    def measure_blocked_time(self) -> float:
        """Return for how many seconds the loop has run no callback. Call it at regular intervals."""
        if (sent_at := self._ping_sent_at) is not None:
            return monotonic() - sent_at
        if self.held_job_count:
            self._ping_sent_at = monotonic()
            self._loop.call_soon_threadsafe(self._answer_ping)
        return 0

    @property
    def is_blocked_by_overdue_job(self) -> bool:
        """Whether a job that cannot be interrupted keeps all other async jobs from running."""
        return self._blocking_attempt is not None and self._is_executing(self._blocking_attempt)

    def _find_calling_job(self) -> Attempt | None:
        attempt = sync_executor.current_attempt.get(None)
        return attempt if attempt in self.get_running_attempts() else None

    def _answer_ping(self) -> None:
        self._ping_sent_at = None

    def _create_interrupter(self, slot: JobSlot, attempt: Attempt, blocked_timeout: float) -> ThreadInterrupter:
        # Cancelling a coroutine has no effect while it blocks the loop.
        is_executing = partial(self._is_executing, attempt)
        mark_blocking = partial(self._mark_blocking, attempt)
        return ThreadInterrupter(slot.thread_id, is_executing, [], mark_blocking, blocked_timeout)

    def _is_executing(self, attempt: Attempt) -> bool:
        """Return whether the loop's thread is executing the task code of `attempt` now. Callable from any thread."""
        task = asyncio.current_task(self._loop)
        return (
            task is not None and task.get_context().get(sync_executor.current_attempt) is attempt and attempt.is_in_task
        )

    def _mark_blocking(self, attempt: Attempt) -> None:
        self._blocking_attempt = attempt

    def _run_event_loop(self, started: Future[None]) -> None:
        """Run the event loop until `close` is called. `started` is resolved once it accepts attempts."""
        for slot in self.slots:
            self._register_thread(slot)
        loop = self._loop = create_event_loop()
        loop.set_default_executor(sync_executor.TrackingThreadPoolExecutor())
        # A task's cleanup code that assumes its own loop would break every later job.
        disable_shutdown_methods(loop)
        executor = sync_executor.SyncThreadExecutor(self._sync_thread_count)
        stack, context = AsyncExitStack(), Context()
        # Setup and teardown are separate tasks, because a job could cancel or await one that stayed on the loop.
        loop.run_until_complete(loop.create_task(self._enter_shared_contexts(stack, executor), context=context))
        started.set_result(None)
        while not self._is_closing:
            try:
                loop.run_forever()
            except BaseException:
                # asyncio lets SystemExit out of any task that a job has spawned. The job that awaits it sees it too.
                logger.debug("A coroutine tried to exit the worker.", exc_info=True)
            else:
                if not self._is_closing:
                    logger.warning("A task stopped the worker's event loop. The loop was started again.")
                    self._worker_context.problems.add("event_loop_stopped", "")
        try:
            loop.run_until_complete(loop.create_task(stack.aclose(), context=context))
        except Exception:
            logger.exception("A resource's teardown failed.")
        executor.shutdown()
        loop.close()

    async def _enter_shared_contexts(self, stack: AsyncExitStack, executor: sync_executor.SyncThreadExecutor) -> None:
        await stack.enter_async_context(ThreadSensitiveContext(executor=executor))
        await stack.enter_async_context(self._worker_context.resources.async_exit_stack)
        self._context = copy_context()  # Each job runs in a copy of it.

    def _stop_event_loop(self) -> None:
        self._is_closing = True
        self._loop.stop()

    def _start_attempts(self) -> None:
        """Move prefetched attempts into the free slots."""
        self._is_starting_attempts = True
        prefetch_queue, free_slots, loop, context = self._prefetch_queue, self._free_slots, self._loop, self._context
        for _ in range(MAX_STARTS_PER_ITERATION):
            if not free_slots:
                break
            try:
                attempt = prefetch_queue.get_nowait()
            except Empty:
                break
            slot = free_slots.pop()
            coroutine = self._run_attempt(slot, attempt)
            # An eager task runs until it first suspends, without waiting for a loop iteration.
            self._tasks[slot] = JobTask(coroutine, loop=loop, context=context.copy(), eager_start=True)
        else:
            loop.call_soon(self._start_attempts)
            return
        self._is_starting_attempts = False

    async def _run_attempt(self, slot: JobSlot, attempt: Attempt) -> None:
        result: AttemptResult = None
        timeout_timer = None
        has_result = False
        try:
            if self._begin_attempt(slot, attempt):
                sync_executor.current_attempt.set(attempt)
                attempt.cancel_callback = partial(self._loop.call_soon_threadsafe, self._cancel_attempt, slot, attempt)
                if attempt.stop_reason:  # `request_stop` was called before `cancel_callback` was set.
                    attempt.cancel_callback()
                if attempt.deadline_ns:
                    delay = (attempt.execution_config.timeout or 0) + TIMEOUT_MARGIN_SECONDS
                    timeout_timer = self._loop.call_later(delay, self._cancel_attempt, slot, attempt)
                result = await attempt.arun(sync_executor.wait_for_thread_calls)
                has_result = True
                # Signal receivers may have used a thread since `arun` waited.
                if attempt.thread_usage is not None:
                    await sync_executor.wait_for_thread_calls(attempt)
            else:
                result = attempt.create_release_transition()
        except BaseException as error:
            if has_result:
                report_internal_error(attempt, error)
            else:
                result = attempt.handle_internal_error(error)
        attempt.thread_usage = sync_executor.ENDED_THREAD_USAGE
        if timeout_timer:
            timeout_timer.cancel()
        if attempt.interrupter:
            attempt.interrupter.stop()
        self._free_slots.append(slot)
        self._end_attempt(slot, attempt, result)
        if not self._is_starting_attempts and not self._prefetch_queue.empty():
            # Called directly, or the slot would stay empty until all the loop's ready callbacks had run.
            self._start_attempts()

    def _cancel_attempt(self, slot: JobSlot, attempt: Attempt) -> None:
        # Only while the task's own code runs, and only once, so that its cleanup is not interrupted.
        if attempt.cancel_callback:
            attempt.cancel_callback = None
            attempt.is_stop_signalled = True
            # Cancel on behalf of that job, so that `JobTask.cancel` protects the other jobs that it awaits.
            token = sync_executor.current_attempt.set(attempt)
            self._tasks[slot].cancel()
            sync_executor.current_attempt.reset(token)
