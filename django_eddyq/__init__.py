"""A transactional job queue for Django."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_eddyq.domain.errors import (
    EddyqError,
    Fail,
    InvalidValue,
    JobCancelled,
    JobExpired,
    JobFailed,
    JobTimeout,
    QueueFull,
    Retry,
    Snooze,
    StoreUnavailable,
    StreamExpired,
    StreamRestarted,
    UnknownTask,
    WorkerLost,
    WorkerStopped,
)
from django_eddyq.domain.jobs import State
from django_eddyq.domain.retry import Backoff

if TYPE_CHECKING:
    from django_eddyq.compat.django_tasks import InvalidTask, JobNotFound
    from django_eddyq.tasks.backend.task_backend import TaskBackend
    from django_eddyq.tasks.base.call import Call
    from django_eddyq.tasks.context import TaskContext
    from django_eddyq.tasks.decorator import task
    from django_eddyq.tasks.definition.task import Task
    from django_eddyq.tasks.enqueue.batches import BatchHandle, aenqueue_batch, enqueue_batch, get_batch
    from django_eddyq.tasks.enqueue.submission import aenqueue_many, enqueue_many
    from django_eddyq.tasks.middleware import Middleware
    from django_eddyq.tasks.resources import resource
    from django_eddyq.tasks.results.handle import JobHandle, aget_job, get_job
    from django_eddyq.tasks.schedules.declarations import schedule
    from django_eddyq.worker.in_process import Workers

# The module of each name that is imported on first use, so that a settings file can import this package.
_LAZY_IMPORTS = {
    "BatchHandle": "tasks.enqueue.batches",
    "Call": "tasks.base.call",
    "InvalidTask": "compat.django_tasks",
    "JobHandle": "tasks.results.handle",
    "JobNotFound": "compat.django_tasks",
    "Middleware": "tasks.middleware",
    "Task": "tasks.definition.task",
    "TaskBackend": "tasks.backend.task_backend",
    "TaskContext": "tasks.context",
    "Workers": "worker.in_process",
    "aenqueue_batch": "tasks.enqueue.batches",
    "aenqueue_many": "tasks.enqueue.submission",
    "aget_job": "tasks.results.handle",
    "enqueue_batch": "tasks.enqueue.batches",
    "enqueue_many": "tasks.enqueue.submission",
    "get_batch": "tasks.enqueue.batches",
    "get_job": "tasks.results.handle",
    "resource": "tasks.resources",
    "schedule": "tasks.schedules.declarations",
    "task": "tasks.decorator",
}

__all__ = [
    "Backoff",
    "BatchHandle",
    "Call",
    "EddyqError",
    "Fail",
    "InvalidTask",
    "InvalidValue",
    "JobCancelled",
    "JobExpired",
    "JobFailed",
    "JobHandle",
    "JobNotFound",
    "JobTimeout",
    "Middleware",
    "QueueFull",
    "Retry",
    "Snooze",
    "State",
    "StoreUnavailable",
    "StreamExpired",
    "StreamRestarted",
    "Task",
    "TaskBackend",
    "TaskContext",
    "UnknownTask",
    "WorkerLost",
    "WorkerStopped",
    "Workers",
    "aenqueue_batch",
    "aenqueue_many",
    "aget_job",
    "enqueue_batch",
    "enqueue_many",
    "get_batch",
    "get_job",
    "resource",
    "schedule",
    "task",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_LAZY_IMPORTS[name]}")
        value = globals()[name] = getattr(module, name)
        return value
