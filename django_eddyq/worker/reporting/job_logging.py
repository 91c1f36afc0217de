"""Logs the attempts that did not succeed, and sends `task_finished` for failed and cancelled jobs."""

import logging
import sys
from contextlib import suppress
from contextvars import ContextVar
from traceback import format_exception
from typing import Any

from django_eddyq.compat.django_tasks import SIGNAL_MODULES
from django_eddyq.domain import history
from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.jobs import JobRecord, State, unpack_tags
from django_eddyq.domain.values import MICROS_PER_SECOND, sanitize_text
from django_eddyq.tasks import registry, signals
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.worker.base.diagnostics.exception_chain import create_exception_class, get_traceback
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.diagnostics.redaction import (
    redact_exception,
    redact_job_log_record,
    redact_job_secrets,
)

MAX_LOGGED_TRACEBACK_BYTES = 100_000
MAX_TASK_NAME_LENGTH = 300

# While task_finished is being sent for a job that did not succeed: its state, and the exception that the queue logged.
_reported_failure: ContextVar[tuple[State, BaseException | None] | None] = ContextVar("eddyq_reported", default=None)


def _filter_framework_record(record: logging.LogRecord) -> bool:
    """Adjust the error that Django's own receiver logs for every FAILED status.

    A cancelled or expired job has that status but is not an error, so its record is dropped. A failed job's record
    gets the exception object that the queue logged, which is masked and which Sentry deduplicates.
    """
    if record.levelno < logging.ERROR or (reported := _reported_failure.get()) is None:
        return True
    state, error = reported
    record.exc_info = None if error is None else (type(error), error, get_traceback(error))
    return state != State.CANCELLED


# send_robust() logs a receiver's error there, with the job's exception as its context.
logging.getLogger("django.dispatch").addFilter(redact_job_log_record)
for _module in SIGNAL_MODULES:
    _module.logger.addFilter(_filter_framework_record)


def configure_stderr_logging(verbosity: int = 1) -> None:
    """Log to stderr at a management command's `verbosity`, unless the project's LOGGING has a handler."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s [%(process)d] %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logger.level or {0: logging.WARNING, 1: logging.INFO}.get(verbosity, logging.DEBUG))
    # With no handler, Python would print django-tasks' own record of each failure. The level is CRITICAL because
    # `TaskSignal.should_send` would otherwise send signals for this handler's sake.
    backport_logger = logging.getLogger("django_tasks")
    if not backport_logger.hasHandlers():
        backport_logger.addHandler(logging.NullHandler(logging.CRITICAL))


def report_transition(job: JobRecord, transition: StateTransition, error: BaseException | None = None) -> None:
    """Log `transition` if it added to the job's history, and send task_finished if it ended the job.

    `error` is the exception that caused it, if any. Never raises: the caller may have yet to store `transition`, and an
    exception here would make the job run again.
    """
    if transition.history is None:
        return
    logged_error = None
    # A supervisor must not import a task, which may be what crashed its worker. Without the task's name, every
    # positional string counts as a secret.
    job_to_mask = job if registry.is_registered(job.task) else job._replace(task="", options="")
    try:
        with redact_job_secrets(job_to_mask):
            entry = history.parse_history(transition.history)[-1]
            logged_error = _log_transition(job, transition, entry, error)
    except BaseException as logging_error:
        _log_reporting_error(job, transition, logging_error)
    if transition.state in (State.FAILED, State.CANCELLED):
        token = _reported_failure.set((transition.state, logged_error))
        try:
            finished_job = job._replace(
                state=transition.state,
                attempts=job.attempts + transition.attempts,
                history=transition.history,
                finished_at=history.parse_history(transition.history)[-1].finished_at,
            )
            with redact_job_secrets(job_to_mask):
                _send_finished_signal(JobHandle(finished_job), transition.state, error)
        except BaseException as signal_error:
            _log_reporting_error(job, transition, signal_error)
        finally:
            _reported_failure.reset(token)


def _log_reporting_error(job: JobRecord, transition: StateTransition, reporting_error: BaseException) -> None:
    """Log class names only: exception messages may contain secrets, and masking them may be what raised."""
    with suppress(BaseException):
        level = logging.ERROR if transition.state == State.FAILED else logging.WARNING
        template = "Job %s (%s) is %s after %s. Reporting that raised %s; see the job's history for details."
        job_error_path, _ = history.get_latest_error(transition.history or "")
        arguments = (
            job.id,
            sanitize_text(job.task, MAX_TASK_NAME_LENGTH),
            str(transition.state),
            job_error_path,
            history.get_class_path(type(reporting_error)),
        )
        try:
            logger.log(level, template, *arguments)
        except BaseException:
            print(template % arguments, file=sys.stderr)


def _log_transition(
    job: JobRecord, transition: StateTransition, entry: history.HistoryRecord, error: BaseException | None
) -> BaseException | None:
    """Log the history `entry` that `transition` added. Return the masked exception that was logged, if any."""
    if transition.state == State.FAILED:
        level, description = logging.ERROR, "failed for good"
    elif transition.state == State.CANCELLED:
        level, description = logging.INFO, "was cancelled"
    elif entry.attempt:
        delay_seconds = transition.delay / MICROS_PER_SECOND
        level, description = logging.WARNING, f"failed and will be retried in {delay_seconds:.1f} s"
    else:
        level, description = logging.WARNING, "was put back"
    module, _, class_name = entry.exception_class_path.rpartition(".")
    message, logged_error = entry.message, None
    if level == logging.ERROR:
        # Error trackers group by exception, so they get one even if nothing was raised here.
        if error is None:
            error = create_exception_class(module, class_name)(message)
        logged_error = redact_exception(error)
        # A handler could fail on a huge or unencodable traceback, so log the history's sanitized text instead.
        if not _is_loggable(logged_error):
            message, logged_error = f"{message}\n{entry.traceback}", None
    logger.log(
        level,
        "Job %s (%s, queue %s%s) %s: %s: %s",
        job.id,
        sanitize_text(job.task, MAX_TASK_NAME_LENGTH),
        job.queue,
        f", attempt {entry.attempt}" if entry.attempt else "",
        description,
        class_name,
        message,
        exc_info=None if logged_error is None else (type(logged_error), logged_error, get_traceback(logged_error)),
        extra={
            "job_id": job.id,
            "job_task": job.task,
            "job_queue": job.queue,
            "job_attempt": entry.attempt,
            "job_state": str(transition.state),
            "job_group": job.group,
            "job_tags": unpack_tags(job.tags),
            "job_worker": job.worker,
        },
    )
    return logged_error


def _is_loggable(error: BaseException) -> bool:
    try:
        return len("".join(format_exception(error)).encode()) <= MAX_LOGGED_TRACEBACK_BYTES
    except UnicodeEncodeError:
        return False


def _send_finished_signal(job: JobHandle[Any], state: State, error: BaseException | None) -> None:
    # Django's own receiver logs every FAILED status as an error, which a cancellation is not.
    if state == State.CANCELLED and not signals.task_finished.has_receivers():
        return
    if error is None:
        signals.task_finished.send(job)
        return
    traceback = get_traceback(error)
    try:
        raise error
    except BaseException:
        # Receivers read sys.exc_info(). The raise has added this frame to the traceback, so restore it.
        BaseException.with_traceback(error, traceback)
        signals.task_finished.send(job)
