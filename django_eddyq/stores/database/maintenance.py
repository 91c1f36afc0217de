"""Prunes finished jobs, streams, batches and limiter states, a bounded number of rows in each call."""

from functools import partial

from django.db.models import CharField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast, Greatest

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.batches import BATCH_RETENTION_SECONDS
from django_eddyq.domain.jobs import State
from django_eddyq.domain.retention import Retention
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import Addition, Batch, Dependency, Gate, Job
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.records import build_bigint, parse_primary_keys
from django_eddyq.stores.database.streams import delete_streams, prune_expired_streams
from django_eddyq.stores.interfaces import MaintenanceOperations


class DatabaseMaintenance(MaintenanceOperations):
    def __init__(self, db: Dialect, locker: RowLocker) -> None:
        self._db = db
        self._locker = locker

    def list_finished_queues(self, state: State) -> list[str]:
        # A loose index scan: DISTINCT would read every finished job.
        finished = self._db.job_rows.filter(state=state, finished_at__isnull=False)
        names = finished.order_by("queue").values_list("queue", flat=True)
        queues = [""]
        while next_names := list(names.filter(queue__gt=queues[-1])[:1]):
            queues += next_names
        return queues[1:]

    def prune_by_retention(self, queue: str, state: State, retention: Retention) -> int:
        jobs = self._db.job_rows.filter(state=state, queue=queue, finished_at__isnull=False, keep__isnull=True)
        return self._delete_jobs(self._filter_beyond_retention(jobs.order_by("finished_at"), retention))

    def prune_expired(self) -> int:
        stream_row_count = prune_expired_streams(self._db)
        if stream_row_count >= BATCH_SIZE:
            return stream_row_count
        self._prune_batches()
        self._prune_limiter_states()
        expired = self._db.job_rows.filter(prune_at__lte=self._db.build_past_time_expression(0))
        return self._delete_jobs(expired.order_by("prune_at"))

    def _filter_beyond_retention(self, jobs: QuerySet[Job], retention: Retention) -> QuerySet[Job]:
        """Return those of `jobs`, which are ordered by `finished_at`, that exceed the age or count of `retention`."""
        if retention.count == 0:
            return jobs
        cutoffs = []
        if retention.age is not None:
            cutoffs.append(self._db.build_past_time_expression(int(retention.age * MICROS_PER_SECOND)))
        if retention.count is not None:
            # Jobs that finished in the same microsecond as the oldest one to keep are kept too.
            oldest_kept = jobs.reverse().values_list("finished_at", flat=True)[retention.count - 1 : retention.count]
            cutoffs += [build_bigint(finished_at - 1) for finished_at in oldest_kept if finished_at is not None]
        if not cutoffs:
            return jobs.none()
        return jobs.filter(finished_at__lte=Greatest(*cutoffs) if len(cutoffs) > 1 else cutoffs[0])

    def _delete_jobs(self, candidates: QuerySet[Job]) -> int:
        """Delete up to BATCH_SIZE `candidates`, except for members of open batches and parents of unfinished jobs."""
        jobs = candidates.filter(
            ~Exists(self._db.get_queryset(Batch).filter(pk=OuterRef("batch"), finished_at=None)),
            ~Exists(self._db.get_queryset(Dependency).filter(parent=Cast(OuterRef("pk"), CharField()))),
            watched=False,
        )
        # Usually nothing is due, and finding that out needs neither a transaction nor a lock.
        if not jobs.values_list("pk")[:1]:
            return 0
        with self._db.begin_write_transaction():
            keys = self._locker.lock_first_available(jobs)
            delete_streams(self._db, keys)
            return self._db.delete_rows(Job, keys)

    def _prune_batches(self) -> None:
        """Delete batches that ended BATCH_RETENTION_SECONDS ago and have no dependent and no unfinished callback."""
        cutoff = self._db.build_past_time_expression(BATCH_RETENTION_SECONDS * MICROS_PER_SECOND)
        expired = self._db.get_queryset(Batch).filter(finished_at__lte=cutoff, owed=False)
        expired = expired.filter(~Exists(self._db.get_queryset(Dependency).filter(parent=OuterRef("pk"))))
        callbacks = dict(expired.order_by("finished_at").values_list("pk", "callback")[:BATCH_SIZE])
        if not callbacks:
            return
        unfinished = self._db.job_rows.filter(pk__in=parse_primary_keys(callbacks.values()), finished_at=None)
        unfinished_ids = {str(key) for key in unfinished.values_list("pk", flat=True)}
        batch_ids = [batch_id for batch_id, callback_id in callbacks.items() if callback_id not in unfinished_ids]
        with self._db.begin_write_transaction():
            locked_ids = self._locker.lock_available_rows(Batch, batch_ids)
            size_deltas = self._db.get_queryset(Addition).filter(batch__in=locked_ids)
            self._db.delete_rows(Addition, size_deltas.values_list("pk", flat=True))
            self._db.delete_rows(Batch, locked_ids)

    def _prune_limiter_states(self) -> None:
        expired = self._db.get_queryset(Gate).filter(until__lte=self._db.build_past_time_expression(0))
        for names in split_into_batches(list(expired.values_list("pk", flat=True))):
            self._db.write_after_commit(partial(delete_without_signals, expired.filter(pk__in=names)))
