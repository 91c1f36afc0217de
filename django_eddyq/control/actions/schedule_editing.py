"""Creates and updates schedules from the admin's form, which gives a task name and masked arguments."""

from collections.abc import Iterable
from typing import Any

from django.db import IntegrityError
from django.utils.translation import gettext as _

from django_eddyq.control.actions.schedules import add_schedule
from django_eddyq.control.actions.unmasking import unmask_call
from django_eddyq.control.inspection.details import get_masked_call
from django_eddyq.control.inspection.schedules import list_task_names
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import UnknownTask
from django_eddyq.domain.jobs import JobAttributes, JobRecord
from django_eddyq.domain.masking import mask_text
from django_eddyq.domain.serialization import deserialize_job
from django_eddyq.stores.registry import get_database_store
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.stored_options import load_overrides
from django_eddyq.tasks.definition.task import Task
from django_eddyq.tasks.schedules import table
from django_eddyq.tasks.schedules.declarations import build_schedule_definition, get_declared_schedules
from django_eddyq.tasks.secrets import collect_secrets_to_mask


def create_schedule(
    name: str, task: str, queue: str | None, args: list[Any], kwargs: dict[str, Any], **timing: Any
) -> None:
    """Create a run-time schedule. Unlike `add_schedule`, raise ValueError if `name` is in use."""
    call = _prepare_call(_resolve_task(task, queue), *unmask_call(args, kwargs))
    definition = build_schedule_definition(name, call, **timing)
    duplicate_error = ValueError(_("There is already a schedule named “%s”.") % definition.name)
    if definition.name in get_declared_schedules():
        raise duplicate_error
    store = get_database_store()
    try:
        with store.begin_write_transaction():
            table.build_schedule_row(definition, store.get_time()).save(using=store.alias, force_insert=True)
    except IntegrityError:
        raise duplicate_error from None


def update_schedule(
    name: str, task: str, queue: str | None, args: list[Any], kwargs: dict[str, Any], **timing: Any
) -> None:
    """Replace the call and the timing of the schedule `name`.

    If the task is the same, each mask in `args` and `kwargs` keeps the stored secret, and the call keeps its other
    options, such as its priority.
    """
    with get_database_store().begin_write_transaction():
        row = table.get_schedule_queryset().select_for_update().filter(name=name).first()
        if not row:
            raise ValueError(_("There is no schedule named “%s”.") % name)
        record = table.build_schedule_job_record(row)
        new_task = _resolve_task(task, queue, record)
        if record.task in (new_task.stored_name, *new_task.aliases):
            stored_arguments = decode_value(record.payload)
            args, kwargs = unmask_call(args, kwargs, get_masked_call(record), stored_arguments)
            call = _prepare_call(new_task, args, kwargs, collect_secrets_to_mask(record))
            stored_attributes, _payload = deserialize_job(row.job)
            overrides = _find_overrides(stored_attributes, new_task, *stored_arguments)
            call.attributes = call.attributes._replace(**overrides)
        else:
            # No secret is restored: under another task's parameter names, it might no longer be masked.
            call = _prepare_call(new_task, *unmask_call(args, kwargs))
        add_schedule(name, call, **timing)


def _resolve_task(name: str, queue: str | None, current_job: JobRecord | None = None) -> Task[..., Any]:
    """Return the task `name` on `queue`. It must be declared, or be the task of the schedule's `current_job`."""
    if current_job and name == current_job.task:
        task = registry.resolve_task(name, load_overrides(current_job.options)[1])
    elif name in list_task_names():
        task = registry.resolve_task(name)
    else:
        raise UnknownTask(_("No task is declared as “%s”.") % name)
    return task.using(queue_name=queue or None)


def _prepare_call(
    task: Task[..., Any], args: list[Any], kwargs: dict[str, Any], secrets: Iterable[str] = ()
) -> Call[Any]:
    """Return `task.prepare(...)`. Raise any error as a ValueError, with `secrets` masked in its message."""
    try:
        return task.prepare(*args, **kwargs)
    except Exception as error:  # A task's own group or unique function may raise anything.
        message = str(error) if isinstance(error, TypeError | ValueError) else repr(error)
        raise ValueError(mask_text(message, secrets)) from None


def _find_overrides(
    stored: JobAttributes, task: Task[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the attributes in `stored` that `.using()` had set: those that `task(*args, **kwargs)` does not yield."""
    try:
        defaults = _prepare_call(task, args, kwargs).attributes
    except ValueError:  # The task's parameters have changed since the schedule was stored.
        defaults = task.job_attributes
    return {
        field: value
        for field, value in stored._asdict().items()
        if field not in ("queue", "task") and value != getattr(defaults, field)
    }
