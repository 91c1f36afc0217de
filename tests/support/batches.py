"""Helpers for the tests of batches and dependencies."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from django.db import connections, transaction

from django_eddyq.models import (
    Addition,
    Batch,
    BatchCountDelta,
    DeferredOutcome,
    Dependency,
    Job,
    OutboxEntry,
    RetainedEntry,
)
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.stores.registry import get_client, get_store_for_queue
from django_eddyq.testing import drain

DAY = 86_400

with_and_without_transaction = pytest.mark.parametrize(
    "block", [nullcontext, transaction.atomic], ids=["autocommit", "transaction"]
)


def refresh_handle(handle):
    handle.refresh()
    return handle


def call_in_thread(function):
    """Return the result of calling `function` in another thread, which has its own database connections."""

    def call_and_close():
        try:
            return function()
        finally:
            connections.close_all()

    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(call_and_close).result(30)
    finally:
        pool.shutdown(wait=False)  # It may be waiting for the caller's transaction.


def drain_and_prune(elapsed_seconds=0):
    """Drain with `advance=elapsed_seconds`, prune the default store, and return how many rows were deleted."""
    drain(advance=elapsed_seconds)
    return sum(prune_in_batches(get_store_for_queue("default")))


def expire_outbox_entries():
    """Relay and synchronize the outbox entries as if their tombstones had expired."""
    client = get_client("redis")
    client.relay_entries(list(OutboxEntry.objects.all()))
    for _ in range(3):  # One pass records each status, one deletes the BatchCommits, and one their members.
        RetainedEntry.objects.update(updated_at=0)
        client.retention.synchronize_entries(list(RetainedEntry.objects.values_list("pk", flat=True)))


def find_remaining_data(store):
    """Return the names of the tables, attributes or keys that still hold jobs, batches or dependencies."""
    if store.name == "redis":
        expire_outbox_entries()
    models = (Job, DeferredOutcome, Batch, BatchCountDelta, Addition, Dependency, OutboxEntry, RetainedEntry)
    remaining = [model.__name__ for model in models if model.objects.exists()]
    default_store = get_store_for_queue("default")
    if store.name == "memory":
        remaining += [name for name, collection in vars(default_store.state.graph).items() if collection]
    if store.name == "redis":
        connection = default_store.connection
        names = {key.decode().removeprefix(connection.prefix) for key in connection.client.scan_iter()}
        # These keys belong to no job, or expire by themselves.
        ignored_prefixes = ("queues", "turn", "sent", "relayed", "activity", "checkpoint", "owner")
        remaining += [name for name in names if name.split(":")[0] not in ignored_prefixes]
    return remaining
