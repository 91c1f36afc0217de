"""OutboxClient: the StoreClient that defers an enqueue until the caller's transaction commits."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from django.db import connections

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.domain.ids import generate_ids
from django_eddyq.domain.jobs import EnqueueResult, JobFilter, JobRecord, NewJob
from django_eddyq.domain.streams import JobStatus
from django_eddyq.models import OutboxEntry
from django_eddyq.stores.django_database import is_in_transaction
from django_eddyq.stores.interfaces import ExternalStore
from django_eddyq.stores.outbox.actions import OutboxActions
from django_eddyq.stores.outbox.commit_hooks import BatchHook, CommitHooks, JobsHook
from django_eddyq.stores.outbox.obsolete_entries import JobLocator
from django_eddyq.stores.outbox.pusher import CommitPusher
from django_eddyq.stores.outbox.reader import OutboxReader
from django_eddyq.stores.outbox.relay import EntryRelay
from django_eddyq.stores.outbox.retention import OutboxRetention
from django_eddyq.stores.outbox.tables import OutboxTables

if TYPE_CHECKING:
    from django_eddyq.stores.database.store import DatabaseStore
    from django_eddyq.stores.redis.store import RedisStore


class OutboxClient:
    """The StoreClient of `store`, for transactions on the database `alias`.

    With `is_durable`, which requires a Redis store, it also writes outbox entries, so that a committed job survives a
    crash before its push. The retention of those entries calls `get_database_store` and `locate_job`.
    """

    defers_pushes = True

    def __init__(
        self,
        store: ExternalStore,
        alias: str,
        *,
        is_durable: bool,
        get_database_store: Callable[[], DatabaseStore],
        locate_job: JobLocator,
    ) -> None:
        self.name = store.name
        self.store = store
        self.is_durable = is_durable
        self.uses_database = is_durable
        self._alias = alias
        self.tables = OutboxTables(store.name, alias)
        self._relay: EntryRelay | None = None
        if is_durable:
            retention = OutboxRetention(cast("RedisStore", store), self.tables, get_database_store, locate_job)
            self._relay = EntryRelay(self.tables, retention)
        self.hooks = CommitHooks(alias, CommitPusher(store, self._relay))
        self._reader = OutboxReader(store, self.tables, self.hooks, self._relay)
        self._actions = OutboxActions(store, self.tables, self.hooks, self._relay)

    def get_store(self) -> ExternalStore:
        return self.store

    def is_in_transaction(self) -> bool:
        return is_in_transaction(self._alias)

    # Enqueuing

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        """Insert `jobs` into the store now or, inside a transaction, generate their ids and push them at the commit."""
        if not is_in_transaction(self._alias):
            if self._relay:
                self._relay.push_parents((), jobs)
            return self.store.jobs.enqueue(jobs)
        connection = connections[self._alias]
        ids = generate_ids(len(jobs))
        now = self.store.clock.get_time()
        if self.is_durable:
            self.tables.insert_jobs(ids, jobs, now)
            # Manual transaction management has no on_commit, so a worker relays the entries. The entries of a batch's
            # members are pushed by its BatchHook.
            if not connection.in_atomic_block or jobs[0][0].batch:
                return EnqueueResult(ids, now)
        connection.on_commit(JobsHook(self.hooks, dict(zip(ids, jobs, strict=True)), now))
        return EnqueueResult(ids, now)

    def commit_batch(self, commit: BatchCommit) -> None:
        if not is_in_transaction(self._alias):
            self.store.batches.commit_batch(commit)
            return
        connection = connections[self._alias]
        if self.is_durable:
            self.tables.insert_batch_commit(commit, self.store.clock.get_time())
        if connection.in_atomic_block or not self.is_durable:
            connection.on_commit(BatchHook(self.hooks, commit.batch, commit))

    def push_members_on_commit(self, batch_id: str) -> None:
        connection = connections[self._alias]
        if self.is_durable and connection.in_atomic_block:
            connection.on_commit(BatchHook(self.hooks, batch_id, commit=None))

    # Reading

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return self._reader.get_jobs(ids)

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return self._reader.get_statuses(ids)

    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        return self._reader.find_members(where, limit, before)

    def count_backlog(self, queue: str, limit: int) -> int:
        return self._reader.count_backlog(queue, limit)

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        return self._reader.get_unique_key_owners(keys)

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        return self._reader.get_batch(batch_id)

    # Changing jobs

    def cancel(self, ids: Sequence[str]) -> int:
        return self._actions.cancel(ids)

    def retry(self, ids: Sequence[str]) -> int:
        return self._actions.retry(ids)

    def delete(self, ids: Sequence[str]) -> int:
        return self._actions.delete(ids)

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        return self._actions.release_waiting_jobs(ids)

    def synchronize_on_commit(self, ids: Sequence[str]) -> None:
        self._actions.synchronize_on_commit(ids)

    # For workers and health checks. These require `is_durable`.

    @property
    def relay(self) -> EntryRelay:
        assert self._relay, f"The outbox of store {self.name!r} is not durable."
        return self._relay

    @property
    def retention(self) -> OutboxRetention:
        return self.relay.retention

    @property
    def entries(self) -> Any:
        return self.tables.entries

    def find_overdue_entries(self) -> list[OutboxEntry]:
        return self.relay.find_overdue_entries()

    def relay_entries(self, entries: Sequence[OutboxEntry]) -> int:
        return self.relay.relay_entries(entries)

    def prune_relayed_ids(self) -> bool:
        return self.relay.prune_relayed_ids()

    def has_pending_jobs(self) -> bool:
        """Return whether a relay may still add jobs to the store."""
        return bool(self.entries.exists() or self.retention.needs_recovery())
