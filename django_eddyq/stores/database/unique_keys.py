"""Enqueues jobs that have unique keys. One unfinished job owns each key, which a unique index enforces.

Keys are always taken in the (descending) order of that index, so that two calls cannot deadlock. InnoDB needs further
measures: see mysql/inserter.py.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from django.db import transaction

from django_eddyq.domain.jobs import EnqueueResult, JobRecord, NewJob, State, build_job_record
from django_eddyq.stores.batching import split_jobs_by_size
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.inserter import JobInserter
from django_eddyq.stores.database.records import IS_GROUPED
from django_eddyq.stores.notifications import Notifier, StoreEvent

# With this delay, a job is not made "scheduled" by its delay, and its due time is its `not_before`.
ALREADY_DUE_DELAY_MICROS = -(2**52)

type KeyResult = str | JobRecord
"""The id of the inserted job, or the record of the job that already owned the key."""


class KeyedEnqueuer:
    """Inserts each keyed job, or reports it as a duplicate, or replaces the arguments of a debounced owner."""

    def __init__(self, db: Dialect, inserter: JobInserter, notifier: Notifier) -> None:
        self._db = db
        self._inserter = inserter
        self._notifier = notifier

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        """Enqueue `jobs`, which may include jobs without a key. Call it inside `begin_keyed_enqueue`."""
        now = self._db.get_time()
        timed_jobs = _assign_ascending_due_times(jobs, now) if len(jobs) > 1 else jobs
        ids = [""] * len(jobs)
        indexes_by_key: dict[str, list[int]] = {}
        for index, (attributes, _) in enumerate(jobs):
            indexes_by_key.setdefault(attributes.key, []).append(index)

        if unkeyed_indexes := indexes_by_key.pop("", None):
            parts = split_jobs_by_size([timed_jobs[index] for index in unkeyed_indexes])
            new_ids = [job_id for part in parts for job_id in self._inserter.insert_jobs(part).ids]
            for index, job_id in zip(unkeyed_indexes, new_ids, strict=True):
                ids[index] = job_id

        keys = sorted(indexes_by_key, reverse=True)
        effective_indexes = {key: _get_effective_index(jobs, indexes_by_key[key]) for key in keys}
        bulk_results: dict[str, KeyResult] = {}
        if len(keys) > 1:
            bulk_results = self._insert_in_bulk({key: timed_jobs[index] for key, index in effective_indexes.items()})

        duplicates: dict[int, JobRecord] = {}
        for key, index in effective_indexes.items():
            result = bulk_results.get(key)
            if not result:
                is_delayed = jobs[index][0].get_due_time(now) > now
                result = self._insert_one(timed_jobs[index], is_delayed, now)
            duplicate_indexes = indexes_by_key[key]
            if isinstance(result, str):
                ids[duplicate_indexes.pop(0)] = result
                if not duplicate_indexes:
                    continue
                result = build_job_record(result, jobs[index], now)
            for duplicate_index in duplicate_indexes:
                ids[duplicate_index] = result.id
                duplicates[duplicate_index] = result
        return EnqueueResult(ids, now, duplicates)

    def _insert_in_bulk(self, jobs_by_key: dict[str, NewJob]) -> dict[str, KeyResult]:
        """Return the result of every key, or of none: retrying one key while holding later ones could deadlock."""
        owners = self._inserter.get_unique_key_owners(list(jobs_by_key))
        if any(jobs_by_key[key][0].debounce for key in owners):
            return {}
        results: dict[str, KeyResult] = dict(owners)
        new_jobs = [job for key, job in jobs_by_key.items() if key not in owners]
        if not new_jobs:
            return results
        with transaction.atomic(using=self._db.alias):
            for part in split_jobs_by_size(new_jobs):
                results.update(self._inserter.insert_if_key_is_free(part))
            conflicting_keys = [key for key in jobs_by_key if key not in results]
            results.update(self._inserter.get_conflicting_owners(conflicting_keys))
            if any(key not in results or jobs_by_key[key][0].debounce for key in conflicting_keys):
                transaction.set_rollback(True, using=self._db.alias)
                return {}
        return results

    def _insert_one(self, job: NewJob, is_delayed: bool, now: int) -> KeyResult:
        attributes, _ = job
        # Repeats if the owner releases the key between two statements.
        while not (inserted := self._inserter.insert_if_key_is_free([job])):
            for owner in self._inserter.get_conflicting_owners([attributes.key]).values():
                # An owner that is not debounced keeps its key while it runs, so it must not be changed.
                if not (attributes.debounce and owner.debounce):
                    return owner
                due_time = attributes.get_due_time(now) if is_delayed else None
                if replaced := self._replace_arguments(owner, job, due_time):
                    return replaced
        return inserted[attributes.key]

    def _replace_arguments(self, owner: JobRecord, job: NewJob, due_time: int | None) -> JobRecord | None:
        """Give the debounced `owner` the arguments of `job`. Return its new record, or None if it has released the key.

        Its row stays locked, so no worker starts it before the caller commits.
        """
        attributes, payload = job
        changes: dict[str, Any] = {field: getattr(attributes, field) for field in ("options", "tags", "metadata")}
        changes["payload"] = payload
        if due_time:
            changes |= {"run_at": due_time, "state": State.SCHEDULED}
        with nullcontext() if self._db.connection.in_atomic_block else self._db.begin_write_transaction():
            # By primary key, as a worker locks it. Locking through the key's index could deadlock with that worker.
            row = self._db.job_rows.filter(pk=owner.id)
            if attributes.key not in self._inserter.lock_owner(row.values_list("unique_key", flat=True)):
                return None
            # Parking may have hidden the job, and a parking row leads back only to jobs that are ready.
            exposure = {"exposed": IS_GROUPED} if due_time else {}
            row.update(**changes, **exposure)
        self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED if due_time else owner.queue])
        return owner._replace(**changes)


def _assign_ascending_due_times(jobs: Sequence[NewJob], now: int) -> list[NewJob]:
    """Return `jobs` with due times one microsecond apart. That preserves their order, since ids follow key order."""
    timed_jobs = []
    for index, (attributes, payload) in enumerate(jobs):
        due_time = max(attributes.get_due_time(now), now) + index
        timed_jobs.append((attributes._replace(not_before=due_time, delay=ALREADY_DUE_DELAY_MICROS), payload))
    return timed_jobs


def _get_effective_index(jobs: Sequence[NewJob], indexes: list[int]) -> int:
    """Return which of `indexes`, whose jobs share a key, would remain if they were enqueued one by one."""
    if not jobs[indexes[0]][0].debounce:
        return indexes[0]
    return next(index for index in reversed(indexes) if jobs[index][0].debounce)
