"""Decides whether an attempt's exception retries, fails, cancels or requeues its job, and logs it."""

import asyncio
from contextlib import suppress
from dataclasses import FrozenInstanceError
from time import monotonic_ns

from django_eddyq.domain import transitions
from django_eddyq.domain.claims import ID_INDEX, StateTransition
from django_eddyq.domain.errors import JobCancelled, Snooze
from django_eddyq.domain.history import get_class_path
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.tasks.enqueue.batches import MemberCancelled
from django_eddyq.worker.base.diagnostics.exception_chain import copy_chain, create_exception_class, is_formattable
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.diagnostics.redaction import drop_worker_frames, redact_job_secrets
from django_eddyq.worker.execution.atomic import ClaimLost, TransactionConflict
from django_eddyq.worker.execution.attempt_state import AttemptState, StopReason, create_timeout_error
from django_eddyq.worker.reporting.job_logging import report_transition


def handle_task_error(
    attempt: AttemptState, error: BaseException, transition: StateTransition | None = None
) -> StateTransition | None:
    """Return the job's transition after `error`, or None if there is nothing to store. Log and count it.

    `transition` is given if the worker has already chosen it, and raised `error` only to end the attempt.
    """
    claim = attempt.claim
    job, now = attempt.build_job_record(), claim.get_store_time()
    error = _get_original_error(error)
    drop_worker_frames(error)
    if not is_formattable(error):
        error = copy_chain(error, str)
    if attempt.committed_success:
        # An on_commit hook or middleware raised. The job's success is stored, so it must not run again.
        with redact_job_secrets(job):
            logger.error("Job %s (%s) raised after its transaction committed.", job.id, job.task, exc_info=error)
        return None
    if isinstance(error, ClaimLost):
        logger.warning("Job %s (%s) lost its claim, so its transaction was rolled back.", job.id, job.task)
        return None
    reported_error: BaseException | None = None
    if transition is None:
        transition, error = _choose_transition(attempt, job, error, now)
        if transition.state == State.FAILED:
            claim.store.jobs.save_exception(job.id, error)
        # A snooze is no error, unless a cancellation or a timeout has made it spend an attempt.
        if transition.attempts or not isinstance(error, Snooze):
            reported_error = error
    claim.queue_metrics.record_transition(job, transition)
    report_transition(job, transition, reported_error)
    return transition


def _choose_transition(
    attempt: AttemptState, job: JobRecord, error: BaseException, now: int
) -> tuple[StateTransition, BaseException]:
    """Return the job's transition and the exception to report. The first case that applies decides."""
    config = attempt.execution_config
    if attempt.stop_reason is StopReason.CANCEL or isinstance(error, MemberCancelled):
        cancellation = _chain_cause(JobCancelled("The job was cancelled."), error)
        return transitions.build_cancellation(job, cancellation, now), error
    if attempt.stop_reason is StopReason.LEASE_LOSS:
        # The same transition as a rescue's. The store applies whichever arrives first.
        return transitions.build_loss(job, transitions.LEASE_EXPIRED_CAUSE, now), error
    if attempt.has_timed_out():
        timeout_error = _chain_cause(create_timeout_error(config.timeout), error)
        return config.create_error_transition(job, timeout_error, now), timeout_error
    if isinstance(error, TransactionConflict):
        return transitions.build_interruption(job, error, now), error
    if isinstance(error, Snooze):
        snooze = transitions.build_snooze(job, error.after, hold_group=error.group)
        transition = config.apply_expiry(job, snooze, now)
        if snoozed_group := transition.hold:
            attempt.claim.worker_context.snoozed_groups[snoozed_group] = monotonic_ns() + transition.delay * 1000
        return transition, error
    if isinstance(error, asyncio.CancelledError) and attempt.stop_reason is StopReason.SHUTDOWN:
        return attempt.create_shutdown_transition(), error
    return config.create_error_transition(job, error, now), error


def handle_internal_error(
    attempt: AttemptState, error: BaseException, task_error_class: type | None
) -> StateTransition | None:
    """Return the job's transition after the worker's own code raised `error`. It spends an attempt.

    The task may have run, so a plain requeue could repeat it forever. `task_error_class` is the class of the task's
    exception, if the worker was handling one. Only classes are used, since reading either exception may raise again.
    """
    report_internal_error(attempt, error)
    if attempt.committed_success:
        return None
    error_class = task_error_class or type(error)
    substitute_class = create_exception_class(error_class.__module__, error_class.__qualname__)
    substitute = substitute_class(
        f"The worker raised {get_class_path(type(error))} while handling this attempt. See its log."
    )
    job, now = attempt.build_job_record(), attempt.claim.get_store_time()
    try:
        transition = attempt.execution_config.create_error_transition(job, substitute, now)
    except Exception:
        # The stored history may be unreadable, so fail the job with a new one.
        job = job._replace(history="")
        transition = transitions.build_failure(job, substitute, now, None)
    with suppress(BaseException):
        attempt.claim.queue_metrics.record_transition(job, transition)
        report_transition(job, transition)
    return transition


def report_internal_error(attempt: AttemptState, error: BaseException) -> None:
    """Log an `error` of the worker's own code, and show it in `health()`. It does not affect the job's result."""
    job_id = attempt.claimed_row[ID_INDEX]
    attempt.claim.worker_context.problems.add("internal_error", job_id, get_class_path(type(error)))
    with suppress(BaseException), redact_job_secrets(attempt.build_job_record()):
        logger.error("Internal error while handling job %s.", job_id, exc_info=error)


def _get_original_error(error: BaseException) -> BaseException:
    """Return the frozen exception that `error` replaced when contextlib assigned its `__traceback__`, if any."""
    while type(error) is FrozenInstanceError and "'__traceback__'" in str(error) and error.__context__ is not None:
        error = error.__context__
    return error


def _chain_cause(error: BaseException, cause: BaseException) -> BaseException:
    """Return `error` chained to `cause`, which shows where the task stopped, or `cause` if the classes are equal."""
    if type(cause) is type(error):
        return cause
    error.__cause__ = cause
    return error
