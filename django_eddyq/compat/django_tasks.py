"""Django's Tasks framework: part of Django from 6.0, and the django-tasks package before.

Third-party apps may import either, so exceptions are instances of both, and signals go to both.
"""

from typing import TYPE_CHECKING, Any

import django
import django_tasks.exceptions
import django_tasks.signals
from django.conf import settings

if TYPE_CHECKING or django.VERSION < (6, 0):
    from django_tasks import task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus

    SIGNAL_MODULES: list[Any] = [django_tasks.signals]
    TASK_CLASSES: tuple[Any, ...] = (Task,)
    _invalid_task_bases: Any = (django_tasks.exceptions.InvalidTaskError,)
    _not_found_bases: Any = (django_tasks.exceptions.TaskResultDoesNotExist,)
    _mismatch_bases: Any = (django_tasks.exceptions.TaskResultMismatch,)
else:
    from django.tasks import exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus

    SIGNAL_MODULES = [signals, django_tasks.signals]
    TASK_CLASSES = (Task, django_tasks.base.Task)
    _invalid_task_bases = (exceptions.InvalidTask, django_tasks.exceptions.InvalidTaskError)
    _not_found_bases = (exceptions.TaskResultDoesNotExist, django_tasks.exceptions.TaskResultDoesNotExist)
    _mismatch_bases = (exceptions.TaskResultMismatch, django_tasks.exceptions.TaskResultMismatch)

FrameworkInvalidTask = _invalid_task_bases[0]

__all__ = ["BaseTaskBackend", "Task", "TaskContext", "TaskError", "TaskResult", "TaskResultStatus", "task_backends"]


class InvalidTask(*_invalid_task_bases, ValueError):  # type: ignore[misc]
    """A task's declaration or options are not valid."""


class JobNotFound(*_not_found_bases, LookupError):  # type: ignore[misc]
    """No store has a job with this id."""


class JobMismatch(*_mismatch_bases):  # type: ignore[misc]
    """The job belongs to another task."""


def is_tasks_setting_defined() -> bool:
    """Return whether the project sets TASKS itself, as opposed to inheriting Django's default."""
    return bool(settings.is_overridden("TASKS"))


class BaseTaskResult(TaskResult):  # type: ignore[misc, type-arg]
    """A TaskResult whose `return_value` comes from the subclass's `_decoded_result`."""

    _decoded_result: Any

    @property
    def _return_value(self) -> Any:  # type: ignore[override]
        # The private field that the framework's `return_value` reads.
        return self._decoded_result


class SignalGroup:
    """The signal `name` of each framework. It inspects the undocumented list `Signal.receivers`."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Each signal with the lookup key of the framework's log receiver, which a project may disconnect.
        self._signals = []
        for module in SIGNAL_MODULES:
            log_receiver = getattr(module, f"log_{name}")
            self._signals.append((getattr(module, name), (id(log_receiver), id(None))))

    def has_receivers(self) -> bool:
        """Return whether any receiver is connected besides the framework's log receiver."""
        # Explicit loops: every enqueue calls this, and any() is three times slower.
        for signal, log_receiver_key in self._signals:
            for receiver in signal.receivers:
                if receiver[0] != log_receiver_key:
                    return True
        return False

    def list_signals_to_send(self) -> list[Any]:
        """Return the first framework's signal, and any other that has a receiver besides its log receiver.

        Sending the others regardless would log each job twice.
        """
        signals: list[Any] = []
        for signal, log_receiver_key in self._signals:
            if not signals or any(receiver[0] != log_receiver_key for receiver in signal.receivers):
                signals.append(signal)
        return signals
