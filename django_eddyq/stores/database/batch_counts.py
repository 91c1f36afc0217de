"""Keeps each batch's counts equal to its members' states, ends the batch, and releases its callback.

All of that happens in the transaction that ends a member. A transaction that may wait for locks locks batches before
jobs. A worker does not wait: if the batch's row is locked, it inserts the change as a BatchCountDelta, which any worker
adds to the batch later.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.jobs import FINISHED_STATES, State
from django_eddyq.models import Addition, Batch, BatchCountDelta
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.job_updates import release_locked_jobs
from django_eddyq.stores.database.locking import LockedJob, RowLocker
from django_eddyq.stores.database.records import BATCH_COUNT_FIELDS, parse_primary_keys
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.notifications import Notifier, StoreEvent

type CountChanges = Mapping[str, Counter[str]]
"""For each batch id, the change in its number of members in each state."""


class BatchCounter:
    def __init__(self, db: Dialect, locker: RowLocker, notifier: Notifier) -> None:
        self._db = db
        self._locker = locker
        self._notifier = notifier

    @contextmanager
    def begin_counted_transaction(self, ids: Sequence[str]) -> Iterator[None]:
        """Begin a transaction that changes the jobs `ids`, and update their batches at its end. It waits for locks."""
        with self._db.begin_write_transaction():
            members = self._db.job_rows.filter(pk__in=parse_primary_keys(ids), batch__isnull=False)
            batch_ids = set(members.values_list("batch", flat=True))
            if not batch_ids:
                yield
                return
            batches = self._lock_batches(batch_ids, skip_locked=False)
            # Locked before their states are read: a worker can finish a member without its batch's lock.
            members_before = [job for job in self._locker.lock_jobs(ids, skip_locked=False).values() if job.batch]
            yield
            self.update_batches(batches, self._compute_changes(members_before))

    @contextmanager
    def count_without_waiting(self, jobs: Iterable[LockedJob]) -> Iterator[None]:
        """Count in their batches those of the unfinished `jobs` that finish within this context."""
        members = [job for job in jobs if job.batch]
        yield
        if members:
            changes = self._compute_changes(members)
            self.add_counts({batch_id: counts for batch_id, counts in changes.items() if _count_finished(counts)})

    def add_counts(self, changes: CountChanges) -> None:
        """Apply `changes` to the batches that need no lock wait, and defer the others."""
        updated_ids = self._update_available_batches(self._lock_batches(changes, skip_locked=True), changes)
        self.defer_counts({batch_id: counts for batch_id, counts in changes.items() if batch_id not in updated_ids})

    def defer_counts(self, changes: CountChanges) -> None:
        """Store `changes` as BatchCountDelta rows, for `apply_count_deltas`."""
        if changes:
            self._db.get_queryset(BatchCountDelta).bulk_create(
                BatchCountDelta(batch=batch_id, **{state.value: counts[state] for state in FINISHED_STATES})
                for batch_id, counts in changes.items()
            )
            self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])

    def apply_count_deltas(self) -> int:
        """Apply the deltas of one page of batches that are not locked. Return how many deltas were deleted."""
        batch_ids = list(self._db.get_queryset(BatchCountDelta).values_list("batch", flat=True).distinct())
        for page in split_into_batches(batch_ids):
            with self._db.begin_indexed_transaction():
                if row_count := self._apply_deltas_of_batches(page):
                    return row_count
        return 0

    def _apply_deltas_of_batches(self, batch_ids: Sequence[str]) -> int:
        batches = self._lock_batches(batch_ids, skip_locked=True)
        existing_ids = self._db.get_queryset(Batch).filter(pk__in=batch_ids).values_list("pk", flat=True)
        pruned_ids = set(batch_ids) - set(existing_ids)
        locked_ids = [batch.id for batch in batches]
        deltas = list(self._db.get_queryset(BatchCountDelta).filter(batch__in=[*pruned_ids, *locked_ids]))
        changes: dict[str, Counter[str]] = defaultdict(Counter)
        for delta in deltas:
            changes[delta.batch].update({state: getattr(delta, state) for state in FINISHED_STATES})
        handled_ids = self._update_available_batches(batches, changes) | pruned_ids
        return self._db.delete_rows(BatchCountDelta, [delta.pk for delta in deltas if delta.batch in handled_ids])

    def update_batches(self, batches: Sequence[BatchRecord], changes: CountChanges) -> None:
        """Add `changes` and any new members to the locked `batches`. End those that have no pending member.

        PostgreSQL's update_with_batch_counts.sql does the same in one round trip.
        """
        self._collect_size_deltas([batch.id for batch in batches], changes)
        rows = []
        callback_ids = []
        for batch in batches:
            counts = {field: getattr(batch, field) + changes[batch.id][field] for field in BATCH_COUNT_FIELDS}
            updated = batch._replace(**counts)
            # Retried members can make a finished batch succeed, which retried dependents may be waiting for.
            has_recovered = batch.final_state == "failed" and updated.final_state == "succeeded"
            if updated.finished_at is None and not updated.pending:
                updated = updated._replace(finished_at=self._db.get_time())
                callback_ids.append(batch.callback)
            if updated.finished_at is not None:
                self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
            rows.append({**updated._asdict(), "recovered": has_recovered})
        with self._db.connection.cursor() as cursor:
            cursor.executemany(load_sql("update_batch_counts"), rows)
        callbacks = self._locker.lock_jobs(callback_ids, skip_locked=False)
        release_locked_jobs(self._db, self._notifier, callbacks.values())

    def _collect_size_deltas(self, batch_ids: list[str], changes: CountChanges) -> None:
        """Delete the batches' Addition rows, and add their member counts to `changes` under "total"."""
        deltas = list(self._db.get_queryset(Addition).filter(batch__in=batch_ids).values_list("pk", "batch", "jobs"))
        # A snapshot may still show rows that another transaction has counted. Only deleting each one reveals that.
        part_size = 1 if self._db.uses_snapshot_reads() else BATCH_SIZE
        for part in split_into_batches(deltas, part_size):
            if self._db.delete_rows(Addition, [key for key, _, _ in part]):
                for _, batch_id, member_count in part:
                    changes[batch_id]["total"] += member_count

    def _update_available_batches(self, batches: Sequence[BatchRecord], changes: CountChanges) -> set[str]:
        """Update the locked `batches`, except any that would have to wait for its callback's row. Return their ids."""
        callback_ids = [batch.callback for batch in batches if batch.pending <= _count_finished(changes[batch.id])]
        _, busy_callbacks = self._locker.lock_available_jobs(callback_ids)
        available = [batch for batch in batches if batch.callback not in busy_callbacks]
        if available:
            self.update_batches(available, changes)
        return {batch.id for batch in available}

    def _lock_batches(self, batch_ids: Iterable[str], *, skip_locked: bool) -> list[BatchRecord]:
        batches = self._db.get_queryset(Batch).filter(pk__in=list(batch_ids))
        locked = batches.select_for_update(skip_locked=skip_locked).order_by("pk")
        return list(map(BatchRecord._make, locked.values_list(*BatchRecord._fields)))

    def _compute_changes(self, members_before: Sequence[LockedJob]) -> CountChanges:
        """Return the difference between the members' current states and those in `members_before`."""
        members = self._db.job_rows.filter(pk__in=[job.pk for job in members_before])
        current_states = dict(members.values_list("pk", "state"))
        changes: dict[str, Counter[str]] = defaultdict(Counter)
        for job in members_before:
            # A member that is deleted before it has finished counts as cancelled.
            state_if_deleted = job.state if job.state in FINISHED_STATES else State.CANCELLED
            counts = changes[job.batch or ""]
            counts[job.state] -= 1
            counts[current_states.get(job.pk, state_if_deleted)] += 1
        return changes


def _count_finished(counts: Counter[str]) -> int:
    return sum(counts[state] for state in FINISHED_STATES)
