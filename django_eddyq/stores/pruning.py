"""Applies the retention settings to a store."""

from collections.abc import Callable, Iterator
from functools import partial

from django_eddyq.conf import get_config
from django_eddyq.domain.jobs import FINISHED_STATES
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.interfaces import Store


def prune_in_batches(store: Store) -> Iterator[int]:
    """Delete the expired data of `store` in bounded batches, and yield the row count of each batch."""
    pruners: list[Callable[[], int]] = [store.maintenance.prune_expired]
    for state in FINISHED_STATES:
        for queue in store.maintenance.list_finished_queues(state):
            retention = get_config().get_retention(queue)[state]
            pruners.append(partial(store.maintenance.prune_by_retention, queue, state, retention))
    # Round-robin, so that a queue that always has more to prune does not starve the others.
    while pruners:
        prune = pruners.pop(0)
        deleted_count = prune()
        yield deleted_count
        if deleted_count >= BATCH_SIZE:
            pruners.append(prune)
