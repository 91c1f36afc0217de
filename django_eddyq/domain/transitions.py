"""Builds the StateTransition for each way in which a claim can end other than success.

Every `now` is the store's time, in microseconds since 1970.
"""

import random

from django_eddyq.domain import history
from django_eddyq.domain.claims import RunningJob, StateTransition
from django_eddyq.domain.errors import JobExpired, UnknownTask, WorkerLost
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.values import MICROS_PER_SECOND

# A loss is counted if a job's process crashes while running it, or if its worker's lease expires while it is claimed.
ISOLATION_LOSS_THRESHOLD = 2  # A job with at least this many losses runs in an isolated process.
MAX_LOSSES = 5  # The minimum number of losses that can fail a job.
MAX_LOSS_DELAY_SECONDS = 60.0
LEASE_EXPIRED_CAUSE = "its lease expired"
SOLE_CAUSE_MESSAGE = "No other job can have caused that."  # Compared with stored histories, so it must not change.

UNKNOWN_TASK_CLASS_PATH = history.get_class_path(UnknownTask)
MIN_UNKNOWN_TASK_DELAY_SECONDS = 2
MAX_UNKNOWN_TASK_DELAY_SECONDS = 60


def build_release(job: JobRecord | RunningJob, delay: float = 0) -> StateTransition:
    """Requeue `job` to run after `delay` seconds, without counting an attempt or a loss."""
    assert job.claim is not None
    state = State.SCHEDULED if delay else State.READY
    return StateTransition(job.id, job.claim, job.queue, state, int(delay * MICROS_PER_SECOND))


def build_snooze(job: JobRecord, delay: float, *, hold_group: bool = False) -> StateTransition:
    """Schedule `job` in `delay` seconds, without counting an attempt. With `hold_group`, its group waits as long."""
    # SCHEDULED even if `delay` is 0: a ready job would keep its position, and starve the rest of its queue.
    return build_release(job, delay)._replace(state=State.SCHEDULED, hold=job.group if hold_group else "")


def build_failure(job: JobRecord, error: BaseException, now: int, retry_delay: float | None) -> StateTransition:
    """Count a failed attempt. Schedule the next in `retry_delay` seconds, or fail the job if that is None."""
    return build_release(job, retry_delay or 0)._replace(
        state=State.FAILED if retry_delay is None else State.SCHEDULED,
        attempts=1,
        history=_append_to_history(job, error, now, job.attempts + 1),
    )


def build_cancellation(job: JobRecord, error: BaseException, now: int) -> StateTransition:
    """Count the attempt that `error` ended, and cancel the job."""
    return build_failure(job, error, now, None)._replace(state=State.CANCELLED)


def build_expiry(job: JobRecord, now: int) -> StateTransition:
    """Cancel a job that was claimed after its `expires` time, without counting an attempt."""
    error = JobExpired("The job expired before it could start.")
    new_history = _append_to_history(job._replace(started_at=None), error, now)
    return build_release(job)._replace(state=State.CANCELLED, history=new_history)


def build_interruption(job: JobRecord, error: BaseException, now: int) -> StateTransition:
    """Requeue a job that its worker interrupted. Record `error` in its history, but count no attempt or loss."""
    return build_release(job)._replace(history=_append_to_history(job, error, now))


def build_loss(job: JobRecord, cause: str, now: int, *, is_sole_cause: bool = False) -> StateTransition:
    """Count a loss and requeue the job. `is_sole_cause` means that no other job can have ended the process.

    The job fails instead once it has MAX_LOSSES losses and no other job can have caused the last two.
    """
    loss_count = job.losses + 1
    message = f"Worker {job.worker} was lost: {cause}."
    if is_sole_cause:
        message += f" {SOLE_CAUSE_MESSAGE}"
    transition = build_release(job)
    if loss_count >= MAX_LOSSES and is_sole_cause and _was_sole_cause_of_last_loss(job):
        message += f" It has been lost {loss_count} times, so the job itself probably crashes its process."
        transition = transition._replace(state=State.FAILED)
    elif loss_count > MAX_LOSSES:
        # Exponential backoff with full jitter separates jobs that are lost together, as when one kills the container.
        max_delay = min(2.0 ** min(loss_count - MAX_LOSSES, 10), MAX_LOSS_DELAY_SECONDS)
        transition = build_release(job, random.uniform(0, max_delay))
    return transition._replace(losses=1, history=_append_to_history(job, WorkerLost(message), now))


def build_unknown_task_release(job: JobRecord, error: UnknownTask, now: int) -> StateTransition:
    """Requeue `job` for a worker that has its task. Only the latest UnknownTask stays in its history.

    The delay is a quarter of the job's age, within bounds: short during a deploy, and long once the job is old.
    """
    age_seconds = (now - job.enqueued_at) / MICROS_PER_SECOND
    delay = min(max(age_seconds / 4, MIN_UNKNOWN_TASK_DELAY_SECONDS), MAX_UNKNOWN_TASK_DELAY_SECONDS)
    previous = history.parse_history(job.history)
    records = [record for record in previous if record.exception_class_path != UNKNOWN_TASK_CLASS_PATH]
    records.append(history.HistoryRecord(None, job.worker, None, now, *history.describe_exception(error)))
    return build_release(job, delay)._replace(history=history.serialize_history(records))


def _was_sole_cause_of_last_loss(job: JobRecord) -> bool:
    _, message = history.get_latest_error(job.history)
    return message.endswith(SOLE_CAUSE_MESSAGE)


def _append_to_history(job: JobRecord, error: BaseException, now: int, attempt: int | None = None) -> str:
    """Return the stored history of `job` with a new record for `error`."""
    record = history.HistoryRecord(attempt, job.worker, job.started_at, now, *history.describe_exception(error))
    return history.serialize_history([*history.parse_history(job.history), record])
