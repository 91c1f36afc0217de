"""Resolves an alias in Django's TASKS setting to its backend."""

from typing import Any

from django.conf import settings

from django_eddyq.compat.django_tasks import is_tasks_setting_defined, task_backends
from django_eddyq.conf import cache_per_settings

_backend_class: Any = None


def register_backend_class(backend_class: type) -> None:
    """Provide TaskBackend to the layers that cannot import it. Importing `django_eddyq.tasks` calls this."""
    global _backend_class
    _backend_class = backend_class


def get_backend_class() -> Any:
    return _backend_class


@cache_per_settings
def find_eddyq_backend(alias: str) -> Any:
    """Return the TaskBackend for `alias`, or None if TASKS assigns the alias to another backend.

    The instance is shared by the process. Django would create one for each thread and each asyncio task.
    """
    if alias == "default" and not is_tasks_setting_defined():
        return _backend_class(alias, {})
    backend = task_backends[alias]
    return backend if isinstance(backend, _backend_class) else None


def get_task_backend(alias: str) -> Any:
    """Return the backend for `alias`, whether or not it is eddyq's."""
    return find_eddyq_backend(alias) or task_backends[alias]


@cache_per_settings
def get_signal_sender(alias: str) -> type:
    """Return the backend class that sends a job's signals. The job's `alias` may have been removed from TASKS."""
    backend = find_eddyq_backend(alias) if alias in getattr(settings, "TASKS", {}) else None
    return type(backend) if backend else _backend_class  # type: ignore[no-any-return]
