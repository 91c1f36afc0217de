"""Exceptions that tasks raise, and those the queue raises or records."""

from datetime import timedelta

from django_eddyq.domain.values import parse_seconds


class Fail(Exception):
    """Raise in a task to fail its job permanently, even if attempts remain."""


class Retry(Exception):
    """Raise in a task to count a failed attempt and run again, in `after` seconds or else after the backoff."""

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        if not isinstance(message, str):
            raise TypeError(f"Retry takes its delay by name: write Retry(after={message!r}).")
        super().__init__(message or "The task asked for a retry.")
        self.after = None if after is None else parse_seconds(after, "Retry(after=…)")


class Snooze(Exception):
    """Raise in a task to run again in `after` seconds, without counting an attempt.

    With `group=True`, no other job of its group starts in that time either.
    """

    def __init__(self, after: float | timedelta, group: bool = False) -> None:
        super().__init__(after)
        self.group = group
        self.after = parse_seconds(after, "Snooze(after=…)")


class EddyqError(Exception):
    """Base of the errors that the queue itself raises or records."""


class InvalidValue(EddyqError, TypeError, ValueError):
    """An argument, result or metadata value cannot be stored without changing it."""


class StoreUnavailable(EddyqError, ConnectionError):
    """A store did not respond, or rejected the call."""


class QueueFull(EddyqError):
    """The queue is at its CAPACITY. Nothing was enqueued."""


class JobFailed(EddyqError):
    """The awaited job failed. The attributes describe the exception that ended it."""

    def __init__(self, job_id: str, exception_class_path: str, message: str, traceback: str) -> None:
        super().__init__(job_id, exception_class_path, message, traceback)
        self.job_id, self.exception_class_path, self.message, self.traceback = self.args

    def __str__(self) -> str:
        return f"Job {self.job_id} failed with {self.exception_class_path}: {self.message}"


class JobCancelled(EddyqError):
    """The job was cancelled."""


class JobExpired(JobCancelled):
    """The job had not started by its `expires` time."""


class StreamRestarted(EddyqError):
    """The job is being run again, so the items read so far are invalid. Read again from offset 0."""


class StreamExpired(EddyqError):
    """The job's items are no longer stored."""


class JobTimeout(EddyqError, TimeoutError):
    """An attempt ran past its timeout."""


class WorkerLost(EddyqError):
    """The process that had claimed the job died, or stopped renewing its lease."""


class WorkerStopped(EddyqError):
    """The job was requeued before it ended, because its worker was shutting down or had to be killed."""


class UnknownTask(EddyqError, LookupError):
    """No task of this name is declared in this process."""
