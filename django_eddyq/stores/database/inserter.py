"""The statements that insert jobs. They run on the caller's connection, in the caller's transaction if it has one."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from django.db.models import QuerySet

from django_eddyq.domain.jobs import EnqueueResult, JobRecord, NewJob
from django_eddyq.models import Job
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.records import read_job_records
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.notifications import Notifier


class JobInserter(ABC):
    """Inserts job rows, and reads and locks the owners of unique keys. Each database implements it."""

    skip_duplicates_clause: ClassVar[str] = "ON CONFLICT DO NOTHING"

    def __init__(self, db: Dialect, notifier: Notifier) -> None:
        self._db = db
        self._notifier = notifier

    @abstractmethod
    def insert_jobs(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        """Insert `jobs`, which have no unique keys, in one statement."""

    def begin_keyed_enqueue(self, jobs: Sequence[NewJob]) -> AbstractContextManager[object]:
        """Return the context for enqueuing `jobs`, of which some have unique keys."""
        return self._db.begin_write_transaction()

    def insert_if_key_is_free(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        """Insert the jobs whose unique keys have no owner, and return their ids by key."""
        # Read first, because a conflicting insert would lock the owner until the caller commits.
        owners = self.get_unique_key_owners([attributes.key for attributes, _ in jobs])
        new_jobs = [job for job in jobs if job[0].key not in owners]
        if not new_jobs:
            return {}
        marker = secrets.token_hex(8)  # Distinguishes this call's rows from those of a concurrent call.
        sql = f"{load_sql('insert_job')} {self.skip_duplicates_clause}"
        connection = self._db.connection
        with connection.cursor() as cursor:
            cursor.executemany(sql, build_insert_values(new_jobs, self._db.get_time(), marker))
        keys = [attributes.key for attributes, _ in new_jobs]
        inserted = self._db.job_rows.filter(unique_key__in=keys, worker=marker)
        if connection.in_atomic_block and self._db.uses_snapshot_reads():
            # In the snapshot, the key's index entry may still lead to an owner that has finished since.
            inserted = inserted.select_for_update()
        return {key: str(pk) for key, pk in inserted.values_list("unique_key", "pk")}

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        return _read_owners(self._db.job_rows, keys)

    def get_conflicting_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        """Return the owners of `keys` on which an insert has just conflicted, even if they are not in the snapshot."""
        if self._db.uses_snapshot_reads():
            return _read_owners(self._db.job_rows.select_for_update(), keys)
        return self.get_unique_key_owners(keys)

    def lock_owner(self, owner: QuerySet[Job, Any]) -> list[Any]:
        """Lock the debounced job that `owner` selects, and return the query's current result."""
        return list(owner.select_for_update())


def _read_owners(jobs: QuerySet[Job], keys: Sequence[str]) -> dict[str, JobRecord]:
    owners = {}
    for part in split_into_batches(keys):
        for record in read_job_records(jobs.filter(unique_key__in=part)):
            owners[record.key or ""] = record
    return owners


def build_insert_values(jobs: Sequence[NewJob], now: int, marker: str = "") -> list[tuple[object, ...]]:
    """Return the parameters of insert_job.sql for each job. `marker` is stored in the `worker` column."""
    return [
        (
            now,
            attributes.get_due_time(now),
            attributes.get_initial_state(now),
            attributes.queue,
            attributes.task,
            attributes.priority,
            attributes.group,
            bool(attributes.group),
            attributes.options,
            attributes.tags,
            attributes.metadata,
            attributes.keep,
            attributes.key or None,
            attributes.key or None,
            attributes.debounce,
            attributes.batch or None,
            marker,
            payload,
        )
        for attributes, payload in jobs
    ]
