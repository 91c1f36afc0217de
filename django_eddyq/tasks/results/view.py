"""JobView: Django's TaskResult interface over a JobRecord. It makes no request to a store."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.utils.functional import cached_property

from django_eddyq.compat.django_tasks import BaseTaskResult, TaskError, TaskResultStatus
from django_eddyq.domain import history
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import JobCancelled, JobExpired, WorkerStopped
from django_eddyq.domain.jobs import JobRecord, State, unpack_tags
from django_eddyq.domain.transitions import UNKNOWN_TASK_CLASS_PATH
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.datetimes import to_django_datetime
from django_eddyq.tasks.base.stored_options import load_overrides
from django_eddyq.tasks.base.task_protocol import TaskProtocol

_STATUS_BY_STATE = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}
_JOB_CANCELLED_CLASS_PATH = history.get_class_path(JobCancelled)
# History entries that `errors` omits, because the task's own code did not cause them.
_NON_ERROR_CLASS_PATHS = (UNKNOWN_TASK_CLASS_PATH, history.get_class_path(WorkerStopped))
JOB_EXPIRED_CLASS_PATH = history.get_class_path(JobExpired)


@dataclass(frozen=True)
class HistoryEntry:
    """A failure or interruption of a job. `attempt` is None if it did not count as an attempt."""

    attempt: int | None
    worker: str
    started_at: datetime | None
    finished_at: datetime | None
    exception_class_path: str
    message: str
    traceback: str


def _to_optional_datetime(micros: int | None) -> datetime | None:
    return None if micros is None else to_django_datetime(micros)


class JobView[R](BaseTaskResult):  # type: ignore[misc]
    """Each attribute is computed from `record` on first use, and cached until the record is replaced."""

    record: JobRecord

    @cached_property
    def id(self) -> str:
        return self.record.id

    @cached_property
    def task(self) -> TaskProtocol[R]:  # type: ignore[override]
        """The task, with this job's options. Unlike `task_name`, it raises UnknownTask if the task is undeclared."""
        record = self.record
        overrides, module = load_overrides(record.options)
        changes: dict[str, Any] = {"queue_name": record.queue, "priority": record.priority, "tags": tuple(self.tags)}
        if record.group:
            changes["group"] = record.group
        changes |= overrides
        run_after = overrides.get("run_after")
        if isinstance(run_after, timedelta):
            changes["run_after"] = to_django_datetime(record.enqueued_at + run_after // timedelta(microseconds=1))
        task = registry.resolve_task(record.task, module)
        changes["metadata"] = self.metadata or None
        return task.copy_with_options(changes)

    @cached_property
    def task_name(self) -> str:
        return self.record.task

    @cached_property
    def queue_name(self) -> str:
        return self.record.queue

    @cached_property
    def group(self) -> str:
        return self.record.group

    @cached_property
    def batch_id(self) -> str | None:
        return self.record.batch

    @cached_property
    def priority(self) -> int:
        return self.record.priority

    @cached_property
    def backend(self) -> str:
        # Avoid `self.task`, which raises if the task is undeclared.
        if cached_task := vars(self).get("task"):
            return str(cached_task.backend)
        overrides, _module = load_overrides(self.record.options)
        return str(overrides.get("backend", "default"))

    @cached_property
    def state(self) -> State:
        return State(self.record.state)

    @cached_property
    def status(self) -> TaskResultStatus:
        return _STATUS_BY_STATE.get(self.state, TaskResultStatus.READY)

    @cached_property
    def args(self) -> list[Any]:
        return decode_value(self.record.payload)[0]  # type: ignore[no-any-return]

    @cached_property
    def kwargs(self) -> dict[str, Any]:
        return decode_value(self.record.payload)[1]  # type: ignore[no-any-return]

    @cached_property
    def tags(self) -> list[str]:
        return unpack_tags(self.record.tags)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return decode_value(self.record.metadata or "{}")  # type: ignore[no-any-return]

    @cached_property
    def enqueued_at(self) -> datetime:
        return to_django_datetime(self.record.enqueued_at)

    @cached_property
    def run_at(self) -> datetime:
        """When the job is, or last was, due."""
        return to_django_datetime(self.record.run_at)

    @cached_property
    def started_at(self) -> datetime | None:
        return next(iter(self._start_times), None)

    @cached_property
    def last_attempted_at(self) -> datetime | None:
        return next(reversed(self._start_times), None)

    @cached_property
    def _start_times(self) -> list[datetime]:
        start_times = [entry.started_at for entry in self.history]
        # In other states, the record's time may be that of a claim that was released before the job started.
        if self.state in (State.RUNNING, State.SUCCEEDED):
            start_times.append(_to_optional_datetime(self.record.started_at))
        return [start_time for start_time in start_times if start_time]

    @cached_property
    def finished_at(self) -> datetime | None:
        return _to_optional_datetime(self.record.finished_at)

    @cached_property
    def attempts(self) -> int:
        return self.record.attempts + (self.state == State.RUNNING)

    @cached_property
    def worker_ids(self) -> list[str]:
        """The worker id of each attempt, or "" for an attempt that the bounded history has dropped."""
        workers_by_attempt = {self.attempts: self.record.worker} | {
            entry.attempt: entry.worker for entry in self.history
        }
        return [workers_by_attempt.get(attempt, "") for attempt in range(1, self.attempts + 1)]

    @cached_property
    def history(self) -> list[HistoryEntry]:
        return [
            HistoryEntry(attempt, worker, _to_optional_datetime(started), _to_optional_datetime(finished), *error)
            for attempt, worker, started, finished, *error in history.parse_history(self.record.history)
        ]

    @cached_property
    def errors(self) -> list[TaskError]:
        errors = [
            (entry.exception_class_path, entry.traceback)
            for entry in self.history
            if entry.exception_class_path not in _NON_ERROR_CLASS_PATHS
        ]
        ends_with_cancellation = bool(errors) and errors[-1][0] in (_JOB_CANCELLED_CLASS_PATH, JOB_EXPIRED_CLASS_PATH)
        # Cancelling a job that is not running writes no history.
        if self.state == State.CANCELLED and not ends_with_cancellation:
            path, _, traceback = history.describe_exception(JobCancelled("The job was cancelled."))
            errors.append((path, traceback))
        return [TaskError(exception_class_path=path, traceback=traceback) for path, traceback in errors]

    @cached_property
    def _decoded_result(self) -> R | None:
        return decode_value(self.record.result or "null")  # type: ignore[no-any-return]

    @cached_property
    def has_stream(self) -> bool:
        """Whether its task is a generator."""
        return bool(json.loads(self.record.options or "{}").get("streams"))
