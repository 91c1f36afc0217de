"""Validates and enqueues the members of a batch, for `enqueue_batch()` and `BatchHandle.add()`."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

from django.db import transaction

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.conf import get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.registry import get_database_store
from django_eddyq.tasks.base import backend_lookup
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.stored_options import merge_stored_options
from django_eddyq.tasks.enqueue.submission import enqueue_many


def begin_batch_transaction(store: str) -> AbstractContextManager[object]:
    """Return a transaction that undoes a partly enqueued batch, if the batch's `store` can be rolled back."""
    # Inside the caller's transaction, a savepoint does so on any store.
    if store == DATABASE_STORE_NAME or transaction.get_connection(get_database_alias()).in_atomic_block:
        return get_database_store().begin_task_transaction()
    return nullcontext()


def get_store_name(call: Call[Any]) -> str:
    return get_config().get_queue(call.attributes.queue).store


def validate_calls(calls: Iterable[Call[Any]]) -> Iterator[Call[Any]]:
    """Yield `calls` lazily, and raise TypeError at an item that is not a Call."""
    if not isinstance(calls, Iterable):
        raise TypeError(f"A batch takes a list or generator of task.prepare(…) calls, not {abbreviate_repr(calls)}.")
    for call in calls:
        if type(call) is not Call:
            raise TypeError(f"A batch takes task.prepare(…) calls, not {abbreviate_repr(call)}.")
        yield call


def require_eddyq_backend(call: Call[Any]) -> None:
    if not backend_lookup.find_eddyq_backend(call.task.backend):
        raise InvalidTask(f'Batches need TASKS["{call.task.backend}"] to be eddyq. In tests, use testing.drain().')


def enqueue_members(batch_id: str, store: str, calls: Iterator[Call[Any]]) -> None:
    """Enqueue `calls` as members of the batch `batch_id`, a page at a time so that memory use is bounded."""
    attributes: JobAttributes | None = None
    while page := list(islice(calls, 2 * BATCH_SIZE)):
        members = []
        for call in page:
            # Consecutive calls usually share their attributes, which are then validated and copied once.
            if call.attributes is not attributes:
                attributes = call.attributes
                require_eddyq_backend(call)
                if get_store_name(call) != store:
                    raise InvalidTask(
                        f"A batch's members share one store, but queue {attributes.queue!r} is on "
                        f"{get_store_name(call)!r} and the batch on {store!r}. Make one batch for each store."
                    )
                options = merge_stored_options(attributes.options, batch=batch_id)
                member_attributes = attributes._replace(batch=batch_id, options=options)
            members.append(Call(call.task, member_attributes, call.payload))
        enqueue_many(members)
