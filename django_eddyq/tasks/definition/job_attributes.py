"""Converts a task's options to the JobAttributes that are stored with each of its jobs.

The functions take a Task. It is typed Any because `task.py` imports this module.
"""

from datetime import datetime, timedelta
from typing import Any

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.domain.jobs import JobAttributes, pack_tags
from django_eddyq.domain.values import MICROS_PER_SECOND, to_micros
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.backend_lookup import find_eddyq_backend
from django_eddyq.tasks.base.encoding import encode_value
from django_eddyq.tasks.base.keys import hash_unique_key, normalize_group_name, normalize_unique_key
from django_eddyq.tasks.base.stored_options import dump_overrides
from django_eddyq.tasks.definition.dependencies import serialize_dependencies


def build_job_attributes(task: Any) -> JobAttributes:
    """Return the attributes of the jobs of `task` that do not depend on a call's arguments."""
    run_after = task.run_after
    delay_micros = run_after // timedelta(microseconds=1) if isinstance(run_after, timedelta) else 0
    if isinstance(task.debounce, float):
        delay_micros = max(delay_micros, int(task.debounce * MICROS_PER_SECOND))

    if isinstance(task.unique, str):
        key = hash_unique_key(task.stored_name, task.unique)
    elif task.debounce:
        # Without a unique key, all calls of the task debounce each other.
        key = hash_unique_key(task.stored_name, "")
    else:
        key = ""

    backend = find_eddyq_backend(task.backend)
    queue = backend.resolve_queue(task.queue_name) if backend else task.queue_name
    try:
        if task.after and task.debounce:
            raise ValueError("debounce and after cannot be combined, since the latest call may have other parents.")
        after = serialize_dependencies(task.after, queue) if task.after else ""
    except ValueError as error:
        raise InvalidTask(f"Cannot enqueue {task.stored_name}: {error}") from None

    return JobAttributes(
        after=after,
        queue=queue,
        task=task.stored_name,
        priority=task.priority,
        not_before=to_micros(run_after) if isinstance(run_after, datetime) else 0,
        delay=delay_micros,
        group=task.group if isinstance(task.group, str) else "",
        debounce=bool(task.debounce),
        key=key,
        options=dump_overrides(task, registry.get_declaration(task), queue),
        tags=pack_tags(task.tags),
        metadata=encode_value(task.metadata, f"enqueue {task.stored_name}", "metadata") if task.metadata else "",
        keep=None if task.keep is None else int(task.keep * MICROS_PER_SECOND),
    )


def build_keyed_attributes(task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JobAttributes:
    """Return `task.job_attributes` with the group and unique key that the call's `args` and `kwargs` determine."""
    attributes: JobAttributes = task.job_attributes
    unique = task.unique
    # Outside the try block, so that a ValueError from the user's functions propagates unchanged.
    group = task.group(*args, **kwargs) if callable(task.group) else attributes.group
    returned_key = unique(*args, **kwargs) if callable(unique) else None
    try:
        group = normalize_group_name(group, "the result of its group function")
        if unique is True:
            key = hash_unique_key(attributes.task, task.argument_encoder.encode_canonical(args, kwargs))
        elif not callable(unique):
            key = attributes.key
        elif returned_key is None:
            key = ""
        else:
            returned_key = normalize_unique_key(returned_key, "the result of its unique function")
            key = hash_unique_key(attributes.task, returned_key)
    except ValueError as error:
        raise InvalidTask(f"Cannot enqueue {attributes.task}: {error}") from None
    return attributes._replace(group=group, key=key, debounce=attributes.debounce and bool(key))
