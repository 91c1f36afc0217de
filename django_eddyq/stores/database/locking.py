"""Row locks. A worker must never wait for a row that an application transaction has locked."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from django.db.models import Model, QuerySet

from django_eddyq.models import Job
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.records import parse_primary_keys


class LockedJob(NamedTuple):
    """The fields of a Job row, as read when it was locked."""

    pk: int
    state: str
    batch: str | None
    unique_key: str | None
    watched: bool
    run_at: int
    forgiven: int | None


class RowLocker:
    """Locks rows until the current transaction ends."""

    def __init__(self, db: Dialect) -> None:
        self._db = db

    def lock_jobs(self, ids: Iterable[str], *, skip_locked: bool) -> dict[str, LockedJob]:
        """Lock the jobs `ids` in primary key order, and return them by id."""
        jobs = self._db.job_rows.filter(pk__in=parse_primary_keys(ids)).select_for_update(skip_locked=skip_locked)
        return {str(row[0]): LockedJob(*row) for row in jobs.order_by("pk").values_list(*LockedJob._fields)}

    def lock_available_jobs(self, ids: Collection[str]) -> tuple[dict[str, LockedJob], dict[str, int | None]]:
        """Lock the jobs `ids` without waiting. Return the locked jobs, and the claim tokens of those locked elsewhere.

        Both are keyed by id. A job that does not exist is in neither.
        """
        locked = self.lock_jobs(ids, skip_locked=True)
        return locked, self.get_claim_tokens(job_id for job_id in ids if job_id not in locked)

    def lock_first_available(self, jobs: QuerySet[Job]) -> list[int]:
        """Lock the first BATCH_SIZE of `jobs` that are not locked elsewhere, and return their primary keys."""
        return list(jobs.select_for_update(skip_locked=True).values_list("pk", flat=True)[:BATCH_SIZE])

    def lock_available_rows(self, model: type[Model], keys: Iterable[Any]) -> list[Any]:
        """Lock the rows with these primary keys without waiting, and return the keys of those that were locked."""
        rows = self._db.get_queryset(model).select_for_update(skip_locked=True).values_list("pk", flat=True)
        return [key for part in split_into_batches(list(keys)) for key in rows.filter(pk__in=part)]

    def get_claim_tokens(self, ids: Iterable[str]) -> dict[str, int | None]:
        """Return the current claim token of each of the jobs `ids` that exists, without locking it."""
        keys = parse_primary_keys(ids)
        if not keys:
            return {}
        return {str(key): token for key, token in self._db.job_rows.filter(pk__in=keys).values_list("pk", "claim")}

    # Releasing a unique key changes its index entry, which can wait for a lock although the job's row is locked.

    def limit_key_wait_on_start(self, jobs: QuerySet[Job]) -> AbstractContextManager[object]:
        """Return the context for the statement that starts `jobs`, which releases the keys of debounced ones."""
        return nullcontext()

    def limit_key_wait_on_finish(self, jobs: Collection[LockedJob]) -> AbstractContextManager[object]:
        """Return the context for the statements that may finish `jobs`, which releases their keys."""
        return nullcontext()
