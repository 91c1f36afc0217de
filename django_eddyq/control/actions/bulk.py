"""Applies an action to all the jobs that match a filter, in chunks of one transaction each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Unpack

from django_eddyq.control.actions.jobs import parse_action, release_jobs
from django_eddyq.control.filters import Filters, parse_filters, reject_empty_filters
from django_eddyq.control.inspection.jobs import select_indexes
from django_eddyq.control.pagination import decode_cursor, encode_cursor
from django_eddyq.domain.jobs import FINISHED_STATES, UNFINISHED_STATES, State
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.callbacks import is_callback_of_open_batch
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.stores.registry import get_client, list_stores, prepare_for_write

type ProgressCallback = Callable[[int], object]  # Receives the number of jobs changed so far.

CHUNK_SIZE = BATCH_SIZE // 2

# The states that each action applies to without a `state` filter. Empty means any. A retry omits scheduled jobs,
# because it would run them now.
DEFAULT_STATES = {"retry": (State.FAILED,), "cancel": UNFINISHED_STATES, "delete": (), "release": (State.RUNNING,)}


class Step(NamedTuple):
    """The result of one chunk of `steer_in_steps`."""

    changed: int  # The number of jobs that this chunk changed.
    cursor: str | None  # Resumes after this chunk. None when the action is complete.


def steer_in_steps(action: str, *, cursor: str | None = None, **filters: Unpack[Filters]) -> Iterator[Step]:
    """Apply `action` once to each job that matches `filters`, and yield a Step after each chunk of up to 500 jobs.

    Jobs enqueued after the first call are left unchanged. To resume, pass the last `cursor` and the same `filters`.
    """
    reject_empty_filters(filters)
    prepare_for_write()
    action = parse_action(action)
    where = parse_filters(filters)
    where = replace(where, states=where.states or DEFAULT_STATES[action])
    positions = decode_cursor(cursor)

    # In the index of any other state, a job can move ahead of the cursor, or on to the next state's index.
    has_stable_index = all(state in (*FINISHED_STATES, State.RUNNING) for state in where.states)
    indexes = select_indexes(where, use_state_indexes=has_stable_index)
    # Under each store's name, the cursor also holds that store's time at the first call.
    for store in {store for store, _ in indexes.values()}:
        positions.setdefault(store.name, [store.get_time()])

    for name, (store, job_index) in indexes.items():
        (started_at,) = positions[store.name] or ()
        until = started_at + 1 if where.until is None else min(started_at + 1, where.until)
        bounded_where = replace(where, until=until)
        while (after := positions.get(name, ())) is not None:
            matches, positions[name] = store.inspector.scan_index(job_index, bounded_where, after, CHUNK_SIZE)
            ids = [job.id for _, job in matches if not (action == "retry" and is_callback_of_open_batch(job))]
            yield Step(_apply_to_chunk(action, store, ids, where.states), encode_cursor(positions))
    yield Step(0, None)


def _apply_to_chunk(action: str, store: Store, ids: list[str], states: tuple[str, ...]) -> int:
    """Return the number of jobs that changed."""
    if not ids:
        return 0
    if action == "release":
        return release_jobs(store, ids)
    if action == "retry":
        changed_count = store.jobs.retry(ids)
    elif action == "cancel":
        changed_count = store.jobs.cancel(ids)
    else:
        # The store checks `states` again, so that a failed job that was retried since the scan is not deleted.
        changed_count = store.jobs.delete(ids, states or tuple(State))
    get_client(store.name).synchronize_on_commit(ids)
    return int(changed_count)


def retry_all(*, progress: ProgressCallback | None = None, **filters: Unpack[Filters]) -> int:
    """Retry the jobs that match `filters`, by default only failed ones. Return how many."""
    return _apply_to_all("retry", filters or {"state": State.FAILED}, progress)


def cancel_all(*, progress: ProgressCallback | None = None, **filters: Unpack[Filters]) -> int:
    """Cancel the unfinished jobs that match `filters`. Return how many."""
    return _apply_to_all("cancel", filters, progress)


def delete_all(*, progress: ProgressCallback | None = None, **filters: Unpack[Filters]) -> int:
    """Delete the jobs that match `filters` and are not running. Return how many."""
    return _apply_to_all("delete", filters, progress)


def _apply_to_all(action: str, filters: Filters, progress: ProgressCallback | None) -> int:
    if not filters:
        raise ValueError(f"Give at least one filter. To {action} every job there is, pass until=0.")
    return sum_with_progress((step.changed for step in steer_in_steps(action, **filters)), progress)


def prune(*, progress: ProgressCallback | None = None) -> int:
    """Apply the retention settings now, as workers do periodically. Return the number of deleted jobs."""
    deleted_counts = (count for store in list_stores() for count in prune_in_batches(store))
    return sum_with_progress(deleted_counts, progress)


def sum_with_progress(counts: Iterable[int], progress: ProgressCallback | None) -> int:
    """Return the sum of `counts`, and call `progress` with the running total after each."""
    total = 0
    for count in counts:
        total += count
        if progress:
            progress(total)
    return total
