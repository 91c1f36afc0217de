"""One run of one claimed job: calls the task, and turns its return value or exception into an AttemptResult.

1. A Fetcher (`worker/fetching/`) claims jobs, and the JobDispatcher passes their rows to `create_attempts`.
2. A JobRunner (`pools/`) gives each Attempt a slot, and calls `run` for a `def` task or `arun` for an `async def` one.
3. A return value becomes a JobSuccess in `_create_success`. An exception becomes a StateTransition in `failures.py`.
4. The runner passes that result to `Claim.submit_result`, which queues it for the Completer (`worker/reporting/`).
5. The Completer stores it with the store's `complete_jobs` or `apply_transitions`, fenced by the claim's token.

An `atomic=True` task that succeeds skips 4 and 5: its own transaction stores the success (`atomic.py`).
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from time import monotonic_ns
from types import TracebackType
from typing import Any

from asgiref.sync import sync_to_async

from django_eddyq.compat.cpython_threads import get_thread_frame
from django_eddyq.domain import transitions
from django_eddyq.domain.claims import (
    ID_INDEX,
    OPTIONS_INDEX,
    PAYLOAD_INDEX,
    RUN_AT_INDEX,
    TASK_INDEX,
    ClaimedRow,
    JobSuccess,
    StateTransition,
)
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import InvalidValue, JobCancelled, UnknownTask, WorkerLost
from django_eddyq.domain.jobs import State
from django_eddyq.tasks import signals
from django_eddyq.tasks.base.encoding import encode_value
from django_eddyq.tasks.context import TaskContext
from django_eddyq.tasks.resources import JobResources
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.worker.execution import failures
from django_eddyq.worker.execution.atomic import open_fenced_transaction
from django_eddyq.worker.execution.attempt_state import AttemptState, StopReason, create_timeout_error
from django_eddyq.worker.execution.claim import Claim
from django_eddyq.worker.execution.connections.connection_cleanup import TransactionLeftOpen
from django_eddyq.worker.execution.execution_config import get_execution_configs
from django_eddyq.worker.execution.interruption import TaskInterrupted
from django_eddyq.worker.reporting.job_logging import report_transition
from django_eddyq.worker.reporting.stream_buffer import StreamBuffer

AttemptResult = JobSuccess | StateTransition | None
"""What to store for the job. None if an atomic task has stored its own success or has lost its claim, or if a Chunk or
an interrupter submits the result instead."""


class Unfinished(BaseException):
    """Ends the attempt with `transition`, although the task raised nothing. Only the worker raises it."""

    def __init__(self, transition: StateTransition) -> None:
        self.transition = transition


class Attempt(AttemptState):
    """Runs one job once. The subclass Chunk runs several jobs in one call."""

    _stream_buffer: StreamBuffer | None = None  # Created when the task first yields or sets its progress.

    # Running a `def` task

    def run(self, has_open_transaction: Callable[[], bool]) -> AttemptResult:
        """Run the task on this thread. `has_open_transaction` returns whether it left a transaction open."""
        should_send_signals = self.claim.has_signal_receivers
        try:
            if self.execution_config.is_direct_call and not should_send_signals:
                # The fast path: `_call_with_middleware` without the features that this task does not use.
                args, kwargs = decode_value(self.claimed_row[PAYLOAD_INDEX])
                try:
                    self.is_in_task = True
                    return_value = self.execution_config.task_function(*args, **kwargs)
                finally:
                    # Inline, because TaskInterrupted could be raised on entry to a helper, before the flag is cleared.
                    self.is_in_task = False
                    if self.interrupter:
                        self.interrupter.clear_pending_exception()
            else:
                return_value = self._call_with_middleware()
            if has_open_transaction():
                raise TransactionLeftOpen
            success = self.committed_success or self._create_success(return_value)
        except BaseException as error:
            if self.interrupter and not self.acquire_result_ownership():
                return None  # The interrupter has called `end_blocked_attempt`, and submits that result.
            return self.handle_failure(error)
        if should_send_signals:
            self._send_success_signal(success)
        return None if self.committed_success else success

    def _call_with_middleware(self) -> Any:
        """Return the task's return value. An atomic task's goes into `committed_success` instead."""
        context, resources = self._create_task_context()
        if self.claim.has_signal_receivers:
            signals.task_started.send(context.task_result)
        if self.execution_config.takes_context:
            context.preload_callback_batch()
        with ExitStack() as stack:
            for middleware in self.execution_config.middleware:
                stack.enter_context(middleware.execute(context))
            if not self.execution_config.is_atomic:
                return self._call_with_resources(context, resources)
            with open_fenced_transaction(self.claim.store, on_commit=self._record_commit) as complete_job:
                return_value = self._call_with_resources(context, resources)
                complete_job(self._create_success(return_value))
        # Also reached when middleware suppresses an exception. A task that is not atomic then succeeds with None.
        if self.execution_config.is_atomic and not self.committed_success:
            raise RuntimeError("The task's transaction was rolled back, and middleware swallowed the cause.")
        return None

    def _record_commit(self, success: JobSuccess) -> None:
        self.committed_success = success

    def _call_with_resources(self, context: TaskContext, resources: JobResources) -> Any:
        """Call the task, tear down its resources, and wait until its stream is stored."""
        try:
            with resources.job_scope.exit_stack:
                try:
                    self.is_in_task = True
                    return_value = self._call_task(context)
                    if self.execution_config.is_streaming:
                        return self._get_stream_buffer().consume_generator(return_value)
                    return return_value
                finally:
                    self.is_in_task = False
                    if self.interrupter:
                        self.interrupter.clear_pending_exception()
        finally:
            if self._stream_buffer:
                self._stream_buffer.flush()

    # Running an `async def` task

    async def arun(self, wait_for_thread_calls: Callable[[Attempt], Awaitable[bool]]) -> AttemptResult:
        """Run the task on this event loop.

        `wait_for_thread_calls` waits for its calls on other threads, and returns whether they left a transaction open.
        """
        should_send_signals = self.claim.has_signal_receivers
        try:
            try:
                if self.execution_config.is_direct_call and not should_send_signals:
                    args, kwargs = decode_value(self.claimed_row[PAYLOAD_INDEX])
                    self.is_in_task = True
                    return_value = await self.execution_config.task_function(*args, **kwargs)
                else:
                    return_value = await self._acall_with_middleware()
            finally:
                self.is_in_task = False
                self.cancel_callback = None
                if self.interrupter:
                    self.interrupter.clear_pending_exception()
                has_open_transaction = self.thread_usage is not None and await wait_for_thread_calls(self)
            if has_open_transaction:
                raise TransactionLeftOpen
            success = self._create_success(return_value)
        except BaseException as error:
            # On a thread, because log handlers may block. Receivers may use the ORM, so they get the job's SyncThread.
            has_receivers = signals.task_finished.has_receivers()
            return await sync_to_async(self.handle_failure, thread_sensitive=has_receivers)(error)
        if should_send_signals:
            with suppress(asyncio.CancelledError):  # The job has succeeded, even if this coroutine is cancelled now.
                await _send_without_blocking_loop(signals.task_finished, self._send_success_signal, success)
        return success

    async def _acall_with_middleware(self) -> Any:
        context, resources = self._create_task_context()
        if self.claim.has_signal_receivers:
            await _send_without_blocking_loop(signals.task_started, signals.task_started.send, context.task_result)
        if self.execution_config.takes_context:
            await context.preload_batch_and_parents()
        async with AsyncExitStack() as stack:
            for middleware in self.execution_config.middleware:
                context_manager = middleware.aexecute(context)
                if isinstance(context_manager, AbstractAsyncContextManager):
                    await stack.enter_async_context(context_manager)
                else:
                    stack.enter_context(context_manager)
            stack.enter_context(resources.job_scope.exit_stack)
            await stack.enter_async_context(resources.job_scope.async_exit_stack)
            try:
                self.is_in_task = True
                coroutine_or_generator = self._call_task(context)
                if self.execution_config.is_streaming:
                    return await self._get_stream_buffer().aconsume_generator(coroutine_or_generator)
                return await coroutine_or_generator
            finally:
                self.is_in_task = False
                if self._stream_buffer:
                    await self._stream_buffer.aflush()

    # Used for both kinds of task

    def _create_task_context(self) -> tuple[TaskContext, JobResources]:
        """Return the task's context and resources, or raise Unfinished if the job has expired."""
        job, now = self.build_job_record(), self.claim.get_store_time()
        if self.execution_config.has_expired(job, now):
            raise Unfinished(transitions.build_expiry(job, now))
        resources = JobResources(self.claim.worker_context.resources, self.execution_config.is_async)
        return TaskContext(JobHandle(job), self.should_stop, resources, self._set_progress), resources

    def _call_task(self, context: TaskContext) -> Any:
        args, kwargs = decode_value(self.claimed_row[PAYLOAD_INDEX])
        if self.execution_config.takes_context:
            return self.execution_config.task_function(context, *args, **kwargs)
        return self.execution_config.task_function(*args, **kwargs)

    def _get_stream_buffer(self) -> StreamBuffer:
        if self._stream_buffer is None:
            claim = self.claim
            schedule_write = claim.worker_context.publish_stream
            self._stream_buffer = StreamBuffer(self, claim.store, claim.token, schedule_write)
        return self._stream_buffer

    def _set_progress(self, done: Any, total: Any, message: Any) -> None:
        self._get_stream_buffer().set_progress(done, total, message)

    # Deciding the result

    def _create_success(self, return_value: Any) -> JobSuccess:
        """Return the JobSuccess for `return_value`. Raise instead if the task returned but has not succeeded."""
        claim, row, config = self.claim, self.claimed_row, self.execution_config
        if self.deadline_ns and self.has_timed_out():
            raise create_timeout_error(config.timeout)
        if self.is_stop_signalled:
            # The task returned because it was asked to stop, so its work is incomplete.
            if self.stop_reason is StopReason.CANCEL:
                raise JobCancelled("The job was cancelled.")
            if self.stop_reason is StopReason.LEASE_LOSS:
                raise WorkerLost("The worker's lease expired.")
            if claim.worker_context.is_stopping:
                raise Unfinished(self.create_shutdown_transition())
            # The store rejected a stream write because the job was rescued. The rescue is already in its history.
            raise Unfinished(self.create_release_transition())
        encoded_result = "null"
        if return_value is not None:
            try:
                action = f"store the result of {row[TASK_INDEX]}"
                encoded_result = encode_value(return_value, action, "result", config.uses_django_values)
            except InvalidValue as error:
                # No retry: the task's work is complete, and would be done twice.
                failure = transitions.build_failure(self.build_job_record(), error, claim.get_store_time(), None)
                raise Unfinished(failure) from None
        started_at = self.started_at_ns // 1000 + claim.clock_offset
        finished_at = monotonic_ns() // 1000 + claim.clock_offset
        claim.queue_metrics.succeeded_wait_times.append(started_at - row[RUN_AT_INDEX])
        return row[ID_INDEX], claim.token, started_at, finished_at, encoded_result

    def handle_success(self, return_value: Any) -> AttemptResult:
        """Return the result for a member of a Chunk, whose call produced `return_value` for this job."""
        try:
            success = self._create_success(return_value)
        except BaseException as error:
            return self.handle_failure(error)
        if self.claim.has_signal_receivers:
            self._send_success_signal(success)
        return success

    def handle_failure(self, error: BaseException) -> StateTransition | None:
        """Return the job's transition after `error`, and log and count it. Never raises."""
        try:
            transition = error.transition if type(error) is Unfinished else None
            return failures.handle_task_error(self, error, transition)
        except BaseException as internal_error:
            return self.handle_internal_error(internal_error, type(error))

    def handle_internal_error(
        self, error: BaseException, task_error_class: type | None = None
    ) -> StateTransition | None:
        """Return the job's transition after the worker's own code raised `error`."""
        return failures.handle_internal_error(self, error, task_error_class)

    def end_blocked_attempt(self, thread_id: int) -> AttemptResult:
        """Fail the attempt from its interrupter's thread, with a traceback that shows where `thread_id` is blocked."""
        frame, traceback = get_thread_frame(thread_id), None
        # From the innermost frame outwards, up to this module's call of the task.
        while frame and frame.f_globals is not globals():
            traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 0)
            frame = frame.f_back
        return self.handle_failure(TaskInterrupted().with_traceback(traceback))

    def _send_success_signal(self, success: JobSuccess) -> None:
        """Send `task_finished`. Unless the task is atomic, the store does not have `success` yet."""
        *_, finished_at, encoded_result = success
        job = self.build_job_record()
        job = job._replace(
            state=State.SUCCEEDED, attempts=job.attempts + 1, finished_at=finished_at, result=encoded_result
        )
        try:
            signals.task_finished.send(JobHandle(job))
        except BaseException as error:
            failures.report_internal_error(self, error)


async def _send_without_blocking_loop(signal: signals.TaskSignal, send: Callable[[Any], None], argument: Any) -> None:
    """Call `send(argument)`, on a thread if the project has connected receivers to `signal`."""
    if signal.has_receivers():
        await sync_to_async(send)(argument)
    else:
        send(argument)


def create_attempts(rows: Iterable[ClaimedRow], claim: Claim) -> list[Attempt]:
    """Return an Attempt for each of `rows`. A job whose task this process cannot load is requeued instead."""
    configs = get_execution_configs(claim.request.queue)
    attempts = []
    logged_task_names = set()
    for row in rows:
        try:
            attempts.append(Attempt(row, claim, configs[row[TASK_INDEX], row[OPTIONS_INDEX]]))
        except UnknownTask as error:
            job = claim.create_job_record(row)
            transition = transitions.build_unknown_task_release(job, error.with_traceback(None), claim.get_store_time())
            # Log each task once per claim, and no job that was requeued for this reason before.
            if job.task not in logged_task_names and transitions.UNKNOWN_TASK_CLASS_PATH not in job.history:
                logged_task_names.add(job.task)
                report_transition(job, transition)
            claim.submit_result(transition)
    return attempts
