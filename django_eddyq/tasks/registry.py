"""The registry of declared tasks, by stored name and alias. A worker runs no function that is not in it."""

from functools import cache
from typing import Any

from django_eddyq.compat.django_tasks import TASK_CLASSES, InvalidTask
from django_eddyq.domain.errors import UnknownTask
from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.tasks.base.backend_lookup import get_backend_class
from django_eddyq.tasks.base.task_protocol import TaskProtocol
from django_eddyq.tasks.discovery.app_modules import ImportFailure, import_app_task_modules
from django_eddyq.tasks.discovery.importing import import_task_module

_tasks: dict[str, TaskProtocol[Any]] = {}


def register_task(task: TaskProtocol[Any]) -> None:
    """Register `task` under its stored name and its aliases. Raise InvalidTask if another task has one of them."""
    names = (task.stored_name, *task.aliases)
    for name in names:
        other = _tasks.get(name)
        if other and other.module_path != task.module_path:
            raise InvalidTask(
                f"{task.module_path} and {other.module_path} both use the task name {name!r}. Rename one of them."
            )
    for name in names:
        # The same path with another function is a module that was imported again.
        if name not in _tasks or _tasks[name].func is not task.func:
            _tasks[name] = task


def get_declaration(task: TaskProtocol[Any]) -> TaskProtocol[Any]:
    """Return `task` as it was declared, without the options of any `.using()`."""
    return _tasks[task.stored_name]


@cache
def discover_tasks() -> list[ImportFailure]:
    """Import the apps' `tasks` modules, once. Return the failures that are only warnings."""
    return import_app_task_modules()


def require_task_modules() -> None:
    """Raise the import error of any `tasks` module written for this queue.

    A worker must not start without one: its jobs would not run and its schedules would be deleted.
    """
    for failure in discover_tasks():
        if failure.is_eddyq_module:
            raise failure.error


def list_declared_tasks() -> list[TaskProtocol[Any]]:
    discover_tasks()
    return [task for name, task in sorted(_tasks.items()) if name == task.stored_name]


def resolve_task(name: str, module: str | None = None) -> Any:
    """Return the task with the stored name or alias `name`, importing it if necessary. Raise UnknownTask.

    `module` is the module that declares the task, if `name` is not the task's dotted path.
    """
    if name not in _tasks:
        try:
            discover_tasks()
            if name not in _tasks:
                _import_declaration(name, module)
        except (Exception, SystemExit) as error:
            raise UnknownTask(f"The task {abbreviate_repr(name)} could not be imported: {error!r}") from error
    if name not in _tasks:
        raise UnknownTask(
            f"No task is declared as {name!r}. Deploy the code that has it, or list that name in its `aliases`."
        )
    return _tasks[name]


def is_registered(name: str) -> bool:
    """Return whether `resolve_task(name)` would succeed without importing anything."""
    return name in _tasks


def get_current_name(name: str) -> str:
    """Return the stored name of the task that has the alias `name`. Return any other name unchanged."""
    discover_tasks()
    return _tasks[name].stored_name if name in _tasks else name


def get_aliases(name: str) -> tuple[str, ...]:
    """Return the aliases of the task whose stored name is `name`. An alias or an unknown name has none."""
    try:
        task = resolve_task(name)
    except UnknownTask:
        return ()
    return task.aliases if task.stored_name == name else ()


def _import_declaration(name: str, module: str | None) -> None:
    parts = name.split(".")
    # The last two parts may be a class and its static method.
    for depth in (1, 2):
        value: Any = import_task_module(module or ".".join(parts[:-depth]))
        if not value:
            continue
        for attribute in parts[-depth:]:
            value = getattr(value, attribute, None)
        if name not in _tasks and isinstance(value, TASK_CLASSES):
            # It was declared for another backend, and enqueued with .using(backend=…). Converting it registers it.
            get_backend_class().task_class.from_django_task(value, validate=False)
        return
