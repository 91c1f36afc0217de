"""Keeps workers from waiting for InnoDB's record and gap locks on the index of unique keys.

An enqueue can lock the index entries next to its own key. A worker that releases a key fails or skips the job instead
of waiting. MariaDB can be told not to wait at all. MySQL waits for at least a second, so it tries NOWAIT first.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.db.models import QuerySet

from django_eddyq.models import Job
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.locking import LockedJob, RowLocker
from django_eddyq.stores.database.mysql.dialect import MySQLDialect

MYSQL_MIN_LOCK_WAIT_SECONDS = 1


class InnoDBRowLocker(RowLocker):
    _db: MySQLDialect

    def lock_available_jobs(self, ids: Collection[str]) -> tuple[dict[str, LockedJob], dict[str, int | None]]:
        locked, busy_tokens = super().lock_available_jobs(ids)
        # Finishing a job changes its key's index entry, which an enqueue of an adjacent key may have locked.
        if ids_by_key := {job.unique_key: job_id for job_id, job in locked.items() if job.unique_key}:
            rows = self._db.run_query("lock_available_keys", {"keys": list(ids_by_key)})
            available_ids = {str(pk) for (pk,) in rows}
            busy_tokens |= self.get_claim_tokens(
                job_id for job_id in ids_by_key.values() if job_id not in available_ids
            )
        return {job_id: job for job_id, job in locked.items() if job_id not in busy_tokens}, busy_tokens

    def limit_key_wait_on_start(self, jobs: QuerySet[Job]) -> AbstractContextManager[object]:
        # If the claim waited for an enqueue's index lock, and that enqueue then needed one of these jobs, the server
        # could resolve the deadlock by rolling back the enqueue.
        if not self._db.is_mariadb:
            keys = [key for key in jobs.filter(debounce=True).values_list("unique_key", flat=True) if key]
            if not keys:
                return nullcontext()
            lock_keys_without_waiting(self._db, keys)
        return self._minimize_update_wait()

    def limit_key_wait_on_finish(self, jobs: Collection[LockedJob]) -> AbstractContextManager[object]:
        return self._minimize_update_wait() if any(job.unique_key for job in jobs) else nullcontext()

    def _minimize_update_wait(self) -> AbstractContextManager[object]:
        # A released key's entry moves to the NULL part of the index. No statement can test for a lock on that gap.
        if self._db.is_mariadb:
            return self._db.connection.execute_wrapper(_update_without_waiting)  # type: ignore[no-any-return]
        return self._db.limit_lock_wait(MYSQL_MIN_LOCK_WAIT_SECONDS)


def lock_keys_without_waiting(db: MySQLDialect, keys: Collection[str]) -> None:
    """Lock the index entries of the unique `keys`, in index order. Raise OperationalError if one is locked."""
    for part in split_into_batches(sorted(keys, reverse=True)):
        db.run_query("lock_keys", {"keys": part})


def _update_without_waiting(execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
    if sql.startswith("UPDATE"):
        sql = f"SET STATEMENT innodb_lock_wait_timeout = 0 FOR {sql}"
    return execute(sql, *arguments)
