"""Task: a function, and the options for its jobs."""

import inspect
from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any, Self, Unpack

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.utils import timezone
from django.utils.functional import cached_property

from django_eddyq.compat import django_tasks
from django_eddyq.compat.django_tasks import InvalidTask, JobMismatch
from django_eddyq.domain import values
from django_eddyq.tasks import registry
from django_eddyq.tasks.base import backend_lookup
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.task_protocol import ParentReferences
from django_eddyq.tasks.base.templating import alters_data
from django_eddyq.tasks.definition import options
from django_eddyq.tasks.definition.arguments import ArgumentEncoder
from django_eddyq.tasks.definition.entry_points import build_entry_point
from django_eddyq.tasks.definition.job_attributes import build_job_attributes, build_keyed_attributes
from django_eddyq.tasks.definition.script_tasks import is_defined_in_script, require_local_worker
from django_eddyq.tasks.results.handle import JobHandle

_DJANGO_FIELDS = [django_field.name for django_field in fields(django_tasks.Task)]
# The constructor's `after` is left out: only `.using()` sets it, and its parsed form cannot be parsed again.
_PARSED_FIELDS = (options.DECLARATION_OPTION_NAMES | options.USING_OPTION_NAMES) - {"after"}
_PATCHABLE_METHODS = frozenset(
    {"enqueue", "aenqueue", "prepare", "using", "call", "acall", "get_result", "aget_result", "get_backend"}
)


@dataclass(frozen=True, kw_only=True)
class Task[**P, R](django_tasks.Task):  # type: ignore[type-arg]
    """What `@task` returns, and what Django's decorator returns for this backend. An option that is None is unset."""

    name: str = None  # type: ignore[assignment]
    aliases: tuple[str, ...] = ()
    atomic: bool = False
    chunk_size: int | None = None
    chunk_wait: float | None = None
    stream_buffer: int | None = None
    stream_limit: int | None = None
    max_attempts: int | None = None
    backoff: Callable[[int], float | timedelta] | None = None
    retry_on: tuple[type[BaseException], ...] | None = None
    timeout: float | None = None
    expires: datetime | timedelta | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = field(default=None, hash=False)
    keep: float | None = None
    group: str | Callable[..., Any] | None = None
    unique: bool | str | Callable[..., Any] | None = None
    debounce: bool | float | None = None
    after: ParentReferences | None = None
    # False when declared with Django's @task, whose users do not expect retries.
    expects_retries: bool = False

    # The name in the task's jobs: an explicit `name`, or else the function's dotted path.
    stored_name: str = field(init=False, repr=False, compare=False)
    argument_encoder: ArgumentEncoder = field(init=False, repr=False, compare=False)
    # What a worker calls: `func`, adapted if a plain wrapper hides its coroutine or generator function.
    entry_point: Callable[..., Any] = field(init=False, repr=False, compare=False)

    do_not_call_in_templates = True
    # Class-level defaults, which few instances override.
    _needs_local_worker = False
    _has_patched_methods = False

    job_attributes = cached_property(build_job_attributes)

    def __post_init__(self) -> None:
        _initialize_fields(self)
        _validate_with_backend(self)
        registry.register_task(self)

    @classmethod
    def from_django_task(cls, task: Any, *, validate: bool = True) -> Task[..., Any]:
        """Return `task`, which may be declared for another backend, as a registered instance of this class."""
        if isinstance(task, cls):
            return task
        converted = object.__new__(cls)
        _set_attributes(converted, {name: getattr(task, name) for name in _DJANGO_FIELDS})
        _initialize_fields(converted)
        registry.register_task(converted.copy_with_options({"run_after": None}))
        if validate:
            _validate_with_backend(converted)
        return converted

    def using(self, **changes: Unpack[options.UsingOptions]) -> Self:  # type: ignore[override]
        """Return a copy of this task with the given options changed."""
        options.validate_option_names(changes, options.USING_OPTION_NAMES, self.stored_name)
        task = self.copy_with_options(options.parse_task_options(changes, self.stored_name))
        if "queue_name" in changes or "backend" in changes or not backend_lookup.find_eddyq_backend(task.backend):
            _validate_with_backend(task)
        return task

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Validate and encode the arguments, and return a call that is not yet enqueued."""
        payload = self.argument_encoder.encode(args, kwargs)
        if self._needs_local_worker and backend_lookup.find_eddyq_backend(self.backend):
            require_local_worker(self.stored_name, self.job_attributes.queue)
        if self.unique is True or callable(self.unique) or callable(self.group):
            return Call(self, build_keyed_attributes(self, args, kwargs), payload)
        return Call(self, self.job_attributes, payload)

    @alters_data
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R]:
        """Enqueue a job with these arguments, and return its handle.

        Inside `transaction.atomic()` on the database that holds django_eddyq's tables, the job can run only after the
        commit, and a rollback discards it. This also applies to Redis and memory queues.
        """
        if backend := backend_lookup.find_eddyq_backend(self.backend):
            # TaskBackend.enqueue, which calls enqueue_call in tasks/enqueue/submission.py.
            return backend.enqueue(self, args, kwargs)  # type: ignore[no-any-return]
        return self.get_backend().enqueue(self.to_django_task(), args, kwargs)  # type: ignore[return-value]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R]:
        # sync_to_async uses the thread that has the caller's transaction, if there is one.
        return await sync_to_async(lambda: self.enqueue(*args, **kwargs))()

    @alters_data
    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the task's function in this process, without a job."""
        function = self.entry_point
        if iscoroutinefunction(function):
            function = async_to_sync(function)
        return function(*args, **kwargs)

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.entry_point
        if not iscoroutinefunction(function):
            function = sync_to_async(function)
        return await function(*args, **kwargs)

    def get_result(self, result_id: str) -> JobHandle[R]:
        """Return the job `result_id` of this task. Raise Django's TaskResultDoesNotExist or TaskResultMismatch."""
        backend = backend_lookup.find_eddyq_backend(self.backend)
        if not backend:
            return super().get_result(result_id)  # type: ignore[return-value]
        job: JobHandle[R] = backend.get_result(result_id)
        # Compare names, since this process may not declare the other job's task.
        if job.task_name not in (self.stored_name, *self.aliases):
            raise JobMismatch(f"Task does not match (received {job.task_name!r})")
        return job

    async def aget_result(self, result_id: str) -> JobHandle[R]:
        return await sync_to_async(self.get_result)(result_id)

    def get_backend(self) -> django_tasks.BaseTaskBackend:
        return backend_lookup.get_task_backend(self.backend)  # type: ignore[no-any-return]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"{self.stored_name} is a task. Use .enqueue(…) to run it on a worker, or .call(…) to run it here."
        )

    def __reduce__(self) -> Any:
        declaration = registry.get_declaration(self)
        changes = {
            option: getattr(self, option)
            for option in options.USING_OPTION_NAMES
            if getattr(self, option) != getattr(declaration, option)
        }
        return Task._unpickle, (self.stored_name, self.func.__module__, changes)

    @classmethod
    def _unpickle(cls, stored_name: str, module_name: str, changes: dict[str, Any]) -> Any:
        """Pickles contain this method's name and arguments, so keep both compatible."""
        return registry.resolve_task(stored_name, module_name).copy_with_options(changes)

    @property
    def is_async(self) -> bool:
        return bool(iscoroutinefunction(self.entry_point)) or inspect.isasyncgenfunction(self.entry_point)

    @property
    def is_generator(self) -> bool:
        return inspect.isgeneratorfunction(self.entry_point) or inspect.isasyncgenfunction(self.entry_point)

    @property
    def uses_django_values(self) -> bool:
        """Whether Django's @task declared it, so that its arguments and results follow Django's rules too."""
        return not self.expects_retries

    def copy_with_options(self, changes: dict[str, Any]) -> Self:
        """Return a copy of this task with `changes`, which are not validated or normalized."""
        task = object.__new__(type(self))
        vars(task).update(vars(self))
        vars(task).pop("job_attributes", None)
        if self._has_patched_methods:
            # A copy may outlive the patch, and a mock that wraps the method is bound to this task's options.
            for name in _PATCHABLE_METHODS:
                vars(task).pop(name, None)
        for name in _DJANGO_FIELDS:
            object.__setattr__(task, name, getattr(self, name))
        _set_attributes(task, changes)
        return task

    def to_django_task(self) -> Self:
        """Return this task with any `run_after` delay converted to a datetime, as Django's backends require."""
        delay: Any = self.run_after
        return self.copy_with_options({"run_after": timezone.now() + delay}) if isinstance(delay, timedelta) else self


