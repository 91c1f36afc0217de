"""The backend for Django's Tasks framework."""

from inspect import Parameter
from typing import Any

from django.apps import apps
from django.core import checks

from django_eddyq import conf
from django_eddyq.compat.django_tasks import BaseTaskBackend, FrameworkInvalidTask, InvalidTask
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.tasks.base.signatures import get_signature
from django_eddyq.tasks.definition.task import Task
from django_eddyq.tasks.enqueue.backend_overrides import prepare_backend_call
from django_eddyq.tasks.enqueue.submission import enqueue_call
from django_eddyq.tasks.results.handle import JobHandle, get_job


class TaskBackend(BaseTaskBackend):
    """The class to name in TASKS. A subclass may override `enqueue`: see `enqueue.backend_overrides`."""

    task_class = Task

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        # In Django, an empty QUEUES turns off the validation of queue names.
        self._accepts_any_queue = params.get("QUEUES") in ([], (), set())

    @property
    def queues(self) -> set[str]:
        return set() if self._accepts_any_queue else set(conf.load_config()[0].queues)

    @queues.setter
    def queues(self, queue_names: set[str]) -> None:
        """Ignore the base class's assignment: `conf` has merged these names with EDDYQ["QUEUES"] already."""

    def resolve_queue(self, queue_name: str) -> str:
        """Return the queue that stores jobs for `queue_name`.

        Workers serve only declared queues, so the undeclared names that `"QUEUES": []` allows share the default one.
        """
        return "default" if self._accepts_any_queue and queue_name not in conf.load_config()[0].queues else queue_name

    def validate_task(self, task: Any) -> None:
        """Raise InvalidTask if `task` cannot run with its options and the current settings."""
        config, problems = conf.load_config()
        task_path = task.module_path if getattr(task.func, "__qualname__", "") else ""
        queue = self.resolve_queue(task.queue_name)
        if queue not in config.queues:
            causes = "".join(f" {problem.message} {problem.hint}" for problem in problems)
            raise InvalidTask(f"{task_path}: {config.format_undeclared_queue_error(task.queue_name)}{causes}")
        try:
            super().validate_task(task.to_django_task() if isinstance(task, Task) else task)
        except FrameworkInvalidTask as error:
            raise InvalidTask(f"{task_path}: {error}") from None
        if "<lambda>" in task_path:
            raise InvalidTask(f"{task_path}: a task must be a function defined with def, so that workers can find it.")
        if isinstance(task, Task) and (problem := _find_option_conflict(task)):
            raise InvalidTask(f"{task_path}: {problem}")
        if getattr(task, "atomic", False):
            if task.is_async:
                raise InvalidTask(f"{task_path}: atomic=True needs a plain def. Django has no async transactions.")
            if not problems and config.get_queue(queue).store != DATABASE_STORE_NAME:
                raise InvalidTask(
                    f"{task_path}: atomic=True needs a queue on the database store, not {task.queue_name!r}."
                )

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> JobHandle[Any]:
        return enqueue_call(prepare_backend_call(Task.from_django_task(task), args, kwargs))

    def get_result(self, result_id: str) -> JobHandle[Any]:
        return get_job(result_id)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        if apps.is_installed("django_eddyq"):
            return []
        message = f'TASKS["{self.alias}"] uses django_eddyq, which is not installed.'
        return [checks.Error(message, hint='Add "django_eddyq" to INSTALLED_APPS.', id="django_eddyq.E007")]


def _find_option_conflict(task: Task[..., Any]) -> str | None:
    """Return an error message if the task's options contradict each other or its function, otherwise None."""
    if task.is_generator and (task.atomic or task.chunk_size):
        return "a generator's items are published before its job ends, so it cannot have atomic or chunk_size."
    if not task.is_generator and (task.stream_buffer or task.stream_limit):
        return "stream_buffer and stream_limit are for generator functions."
    if not task.chunk_size:
        return None if task.chunk_wait is None else "chunk_wait needs chunk_size."
    if task.atomic:
        return "a chunk's jobs end one by one, so it cannot have atomic=True. Use transaction.atomic() inside it."
    parameters = list(get_signature(task.func).parameters.values())[task.takes_context :]
    if len(parameters) != 1 or not _is_required_positional(parameters[0]):
        return "a chunk task takes one parameter: each job gives one value, and the function receives a list of them."
    return None


def _is_required_positional(parameter: Parameter) -> bool:
    return parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty
