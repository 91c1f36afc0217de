"""Serializes a job's `options` field: the options in which the job overrides its task's declaration."""

import json
from collections.abc import Callable, Iterable
from dataclasses import astuple
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.domain import values
from django_eddyq.domain.class_paths import to_stored_path
from django_eddyq.domain.history import get_class_path
from django_eddyq.domain.retry import Backoff
from django_eddyq.tasks.base.datetimes import to_django_datetime
from django_eddyq.tasks.base.task_protocol import ParentReferences
from django_eddyq.tasks.discovery.importing import import_defined_object


def _dump_time(value: datetime | timedelta) -> dict[str, float]:
    return {"at": values.to_micros(value)} if isinstance(value, datetime) else {"in": value.total_seconds()}


def _load_time(stored: dict[str, Any]) -> datetime | timedelta:
    return to_django_datetime(stored["at"]) if "at" in stored else timedelta(seconds=stored["in"])


def _dump_backoff(backoff: Any) -> Any:
    if type(backoff) is Backoff:
        return astuple(backoff)
    path = f"{backoff.__module__}.{getattr(backoff, '__qualname__', '<instance>')}"
    if import_defined_object(path) is not backoff:
        raise ValueError(
            "a backoff given to .using() must be a number, a Backoff or a module-level function, "
            "so that a worker can find it. Any other callable works on the decorator."
        )
    return path


def _load_backoff(stored: Any) -> Any:
    return import_defined_object(stored) if isinstance(stored, str) else Backoff(*stored)


def _dump_retry_on(error_classes: Iterable[type[BaseException] | str]) -> list[str]:
    """Return the class paths. A task that was read back from a job holds paths already."""
    paths = []
    for error_class in error_classes:
        if isinstance(error_class, str):
            paths.append(error_class)
        else:
            paths.append(to_stored_path(get_class_path(error_class)))
    return paths


def _dump_after(references: ParentReferences) -> list[str]:
    return [parent for parent, _store_name in references]


def _load_after(parents: list[str]) -> ParentReferences:
    return tuple((parent, None) for parent in parents)


def _return_unchanged(value: Any) -> Any:
    return value


# The dump and load functions of each option that a worker needs. The declaration supplies those that are not stored.
_OPTION_SERIALIZERS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "backend": (_return_unchanged, _return_unchanged),
    "max_attempts": (_return_unchanged, _return_unchanged),
    "timeout": (_return_unchanged, _return_unchanged),
    "backoff": (_dump_backoff, _load_backoff),
    "retry_on": (_dump_retry_on, tuple),
    "expires": (_dump_time, _load_time),
    "run_after": (_dump_time, _load_time),
    "after": (_dump_after, _load_after),
}


def _is_app_task_module(module_name: str) -> bool:
    """Return whether `module_name` is an installed app's tasks.py. The app registry may not be ready yet."""
    package, _, basename = module_name.rpartition(".")
    return basename == "tasks" and any(app.partition(".apps.")[0] == package for app in settings.INSTALLED_APPS)


def dump_overrides(task: Any, declaration: Any, stored_queue: str) -> str:
    """Return as JSON the options in which `task` differs from its `declaration`, or "" if nothing is to be stored."""
    stored = {}
    for option, (dump, _) in _OPTION_SERIALIZERS.items():
        value = getattr(task, option)
        if value != getattr(declaration, option):
            try:
                stored[option] = None if value is None else dump(value)
            except ValueError as error:
                raise InvalidTask(f"{task.stored_name}: {error}") from None
    if task.queue_name != stored_queue:
        stored["queue_name"] = task.queue_name
    if task.is_generator:
        stored["streams"] = True
    if task.stored_name != task.module_path and not _is_app_task_module(task.func.__module__):
        stored["module"] = task.func.__module__
    return json.dumps(stored, separators=(",", ":")) if stored else ""


def merge_stored_options(options: str, **changes: Any) -> str:
    """Return the JSON text `options` with `changes`, which are in stored form, applied."""
    return json.dumps(json.loads(options or "{}") | changes, separators=(",", ":"))


def load_overrides(options: str) -> tuple[dict[str, Any], str | None]:
    """Return the overrides in the JSON text `options`, and the task's module if its name does not identify it."""
    stored = json.loads(options) if options else {}
    overrides = {}
    for option, (_, load) in _OPTION_SERIALIZERS.items():
        if option in stored:
            overrides[option] = None if stored[option] is None else load(stored[option])
    if "queue_name" in stored:
        overrides["queue_name"] = stored["queue_name"]
    return overrides, stored.get("module")
