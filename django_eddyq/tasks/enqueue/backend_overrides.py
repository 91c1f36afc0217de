"""Enqueues prepared calls through a backend subclass that overrides `enqueue`.

That method takes a task and arguments, and may change either. A call can hold more than those: its batch, or its
schedule's options and tick. So the call is attached to the task, and only the subclass's changes are applied to it.
"""

import json
from typing import Any

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.domain.batches import AFTER_BATCH_END
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.tasks.base import backend_lookup
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.stored_options import merge_stored_options

PREPARED_CALL_ATTRIBUTE = "_prepared_call"


@cache_per_settings
def has_enqueue_override(alias: str) -> bool:
    """Return whether the backend `alias` has an `enqueue` other than TaskBackend's. Any other backend has."""
    backend = backend_lookup.get_task_backend(alias)
    return type(backend).enqueue is not backend_lookup.get_backend_class().enqueue


def enqueue_through_backend(call: Call[Any]) -> Any:
    """Enqueue `call` through its backend's `enqueue`, and return the result."""
    task = call.task
    if backend_lookup.find_eddyq_backend(task.backend):
        task = task.copy_with_options({PREPARED_CALL_ATTRIBUTE: call})
    return task.enqueue(*call.args, **call.kwargs)


def prepare_backend_call(task: Any, args: Any, kwargs: Any) -> Call[Any]:
    """Return the call that `TaskBackend.enqueue` is to enqueue for `task`, `args` and `kwargs`.

    Every `task.enqueue()` calls this. The result is `task.prepare(*args, **kwargs)`, unless `enqueue_through_backend`
    has attached a call to `task`.
    """
    original = getattr(task, PREPARED_CALL_ATTRIBUTE, None)
    if not original:
        return task.prepare(*args, **kwargs)  # type: ignore[no-any-return]
    # A three-way merge: apply to `original` the difference between the subclass's input and its output.
    call = task.copy_with_options({PREPARED_CALL_ATTRIBUTE: None}).prepare(*args, **kwargs)
    base = original.task.prepare(*original.args, **original.kwargs).attributes
    changes = {field: value for field, value in call.attributes._asdict().items() if value != getattr(base, field)}
    if "options" in changes:
        option_changes = _diff_options(original.attributes, base) | _diff_options(call.attributes, base)
        changes["options"] = merge_stored_options(call.attributes.options, **option_changes)
    attributes = original.attributes._replace(**changes)

    config = get_config()
    is_callback = original.attributes.after == AFTER_BATCH_END
    changes_store = config.get_queue(attributes.queue).store != config.get_queue(original.attributes.queue).store
    leaves_batch_store = changes_store and (attributes.batch or is_callback)
    if leaves_batch_store or (is_callback and changes.keys() & {"after", "key"}):
        raise InvalidTask(
            f"The backend's enqueue() would take {attributes.task} out of its batch. It must leave a batch's jobs in "
            "their store, and its callback without unique, debounce or after."
        )
    return Call(call.task, attributes, call.payload)


def _diff_options(attributes: JobAttributes, base: JobAttributes) -> dict[str, Any]:
    """Return the stored options of `attributes` that `base` lacks or has another value for."""
    options = json.loads(attributes.options or "{}")
    base_options = json.loads(base.options or "{}")
    return {option: value for option, value in options.items() if (option, value) not in base_options.items()}
