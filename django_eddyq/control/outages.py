"""Queries the stores, and inside `tolerating_outages()` skips those that are unavailable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from django.db import InterfaceError, OperationalError

from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_store, list_stores

OUTAGE_ERRORS = (StoreUnavailable, OperationalError, InterfaceError)

# The error message by name of each store that has failed. None outside `tolerating_outages()`.
_outages: ContextVar[dict[str, str] | None] = ContextVar("eddyq_outages", default=None)


@contextmanager
def tolerating_outages() -> Iterator[dict[str, str]]:
    """Make reads omit an unavailable store instead of raising. Yield a dict of such stores' error messages by name.

    A store is not queried again after its first failure, so it costs one timeout at most. Nested blocks share the dict.
    """
    outages = _outages.get()
    if outages is None:
        outages = {}
    token = _outages.set(outages)
    try:
        yield outages
    finally:
        _outages.reset(token)


def query_store[T](store: Store, query: Callable[[], T], default: T) -> T:
    """Return `query()`. Inside `tolerating_outages()`, return `default` if `store` is unavailable."""
    outages = _outages.get()
    if outages is None:
        return query()
    if store.name not in outages:
        try:
            return query()
        except OUTAGE_ERRORS as error:
            outages[store.name] = format_masked_error(error)
    return default


def query_database[T](query: Callable[[], T], default: T) -> T:
    return query_store(get_store(DATABASE_STORE_NAME), query, default)


def query_all_stores[T](query: Callable[[Store], T]) -> dict[Store, T]:
    """Return `query(store)` for each store. Inside `tolerating_outages()`, omit the unavailable ones."""
    results: dict[Store, T] = {}

    def add_result(store: Store) -> None:
        results[store] = query(store)

    for store in list_stores():
        query_store(store, partial(add_result, store), None)
    return results
