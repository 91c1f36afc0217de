"""Waits for one job to finish or its stream to change, from a thread or a coroutine."""

import asyncio
from concurrent import futures
from contextlib import suppress
from datetime import timedelta
from time import monotonic

from asgiref.sync import sync_to_async
from django.db import connections
from django.db.transaction import TransactionManagementError

from django_eddyq.compat.django_db import is_in_test_transaction
from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.conf import get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME, MEMORY_STORE_NAME
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.ids import is_client_id
from django_eddyq.domain.jobs import JobRecord
from django_eddyq.domain.values import parse_seconds
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.registry import list_external_clients
from django_eddyq.tasks.results.job_watcher import get_job_watcher
from django_eddyq.tasks.results.snapshots import JobSnapshot, WaitCondition, read_job_snapshots

# When a wait times out, one last read gets the job's current state. It is allowed MIN_FINAL_READ_SECONDS, or more if
# needed for the whole wait to be allowed MIN_TOTAL_WAIT_SECONDS. So even timeout=0 reads the job once.
MIN_TOTAL_WAIT_SECONDS = 1.0
MIN_FINAL_READ_SECONDS = 0.25
# That time is counted in slices, so that a pause of this process, as for garbage collection, uses up only one.
WAIT_SLICE_SECONDS = 0.05
TRANSACTION_HINT = "Wait after the atomic block. With ATOMIC_REQUESTS, mark the view non_atomic_requests."

# A condition, and the timeouts in seconds (None: no timeout) with which to wait for it in turn.
type _WaitPhase = tuple[WaitCondition, list[float | None]]


def find_job_store_name(record: JobRecord) -> str:
    """Return the name of the store that has the job. Stores are queried only if the settings leave it ambiguous."""
    if not is_client_id(record.id):
        return DATABASE_STORE_NAME
    config = get_config()
    configured_name = config.get_queue(record.queue).store
    # The job is in an external store, but its queue may have moved since the enqueue.
    is_ambiguous = (
        configured_name == DATABASE_STORE_NAME
        or len(config.redis) > 1
        or (configured_name == MEMORY_STORE_NAME and config.redis)
    )
    if is_ambiguous:
        for client in list_external_clients():
            with suppress(StoreUnavailable):
                if client.get_statuses([record.id]):
                    return client.name
    return configured_name


