"""StoreClient: how the public API enqueues, reads and changes jobs, from the caller's thread and transaction.

The database store takes part in that transaction, so its client calls it directly. The client of Redis or memory
(`stores/outbox/`) defers pushes until the commit. Workers use a Store itself.
"""

from collections.abc import Sequence
from typing import Protocol

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.domain.jobs import EnqueueResult, JobFilter, JobRecord, NewJob
from django_eddyq.domain.streams import JobStatus
from django_eddyq.stores.django_database import is_in_transaction
from django_eddyq.stores.interfaces import Store


class StoreClient(Protocol):
    """The methods without a docstring are those of JobOperations and BatchOperations, and also see unpushed jobs."""

    name: str  # The store's name.
    defers_pushes: bool  # Whether a job can exist that `get_store()` does not have yet.
    uses_database: bool  # Whether the client's calls can query the database.

    def get_store(self) -> Store:
        """Return the store that receives this client's jobs."""

    def is_in_transaction(self) -> bool:
        """Return whether a job enqueued now is provisional until the caller's transaction commits."""

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult: ...

    def get(self, ids: Sequence[str]) -> list[JobRecord]: ...

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]: ...

    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        """Return a page of the members of the batch `where.batch`, like `JobOperations.find`."""

    def count_backlog(self, queue: str, limit: int) -> int: ...

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]: ...

    def cancel(self, ids: Sequence[str]) -> int: ...

    def retry(self, ids: Sequence[str]) -> int: ...

    def delete(self, ids: Sequence[str]) -> int: ...

    def commit_batch(self, commit: BatchCommit) -> None: ...

    def get_batch(self, batch_id: str) -> BatchRecord | None: ...

    def release_waiting_jobs(self, ids: Sequence[str]) -> int: ...

    def push_members_on_commit(self, batch_id: str) -> None:
        """Call after enqueuing further members of an existing batch, so that they reach the store at the commit."""

    def synchronize_on_commit(self, ids: Sequence[str]) -> None:
        """Call after changing the jobs `ids` directly in `get_store()`, so that a data loss cannot undo the change."""


class DirectClient:
    """The StoreClient of a store that takes part in the caller's transaction."""

    defers_pushes = False
    uses_database = True

    def __init__(self, store: Store, alias: str) -> None:
        self.name = store.name
        self._store = store
        self._alias = alias

    def get_store(self) -> Store:
        return self._store

    def is_in_transaction(self) -> bool:
        return is_in_transaction(self._alias)

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        return self._store.jobs.enqueue(jobs)

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return self._store.jobs.get(ids)

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return self._store.jobs.get_statuses(ids)

    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        return self._store.jobs.find(where, limit, before)

    def count_backlog(self, queue: str, limit: int) -> int:
        return self._store.jobs.count_backlog(queue, limit)

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        return self._store.jobs.get_unique_key_owners(keys)

    def cancel(self, ids: Sequence[str]) -> int:
        return self._store.jobs.cancel(ids)

    def retry(self, ids: Sequence[str]) -> int:
        return self._store.jobs.retry(ids)

    def delete(self, ids: Sequence[str]) -> int:
        return self._store.jobs.delete(ids)

    def commit_batch(self, commit: BatchCommit) -> None:
        self._store.batches.commit_batch(commit)

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        return self._store.batches.get_batch(batch_id)

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        return self._store.batches.release_waiting_jobs(ids)

    def push_members_on_commit(self, batch_id: str) -> None:
        """Do nothing: the members are in the store already."""

    def synchronize_on_commit(self, ids: Sequence[str]) -> None:
        """Do nothing: the change commits with the transaction."""
