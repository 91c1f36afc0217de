"""Parses and serializes the `after` option: the jobs and batches that must succeed before a job starts."""

from typing import Any

from django_eddyq.conf import get_config
from django_eddyq.domain.batches import Parent
from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.tasks.base.task_protocol import ParentReferences
from django_eddyq.tasks.enqueue.batches import BatchHandle, get_batch
from django_eddyq.tasks.results.handle import JobHandle, get_job
from django_eddyq.tasks.results.job_waiter import find_job_store_name

MAX_PARENTS = 10_000


def parse_dependencies(value: Any, label: str) -> ParentReferences:
    """Parse a handle, an id or a collection of them, dropping repeats. `label` names `value` in the ValueError."""
    items = [value] if isinstance(value, JobHandle | BatchHandle | str) else value
    if not hasattr(items, "__len__") or len(items) > MAX_PARENTS:
        raise ValueError(
            f"{label} must be a list of at most {MAX_PARENTS} jobs or batches, not {abbreviate_repr(value)}."
        )
    references = {}
    for item in items:
        handle = _get_job_or_batch(item) if isinstance(item, str) else item
        if isinstance(handle, JobHandle):
            parent = Parent(handle.id, False, handle.state == "succeeded")
            store_name = find_job_store_name(handle.record)
        elif isinstance(handle, BatchHandle):
            parent = Parent(handle.id, True, handle.record.final_state == "succeeded")
            store_name = handle.store
        else:
            raise ValueError(
                f"{label} takes jobs and batches that are enqueued already, or their ids, not {abbreviate_repr(item)}."
            )
        references[handle.id] = str(parent), store_name
    return tuple(references.values())


def _get_job_or_batch(parent_id: str) -> JobHandle[Any] | BatchHandle:
    try:
        return get_job(parent_id)
    except LookupError as job_not_found:
        try:
            return get_batch(parent_id)
        except LookupError:
            raise job_not_found from None


def serialize_dependencies(after: ParentReferences, queue: str) -> str:
    """Return the value for `JobAttributes.after`. Raise ValueError if a parent is not in the store of `queue`."""
    store_name = get_config().get_queue(queue).store
    for parent, parent_store_name in after:
        if parent_store_name not in (None, store_name):
            raise ValueError(
                f"a job can wait only within its own store, but {parent[1:]} is on {parent_store_name!r} and queue "
                f"{queue!r} on {store_name!r}. Enqueue it from the parent's task instead."
            )
    return " ".join(parent for parent, _ in after)
