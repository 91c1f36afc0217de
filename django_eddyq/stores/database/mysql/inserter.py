"""Inserts jobs on InnoDB, where waiting for a lock on the index of unique keys would stall workers or deadlock.

A keyed enqueue therefore polls: it tries without waiting, and sleeps between attempts. MariaDB can be told not to wait.
MySQL waits for at least a second, so there the keys are tried with NOWAIT first.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from django.db import OperationalError, transaction
from django.db.models import QuerySet

from django_eddyq.domain.jobs import EnqueueResult, JobRecord, NewJob
from django_eddyq.models import Job
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.inserter import JobInserter, build_insert_values
from django_eddyq.stores.database.mysql.dialect import MySQLDialect, is_lock_error
from django_eddyq.stores.database.mysql.locking import lock_keys_without_waiting
from django_eddyq.stores.database.statements import load_sql

BULK_LOCK_NAME = "eddyq:keys"
BULK_LOCK_TIMEOUT_SECONDS = 3
# After this time an enqueue waits on the server, which alone can detect a real deadlock. By then, a transaction that it
# waits for has stopped waiting for the bulk lock.
POLL_TIMEOUT_SECONDS = 2 * BULK_LOCK_TIMEOUT_SECONDS + 1
MAX_POLL_INTERVAL_SECONDS = 0.05


class InnoDBInserter(JobInserter):
    _db: MySQLDialect

    skip_duplicates_clause = "ON DUPLICATE KEY UPDATE id = id"  # INSERT IGNORE would also truncate values.

    def insert_jobs(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        insert_sql, _, row_sql = load_sql("insert_job").partition(" VALUES ")
        with self._db.connection.cursor() as cursor:
            cursor.execute(f"SELECT {self._db.build_clock_sql()}, @@auto_increment_increment")
            now, increment = cursor.fetchone()
            values = [value for row in build_insert_values(jobs, now) for value in row]
            cursor.execute(f"{insert_sql} VALUES {', '.join([row_sql] * len(jobs))}", values)
            first_key = cursor.lastrowid
        # An INSERT whose row count is known in advance gets consecutive ids.
        return EnqueueResult([str(first_key + index * increment) for index in range(len(jobs))], now)

    @contextmanager
    def begin_keyed_enqueue(self, jobs: Sequence[NewJob]) -> Iterator[None]:
        keys = [attributes.key for attributes, _ in jobs if attributes.key]
        named_lock: AbstractContextManager[None] = nullcontext()
        if len(set(keys)) > 1:
            # InnoDB locks the entry next to a key that was just released, so no key order prevents deadlocks.
            named_lock = self._serialize_bulk_enqueues()
        elif not self.get_unique_key_owners(keys[:1]):
            # Two inserts that wait for one key deadlock when its owner rolls back, so only one at a time may wait.
            named_lock = self._db.try_named_lock(f"eddyq:{keys[0]}", "@@innodb_lock_wait_timeout")
        with named_lock, self._db.begin_write_transaction():
            yield

    @contextmanager
    def _serialize_bulk_enqueues(self) -> Iterator[None]:
        """Wait for the bulk lock for as long as its owner keeps changing.

        An owner that keeps it for BULK_LOCK_TIMEOUT_SECONDS may be waiting for this transaction, which then continues
        without the lock.
        """
        timeout_seconds = 0
        previous_owner = None
        while True:
            with self._db.try_named_lock(BULK_LOCK_NAME, str(timeout_seconds)):
                rows = self._db.fetch_rows("SELECT IS_USED_LOCK(%s), CONNECTION_ID()", [BULK_LOCK_NAME])
                owner, connection_id = rows[0]
                if owner and owner in (connection_id, previous_owner):
                    yield
                    return
            timeout_seconds = BULK_LOCK_TIMEOUT_SECONDS
            previous_owner = owner

    def insert_if_key_is_free(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        # An insert that waits for an uncommitted owner locks that row, or the gap that it leaves, until the caller
        # commits. That stalls workers and deadlocks with other waiting inserts, so this polls first.
        insert = partial(super().insert_if_key_is_free, jobs)
        inserted = None
        if not self._db.is_mariadb:
            # Under REPEATABLE READ, locking a free key would lock its gap.
            if not self._db.uses_snapshot_reads():
                _poll_while_locked(partial(self._lock_free_keys, [attributes.key for attributes, _ in jobs]))
        elif not self._db.fetch_rows("SELECT @@innodb_rollback_on_timeout", ())[0][0]:
            with self._db.limit_lock_wait(0):
                inserted = _poll_while_locked(transaction.atomic(using=self._db.alias)(insert))
        return insert() if inserted is None else inserted

    def _lock_free_keys(self, keys: Sequence[str]) -> None:
        lock_keys_without_waiting(self._db, set(keys) - self.get_unique_key_owners(keys).keys())

    def lock_owner(self, owner: QuerySet[Job, Any]) -> list[Any]:
        if not self._db.is_mariadb:
            # A claim may have locked the row, and be in its one-second wait for a lock that this transaction holds.
            rows = _poll_while_locked(lambda: list(owner.select_for_update(nowait=True)))
            if rows is not None:
                return rows
        return super().lock_owner(owner)

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        owners = super().get_unique_key_owners(keys)
        if not (owners and self._db.connection.in_atomic_block and self._db.uses_snapshot_reads()):
            return owners
        # Only a locking read shows which owners have finished since the snapshot.
        current_keys = self._db.job_rows.select_for_update().values_list("unique_key", flat=True)
        ids = [job.id for job in owners.values()]
        return {key: owners[key] for part in split_into_batches(ids) for key in current_keys.filter(pk__in=part) if key}


def _poll_while_locked[T](attempt: Callable[[], T]) -> T | None:
    """Return the result of `attempt`, or None if it keeps failing on a lock for POLL_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + POLL_TIMEOUT_SECONDS
    interval = 0.001
    while time.monotonic() < deadline:
        try:
            return attempt()
        except OperationalError as error:
            if not is_lock_error(error):
                raise
        interval = min(2 * interval, MAX_POLL_INTERVAL_SECONDS)
        time.sleep(interval)
    return None