def _initialize_fields(task: Task[..., Any]) -> None:
    """Normalize the options of a new `task`, and set the fields that are derived from them."""
    if not inspect.isfunction(task.func):
        raise InvalidTask(
            f"A task must be a function defined at module level, not {values.abbreviate_repr(task.func)}."
        )
    path = task.module_path
    # The `name` of a task that Django's decorator declared is the function's unqualified name.
    default_name = path if task.expects_retries else task.func.__name__
    parsed_options = options.parse_task_options({name: getattr(task, name) for name in _PARSED_FIELDS}, path)
    _set_attributes(task, {"name": default_name} | parsed_options)

    stored_name = path if task.name == default_name else task.name
    stored_name = options.parse_task_options({"name": stored_name}, path)["name"]
    derived_fields = {
        "stored_name": stored_name,
        "argument_encoder": ArgumentEncoder(stored_name, task.func, task.takes_context, task.uses_django_values),
        "entry_point": build_entry_point(task.func),
    }
    # A task with an explicit name is exempt, since the workers' code may declare the same name.
    if stored_name == path and is_defined_in_script(task.func):
        derived_fields["_needs_local_worker"] = True
    _set_attributes(task, derived_fields)


def _validate_with_backend(task: Task[..., Any]) -> None:
    task.get_backend().validate_task(task.to_django_task())


def _set_attributes(task: Task[..., Any], attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(task, name, value)


def _patch_method(task: Task[..., Any], name: str, value: Any) -> None:
    if name not in _PATCHABLE_METHODS:
        raise FrozenInstanceError(f"Cannot assign to {name!r}: a task is immutable. Copy it with .using(…).")
    vars(task).update({name: value, "_has_patched_methods": True})


def _restore_method(task: Task[..., Any], name: str) -> None:
    if name not in _PATCHABLE_METHODS:
        raise FrozenInstanceError(f"Cannot delete {name!r}: a task is immutable.")
    object.__delattr__(task, name)


# Options are frozen, but tests may patch methods. A frozen dataclass cannot define these two in its body.
Task.__setattr__ = _patch_method  # type: ignore[assignment, method-assign]
Task.__delattr__ = _restore_method  # type: ignore[assignment, method-assign]
Task.__module__ = "django_eddyq"  # Pickles refer to the public path.