class JobWaiter:
    """Waits for one job through its store's JobWatcher, and refuses a wait that the caller's transaction blocks."""

    def __init__(self, job: JobRecord, *, duplicate: bool = False) -> None:
        # A waiter can outlive the caller's handle, as in an event stream, so it drops the large fields.
        self.job = job._replace(payload="", metadata="", history="", result="")
        self.state_at_timeout = ""  # Empty if the store did not respond.
        self._is_duplicate = duplicate
        self._store_name = ""
        self._has_checked_transaction = False
        self._may_be_uncommitted = False  # True until the watcher's connection has seen the job too.

    def resolve_store_name(self) -> str:
        """Return the name of the job's store. The first call may use the caller's database connection."""
        self._store_name = self._store_name or find_job_store_name(self.job)
        return self._store_name

    def wait(self, condition: WaitCondition, timeout: float | timedelta | None) -> JobSnapshot | None:
        """Return a snapshot that meets `condition`, or None after `timeout` seconds (None: no timeout)."""
        deadline = _compute_deadline(timeout)
        if not self._has_checked_transaction and (snapshot := self._check_transaction(condition)):
            return snapshot
        for phase_condition, timeouts in _list_wait_phases(condition, deadline):
            future = get_job_watcher(self._store_name).watch(phase_condition)
            try:
                is_done = any(futures.wait([future], seconds).done for seconds in timeouts)
                if is_done and (snapshot := self._accept_snapshot(condition, future.result())):
                    return snapshot
            finally:
                future.cancel()
        return None

    async def wait_async(self, condition: WaitCondition, timeout: float | timedelta | None) -> JobSnapshot | None:
        deadline = _compute_deadline(timeout)
        if not self._has_checked_transaction:
            # Only the thread that has the caller's transaction can tell whether there is one.
            snapshot = await sync_to_async(self._check_transaction)(condition)
            if snapshot:
                return snapshot
        for phase_condition, timeouts in _list_wait_phases(condition, deadline):
            future = asyncio.wrap_future(get_job_watcher(self._store_name).watch(phase_condition))
            try:
                while timeouts and not future.done():
                    await asyncio.wait([future], timeout=timeouts.pop())
                if future.done() and (snapshot := self._accept_snapshot(condition, future.result())):
                    return snapshot
            finally:
                future.cancel()
        return None

    def _accept_snapshot(self, condition: WaitCondition, snapshot: JobSnapshot) -> JobSnapshot | None:
        """Return `snapshot` if it meets `condition`. Otherwise record the job's state and return None."""
        if condition.is_met(snapshot):
            self._require_job_exists(snapshot)
            return snapshot
        self.state_at_timeout = snapshot.status.state if snapshot.status else ""
        return None

    def _check_transaction(self, condition: WaitCondition) -> JobSnapshot | None:
        """In a transaction, read the job on the caller's connection, and return the snapshot if it meets `condition`.

        Raise TransactionManagementError if the transaction could prevent the job from ever running.
        """
        connection = connections[get_database_alias()]
        store_name = self.resolve_store_name()
        if connection.in_atomic_block or (connection.connection is not None and not connection.autocommit):
            snapshot = read_job_snapshots(store_name, [condition]).get(condition)
            if snapshot and condition.is_met(snapshot):
                self._require_job_exists(snapshot)
                return snapshot
            if is_in_test_transaction(connection):
                raise TransactionManagementError(
                    f"Job {condition.job_id} is in a test's transaction, where no worker can see it. "
                    "Run it with django_eddyq.testing.drain() before waiting for it."
                )
            # Other connections see a duplicate's job, but this transaction may hold the lock on it.
            if self._is_duplicate:
                raise self._build_uncommitted_job_error()
            if store_name == DATABASE_STORE_NAME and connection.vendor == "sqlite":
                raise TransactionManagementError(
                    f"Cannot wait for job {condition.job_id} inside a transaction: SQLite may let no worker write "
                    f"until it ends. {TRANSACTION_HINT}"
                )
            self._may_be_uncommitted = True
        self._has_checked_transaction = True
        return None

    def _require_job_exists(self, snapshot: JobSnapshot) -> None:
        if snapshot.status:
            self._may_be_uncommitted = False
        elif self._may_be_uncommitted:
            # The caller's connection sees the job, and the watcher's does not.
            raise self._build_uncommitted_job_error()
        else:
            raise JobNotFound(f"There is no job {self.job.id!r}. It was pruned, or its transaction rolled back.")

    def _build_uncommitted_job_error(self) -> TransactionManagementError:
        return TransactionManagementError(
            f"Job {self.job.id} was enqueued in the transaction that is waiting for it, so it can never start. "
            + TRANSACTION_HINT
        )


def _compute_deadline(timeout: float | timedelta | None) -> float | None:
    return None if timeout is None else monotonic() + parse_seconds(timeout, "timeout")


def _list_wait_phases(condition: WaitCondition, deadline: float | None) -> list[_WaitPhase]:
    """Return a wait for `condition` until the monotonic time `deadline`, followed by a final read."""
    if deadline is None:
        return [(condition, [None])]
    remaining_seconds = max(deadline - monotonic(), 0)
    final_read_seconds = max(MIN_TOTAL_WAIT_SECONDS - remaining_seconds, MIN_FINAL_READ_SECONDS)
    slice_count = round(final_read_seconds / WAIT_SLICE_SECONDS)
    final_read: _WaitPhase = (condition._replace(is_immediate=True), [WAIT_SLICE_SECONDS] * slice_count)
    return [(condition, [remaining_seconds]), final_read] if remaining_seconds else [final_read]
