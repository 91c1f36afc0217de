"""Batches: a set of member jobs, with a callback job that runs when all of them have ended."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Any, NoReturn

from asgiref.sync import sync_to_async
from django.utils.functional import cached_property

from django_eddyq.compat.django_tasks import InvalidTask, JobNotFound
from django_eddyq.conf import get_config
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.domain.batches import AFTER_BATCH_END, BatchCommit, BatchRecord
from django_eddyq.domain.errors import JobCancelled, StoreUnavailable
from django_eddyq.domain.ids import generate_ids, is_client_id
from django_eddyq.domain.jobs import NOT_STARTED_STATES, UNFINISHED_STATES, JobFilter, JobRecord, State
from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.registry import get_client, locate_batch, prepare_for_write
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.datetimes import to_django_datetime
from django_eddyq.tasks.base.stored_options import merge_stored_options
from django_eddyq.tasks.enqueue.batch_members import (
    begin_batch_transaction,
    enqueue_members,
    get_store_name,
    require_eddyq_backend,
    validate_calls,
)
from django_eddyq.tasks.enqueue.submission import enqueue_many
from django_eddyq.tasks.results.handle import JobHandle, find_job, get_job


class MemberCancelled(JobCancelled):
    """Raised by `batch.add()` in a running member whose cancellation its worker has not yet noticed."""


class BatchHandle:
    """A snapshot of a batch. `refresh()` reads it again."""

    def __init__(self, store: str, batch_id: str, member_job_id: str | None = None) -> None:
        self.store = store
        self.id = batch_id
        self._member_job_id = member_job_id  # Set if this is a running member's `context.batch`.

    def __repr__(self) -> str:
        return f"<Batch {self.id}: {self.total - self.pending} of {self.total} ended>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BatchHandle) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    @cached_property
    def record(self) -> BatchRecord:
        # Read on first use, since most members never access it.
        self.refresh()
        return self.record

    @property
    def total(self) -> int:
        return self.record.total

    @property
    def succeeded(self) -> int:
        return self.record.succeeded

    @property
    def failed(self) -> int:
        return self.record.failed

    @property
    def cancelled(self) -> int:
        return self.record.cancelled

    @property
    def pending(self) -> int:
        return self.record.pending

    @property
    def is_finished(self) -> bool:
        return self.record.finished_at is not None

    @property
    def created_at(self) -> datetime:
        return to_django_datetime(self.record.created_at)

    @property
    def finished_at(self) -> datetime | None:
        return None if self.record.finished_at is None else to_django_datetime(self.record.finished_at)

    @property
    def duration(self) -> timedelta | None:
        """The time from the enqueue to the end of the last member, or None while the batch is open."""
        record = self.record
        return None if record.finished_at is None else timedelta(microseconds=record.finished_at - record.created_at)

    def refresh(self) -> None:
        record = get_client(self.store).get_batch(self.id)
        if not record and self._member_job_id:
            self._locate_member()
            record = get_client(self.store).get_batch(self.id)
        self.record = record or _raise_batch_not_found(self.id)

    def _locate_member(self) -> JobRecord:
        """Return the member's record, and set `store` to its store. Its queue may have moved to another since."""
        client, job = find_job(self._member_job_id)
        self.store = client.name
        return job

    async def arefresh(self) -> None:
        await sync_to_async(self.refresh)()

    def callback(self) -> JobHandle[Any] | None:
        """Return the `on_complete` job, if any. It is `waiting` until the batch has ended."""
        return get_job(self.record.callback) if self.record.callback else None

    def jobs(self, *states: str) -> Iterator[JobHandle[Any]]:
        """Yield the stored members that are in one of `states` (default: any), newest first."""
        return (JobHandle(record) for page in self._read_member_pages(states) for record in page)

    def add(self, calls: Iterable[Call[Any]]) -> None:
        """Enqueue `calls` as members. Only a running member may, since it keeps the batch open."""
        if self._member_job_id is None:
            raise InvalidTask("Only a running member can add to a batch, through context.batch.add(calls).")
        prepare_for_write(get_client(self.store))
        if self._locate_member().cancel_requested:
            raise MemberCancelled("The job was cancelled, so it adds no members.")
        with begin_batch_transaction(self.store):
            enqueue_members(self.id, self.store, validate_calls(calls))
            get_client(self.store).push_members_on_commit(self.id)
        self.refresh()

    async def aadd(self, calls: Iterable[Call[Any]]) -> None:
        await sync_to_async(self.add)(calls)

    def cancel(self) -> int:
        """Cancel the members that have not finished, and return how many. The callback still runs."""
        client = get_client(self.store)
        cancelled_count = self._apply_to_members(client.cancel, UNFINISHED_STATES)
        # Members may have added others in the meantime. Running members cannot any more, being cancelled.
        return cancelled_count + self._apply_to_members(client.cancel, NOT_STARTED_STATES)

    def retry_failed(self) -> int:
        """Run the failed members again, and return how many. The counts change, but the callback runs only once."""
        return self._apply_to_members(get_client(self.store).retry, (State.FAILED,))

    def _apply_to_members(self, action: Callable[[list[str]], int], states: tuple[str, ...]) -> int:
        """Call `action` with the ids of the members in `states`, page by page. Return the sum of its results."""
        prepare_for_write(get_client(self.store))
        changed_count = 0
        for page in self._read_member_pages(states):
            changed_count += action([record.id for record in page])
        self.refresh()
        return changed_count

    def _read_member_pages(self, states: tuple[str, ...]) -> Iterator[list[JobRecord]]:
        job_filter = JobFilter(batch=self.id, states=states)
        before_id = None
        while page := get_client(self.store).find(job_filter, BATCH_SIZE // 2, before_id):
            yield page
            before_id = page[-1].id


def enqueue_batch(calls: Iterable[Call[Any]], *, on_complete: Call[Any] | None = None) -> BatchHandle:
    """Enqueue prepared calls, and `on_complete` once all of them have succeeded, failed or been cancelled."""
    members = validate_calls(calls)
    first_members = list(islice(members, 1))  # At most one. It determines the batch's store.
    callback_store = None
    if on_complete is not None:
        _validate_callback(on_complete)
        callback_store = get_store_name(on_complete)
    fallback_store = callback_store or get_config().default_store
    store = get_store_name(first_members[0]) if first_members else fallback_store
    if callback_store == MEMORY_STORE_NAME and store != MEMORY_STORE_NAME:
        raise InvalidTask("A batch on a durable store cannot have its callback in memory. Use another queue for it.")
    (batch_id,) = generate_ids(1)
    client = get_client(store)
    batch = BatchHandle(store, batch_id)
    callback_id = ""
    with begin_batch_transaction(store):
        try:
            enqueue_members(batch_id, store, chain(first_members, members))
            if on_complete:
                callback_id = _enqueue_callback(batch_id, on_complete)
            client.commit_batch(BatchCommit(batch_id, callback_id, is_cross_store=callback_store not in (None, store)))
        except Exception:
            if not client.is_in_transaction():
                _cancel_partial_batch(batch, callback_id)
            raise
        batch.refresh()
    return batch


async def aenqueue_batch(calls: Iterable[Call[Any]], *, on_complete: Call[Any] | None = None) -> BatchHandle:
    return await sync_to_async(enqueue_batch)(calls, on_complete=on_complete)


def get_batch(batch_id: str) -> BatchHandle:
    """Return the batch `batch_id`, from whichever store has it. Raise JobNotFound."""
    batch_id = str(batch_id).strip()
    location = locate_batch(batch_id) if is_client_id(batch_id) else None
    if not location:
        _raise_batch_not_found(batch_id)
    client, record = location
    return build_batch_handle(client.name, record)


def build_batch_handle(store: str, record: BatchRecord) -> BatchHandle:
    batch = BatchHandle(store, record.id)
    batch.record = record
    return batch


def _raise_batch_not_found(batch_id: str) -> NoReturn:
    raise JobNotFound(
        f"There is no batch {abbreviate_repr(batch_id)}. It may have been pruned, or its transaction rolled back."
    )


def _cancel_partial_batch(batch: BatchHandle, callback_id: str) -> None:
    """Cancel the jobs of a batch whose enqueue failed outside a transaction. They are in their stores already."""
    if callback_id:
        with suppress(StoreUnavailable, JobNotFound):
            get_job(callback_id).cancel()
    with suppress(StoreUnavailable, JobNotFound):
        batch.cancel()


def _validate_callback(call: Call[Any]) -> None:
    if type(call) is not Call:
        raise TypeError(f"on_complete takes a task.prepare(…) call, not {abbreviate_repr(call)}.")
    if call.attributes.key or call.attributes.after:
        raise InvalidTask("A batch's callback runs once for its batch, so it cannot have unique, debounce or after.")
    require_eddyq_backend(call)


def _enqueue_callback(batch_id: str, call: Call[Any]) -> str:
    """Enqueue `call` in the `waiting` state, as the callback of the batch `batch_id`. Return its job id."""
    options = merge_stored_options(call.attributes.options, callback_of=batch_id)
    attributes = call.attributes._replace(options=options, after=AFTER_BATCH_END)
    return enqueue_many([Call(call.task, attributes, call.payload)])[0].id
