"""Lists and counts the jobs that match a filter, by scanning the indexes of every store."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

from django_eddyq.control.filters import Filters, parse_filters
from django_eddyq.control.inspection.details import JobSummary, build_job_summary
from django_eddyq.control.inspection.queues import get_bounded_stats
from django_eddyq.control.outages import query_all_stores, query_store
from django_eddyq.control.pagination import (
    Page,
    ReadResult,
    SortedSource,
    parse_page_size,
    read_full_page,
    read_merged_page,
)
from django_eddyq.domain.jobs import JobFilter, JobRecord, QueueStats, State
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.inspector import IndexPosition, JobIndex, ScanResult
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import list_stores
from django_eddyq.tasks.results.handle import JobHandle

FULL_RECORDS_PER_READ = 200  # Each may have a large payload.


class JobMatch(NamedTuple):
    store: Store
    job: JobRecord  # Abbreviated, as in a ScanResult.


def select_indexes(where: JobFilter, *, use_state_indexes: bool = True) -> dict[str, tuple[Store, JobIndex]]:
    """Return the indexes that together contain every job that matches `where`, keyed by their names in a cursor."""
    if use_state_indexes and len(where.states) == 1 and not where.batch:
        indexes = _list_state_indexes(State(where.states[0]), where.queue)
    else:
        indexes = [(store, JobIndex()) for store in list_stores()]
    return {"\t".join((store.name, *job_index)): (store, job_index) for store, job_index in indexes}


def _list_state_indexes(state: State, queue_filter: str | None) -> list[tuple[Store, JobIndex]]:
    """Return the indexes of each queue that has a job in `state`."""
    indexes = []
    for store, stats_by_queue in query_all_stores(lambda store: store.stats.count_jobs_by_state(1)).items():
        for queue, queue_stats in sorted(stats_by_queue.items()):
            if getattr(queue_stats, state) and queue_filter in (None, queue):
                indexes += [(store, job_index) for job_index in store.inspector.list_indexes(state, queue)]
    return indexes


def _build_source(
    store: Store, job_index: JobIndex, where: JobFilter, budget_fraction: float
) -> SortedSource[JobMatch]:
    def read_matches(after: IndexPosition, limit: int) -> ReadResult[JobMatch]:
        scan_index = partial(store.inspector.scan_index, job_index, where, after, limit, budget_fraction)
        result = query_store(store, scan_index, ScanResult([], None))
        return [(position, JobMatch(store, job)) for position, job in result.matches], result.next_position

    return SortedSource(read_matches, lambda match: job_index.get_sort_key(match.job))


def _find_matches(where: JobFilter, limit: int, cursor: str | None) -> Page[JobMatch]:
    indexes = select_indexes(where)
    # The indexes of a store share its scan budget equally.
    index_counts = Counter(store for store, _ in indexes.values())
    sources = {
        name: _build_source(store, job_index, where, 1 / index_counts[store])
        for name, (store, job_index) in indexes.items()
    }
    return read_merged_page(sources, limit, cursor)


def jobs(*, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]) -> Page[JobHandle[Any]]:
    """Return up to `limit` jobs that match all `filters`. For the next page, pass its `cursor` and the same filters."""
    page = read_full_page(partial(_find_matches, parse_filters(filters)), parse_page_size(limit), cursor)
    records: dict[str, JobRecord] = {}
    for store in {match.store for match in page}:
        store_job_ids = [match.job.id for match in page if match.store is store]
        for ids in split_into_batches(store_job_ids, FULL_RECORDS_PER_READ):
            records |= {record.id: record for record in store.jobs.get(ids)}
    return Page((JobHandle(records[job.id]) for _, job in page if job.id in records), page.cursor)


def summaries(*, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]) -> Page[JobSummary]:
    """Like `jobs`, but return masked summaries in bounded time. If few jobs match, the page may be `partial`."""
    page = _find_matches(parse_filters(filters), parse_page_size(limit), cursor)
    return Page((build_job_summary(job, store.name) for store, job in page), page.cursor, page.partial)


class Count(NamedTuple):
    number: int
    at_least: bool  # True if counting stopped at a limit, so that `number` is a lower bound.


def count(**filters: Unpack[Filters]) -> Count:
    """Return the number of jobs that match all `filters`, in bounded time."""
    where = parse_filters(filters)
    needs_scan = replace(where, queue=None, states=()) != JobFilter()
    if needs_scan:
        page = _find_matches(where, BATCH_SIZE, None)
        return Count(len(page), page.cursor is not None)
    selected_stats = [stats for queue, stats in get_bounded_stats().items() if where.queue in (None, queue)]
    total = sum(selected_stats, QueueStats())
    states = where.states or tuple(State)
    return Count(sum(getattr(total, state) for state in states), not total.at_least.isdisjoint(states))
