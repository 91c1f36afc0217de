"""The state of one attempt that several threads share: its job, its deadline, and the requests to stop it.

A timeout or a cancellation stops a task in stages:

1. `should_stop` becomes true, and an `async def` task is cancelled.
2. STOP_TIMEOUT seconds later, a ThreadInterrupter cancels the task's query and raises TaskInterrupted in its thread.
3. If the thread of a `def` task stays blocked in C, the interrupter ends the attempt without it.
4. If the attempt still has not ended, the supervisor replaces the process.
"""

import threading
from collections.abc import Callable
from enum import Enum
from time import monotonic_ns
from typing import Any

from django_eddyq.domain import transitions
from django_eddyq.domain.claims import ClaimedRow, JobSuccess, StateTransition
from django_eddyq.domain.errors import JobTimeout, WorkerStopped
from django_eddyq.domain.jobs import JobRecord
from django_eddyq.worker.execution.claim import Claim
from django_eddyq.worker.execution.execution_config import ExecutionConfig
from django_eddyq.worker.execution.interruption import STOP_TIMEOUT, ThreadInterrupter


class StopReason(Enum):
    CANCEL = "cancel"  # The job was cancelled.
    LEASE_LOSS = "lease_loss"  # The lease of an in-process worker has expired, so another worker may run the job too.
    SHUTDOWN = "shutdown"  # The worker is shutting down, and its grace period has ended.


def create_timeout_error(timeout: float | None) -> JobTimeout:
    """Return the error for an attempt that exceeded `timeout` seconds. None means that the value is unknown."""
    duration = f" of {timeout:g} s" if timeout else ""
    return JobTimeout(f"The attempt ran past its timeout{duration}.")


class AttemptState:
    """The base class of Attempt. Attributes that end in `_ns` are `time.monotonic_ns()` values, or 0 if unset."""

    # These are class attributes so that creating an attempt does not have to set them.
    started_at_ns = 0  # Set by the runner.
    deadline_ns = 0  # When the timeout expires. Set by the runner.
    cancel_requested_at_ns = 0  # For a cancellation or a lease loss.
    stop_reason: StopReason | None = None
    # Whether the task has seen `should_stop`, or was cancelled or interrupted. A return is then no success.
    is_stop_signalled = False
    is_in_task = False  # Whether the task's own code is running. Only then may its thread be interrupted.
    interrupter: ThreadInterrupter | None = None  # Set by the runner when the task ignores a request to stop.
    cancel_callback: Callable[[], object] | None = None  # Cancels an `async def` task. Callable from any thread.
    thread_usage: Any = None  # A ThreadUsage, once an `async def` task has sent a call to another thread.
    committed_success: JobSuccess | None = None  # Set once an atomic task's transaction has stored the job's success.

    def __init__(self, claimed_row: ClaimedRow, claim: Claim, execution_config: ExecutionConfig) -> None:
        self.claimed_row = claimed_row
        self.claim = claim
        self.execution_config = execution_config

    def build_job_record(self) -> JobRecord:
        started_at = self.started_at_ns // 1000 + self.claim.clock_offset
        return self.claim.create_job_record(self.claimed_row, started_at)

    def create_release_transition(self, delay: float = 0) -> StateTransition:
        """Return the transition that requeues the job after `delay` seconds, with no attempt spent and no history."""
        return transitions.build_release(self.build_job_record(), delay)

    def create_shutdown_transition(self) -> StateTransition:
        """Return the transition that requeues the job, and records in its history that a shutdown stopped it."""
        error = WorkerStopped(f"Worker {self.claim.request.worker} was shutting down.")
        return transitions.build_interruption(self.build_job_record(), error, self.claim.get_store_time())

    def request_stop(self, reason: StopReason) -> None:
        """Ask the task to stop, from any thread. The first `reason` is kept."""
        if reason is not StopReason.SHUTDOWN:
            self.cancel_requested_at_ns = self.cancel_requested_at_ns or monotonic_ns()
        self.stop_reason = self.stop_reason or reason
        if cancel_task := self.cancel_callback:
            cancel_task()

    def should_stop(self) -> bool:
        """Implement `TaskContext.should_stop`: return True after a cancellation or a timeout, or during a shutdown."""
        if self.stop_reason or self.claim.worker_context.is_stopping or self.has_timed_out():
            self.is_stop_signalled = True
        return self.is_stop_signalled

    def should_stop_immediately(self) -> bool:
        """Like `should_stop`, but a shutdown counts only once its grace period has ended. Streams use this."""
        if self.stop_reason or self.has_timed_out():
            self.is_stop_signalled = True
            return True
        return False

    def has_timed_out(self) -> bool:
        return 0 < self.deadline_ns < monotonic_ns()

    def is_overdue(self) -> bool:
        """Return whether STOP_TIMEOUT seconds have passed since the attempt timed out or was cancelled."""
        cutoff_ns = monotonic_ns() - STOP_TIMEOUT * 1e9
        return 0 < self.deadline_ns < cutoff_ns or 0 < self.cancel_requested_at_ns < cutoff_ns

    def acquire_result_ownership(self) -> bool:
        """Return True on the first thread that calls this, every time, and False on any other.

        Both the task's thread and its interrupter can end an interrupted attempt, and only one of them may.
        """
        thread_id = threading.get_ident()
        # dict.setdefault is atomic, so an attempt needs no lock.
        owner_id: int = vars(self).setdefault("_result_owner_id", thread_id)
        return owner_id == thread_id
