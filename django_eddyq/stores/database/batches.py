"""Commits and reads batches, and releases their callbacks. The counting is in batch_counts.py."""

from collections import Counter
from collections.abc import Sequence

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.models import Batch
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.database.batch_counts import BatchCounter
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.job_updates import release_locked_jobs
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.records import read_batch_records
from django_eddyq.stores.interfaces import BatchOperations
from django_eddyq.stores.notifications import Notifier


class DatabaseBatches(BatchOperations):
    def __init__(self, db: Dialect, locker: RowLocker, notifier: Notifier, batch_counter: BatchCounter) -> None:
        self._db = db
        self._locker = locker
        self._notifier = notifier
        self._batch_counter = batch_counter

    def commit_batch(self, commit: BatchCommit) -> None:
        with self._db.begin_write_transaction():
            self._db.get_queryset(Batch).create(
                id=commit.batch, created_at=self._db.get_time(), callback=commit.callback, owed=commit.is_cross_store
            )
            record = BatchRecord(commit.batch, callback=commit.callback)
            self._batch_counter.update_batches([record], {commit.batch: Counter()})

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        records = read_batch_records(self._db.get_queryset(Batch).filter(pk=batch_id))
        return records[0] if records else None

    def list_pending_callbacks(self) -> dict[str, str]:
        pending = self._db.get_queryset(Batch).filter(owed=True, finished_at__isnull=False)
        return dict(pending.values_list("pk", "callback")[:BATCH_SIZE])

    def clear_pending_callbacks(self, batch_ids: Sequence[str]) -> int:
        with self._db.begin_write_transaction():
            locked_ids = self._locker.lock_available_rows(Batch, batch_ids)
            return self._db.get_queryset(Batch).filter(pk__in=locked_ids).update(owed=False)

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        with self._db.begin_write_transaction():
            jobs = self._locker.lock_jobs(ids, skip_locked=True)
            return release_locked_jobs(self._db, self._notifier, jobs.values())
