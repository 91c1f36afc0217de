"""Lists the batches of every store."""

from functools import partial

from django_eddyq.control.outages import query_store
from django_eddyq.control.pagination import Page, ReadResult, SortedSource, parse_page_size, read_merged_page
from django_eddyq.domain.batches import BatchRecord
from django_eddyq.stores.inspector import IndexPosition
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import list_stores
from django_eddyq.tasks.enqueue.batches import BatchHandle, build_batch_handle


def batches(*, limit: int = 100, cursor: str | None = None) -> Page[BatchHandle]:
    """Return up to `limit` batches, newest first. For the next page, pass its `cursor`."""
    sources = {store.name: SortedSource(partial(_read_batches, store), _get_sort_key) for store in list_stores()}
    return read_merged_page(sources, parse_page_size(limit), cursor)


def _read_batches(store: Store, after: IndexPosition, limit: int) -> ReadResult[BatchHandle]:
    records: list[tuple[IndexPosition, BatchRecord]]
    records = query_store(store, partial(store.inspector.list_batches, after, limit), [])
    next_position = records[-1][0] if len(records) == limit else None
    return [(position, build_batch_handle(store.name, record)) for position, record in records], next_position


def _get_sort_key(batch: BatchHandle) -> int:
    return -batch.record.created_at
