"""Replaces the clients of Redis and memory stores for the length of a test that runs in a transaction.

That transaction never commits, so the real clients would never push. The fakes push to memory stores of their own.
"""

from collections.abc import Sequence

from django.db import connections

from django_eddyq.compat.django_db import delete_without_signals, is_in_test_transaction
from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.domain.ids import is_client_id
from django_eddyq.domain.jobs import EnqueueResult, JobFilter, JobRecord, NewJob
from django_eddyq.domain.serialization import deserialize_job
from django_eddyq.domain.streams import JobStatus
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.memory.store import MemoryStore
from django_eddyq.stores.outbox.client import OutboxClient
from django_eddyq.stores.outbox.commit_hooks import BatchHook, JobsHook
from django_eddyq.stores.outbox.tables import PAGE_SIZE
from django_eddyq.stores.registry import add_client_override, list_outbox_clients, remove_client_override
from django_eddyq.testing.cleanup import add_test_cleanup


def use_fake_clients() -> None:
    """Inside a test's transaction, replace each external client that is not replaced yet, until the test ends."""
    if is_in_test_transaction(connections[get_database_alias()]):
        for client in list_outbox_clients():
            _replace_client(client)


def _replace_client(client: OutboxClient) -> None:
    store = MemoryStore(client.name, client.store.clock)
    real_pusher = client.hooks.pusher
    # The test can run the real client's hooks with captureOnCommitCallbacks, including those registered already.
    client.hooks.pusher = FakePusher(client, store)
    add_client_override(client, FakeClient(client, store))

    def restore_client() -> None:
        remove_client_override(client)
        client.hooks.pusher = real_pusher

    add_test_cleanup(restore_client)


class FakePusher:
    """The Pusher that sends each hook of `real_client` to `store`, once."""

    def __init__(self, real_client: OutboxClient, store: MemoryStore) -> None:
        self._real_client = real_client
        self._store = store
        # Not `hook.is_pushed`, because a hook from setUpTestData must reach the store of every test in its class.
        self._pushed_hooks: set[JobsHook | BatchHook] = set()

    def push_jobs(self, hook: JobsHook) -> None:
        if hook not in self._pushed_hooks:
            self._pushed_hooks.add(hook)
            hook.send_jobs(self._store, recorded=False)

    def push_batch(self, hook: BatchHook) -> None:
        if hook not in self._pushed_hooks:
            self._pushed_hooks.add(hook)
            if self._real_client.is_durable:
                self._move_member_entries(hook.batch_id)
            if hook.commit:
                self._store.batches.commit_batch(hook.commit)

    def _move_member_entries(self, batch_id: str) -> None:
        """Push the batch's members and delete their entries, so that a later hook cannot restore a deleted member."""
        entries = self._real_client.entries
        members = list(entries.filter(batch=batch_id).order_by("pk"))
        for cancelled in (False, True):
            jobs = {entry.pk: deserialize_job(entry.job) for entry in members if entry.cancelled == cancelled}
            self._store.jobs.push(list(jobs), list(jobs.values()), recorded=False, cancelled=cancelled)
        for ids in split_into_batches([entry.pk for entry in members], PAGE_SIZE):
            delete_without_signals(entries.filter(pk__in=ids))


class FakeClient:
    """A StoreClient over `store`, which acts as if the test's transaction had committed before each read or change.

    It enqueues through `real_client`, so jobs that were enqueued before it existed are treated like later ones, and a
    rolled-back savepoint discards its jobs.
    """

    defers_pushes = True

    def __init__(self, real_client: OutboxClient, store: MemoryStore) -> None:
        self.name = real_client.name
        self.uses_database = real_client.uses_database
        self._real_client = real_client
        self._store = store

    def get_store(self) -> MemoryStore:
        """Return the fake store, after pushing everything that the test has enqueued."""
        # The hooks are in the order of their enqueues, so parents are pushed before their children.
        for hook in self._real_client.hooks.list_unpushed():
            hook()
        return self._store

    def is_in_transaction(self) -> bool:
        return self._real_client.is_in_transaction()

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        return self._real_client.enqueue(jobs)

    def commit_batch(self, commit: BatchCommit) -> None:
        self._real_client.commit_batch(commit)

    def push_members_on_commit(self, batch_id: str) -> None:
        self._real_client.push_members_on_commit(batch_id)

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return [record for job_id in filter(is_client_id, ids) for record in self.get_store().jobs.get([job_id])]

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return self.get_store().jobs.get_statuses(ids)

    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        return self.get_store().jobs.find(where, limit, before)

    def count_backlog(self, queue: str, limit: int) -> int:
        return self.get_store().jobs.count_backlog(queue, limit)

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        return self.get_store().jobs.get_unique_key_owners(keys)

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        return self.get_store().batches.get_batch(batch_id)

    def cancel(self, ids: Sequence[str]) -> int:
        return self.get_store().jobs.cancel(ids)

    def retry(self, ids: Sequence[str]) -> int:
        return self.get_store().jobs.retry(ids)

    def delete(self, ids: Sequence[str]) -> int:
        return self.get_store().jobs.delete(ids)

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        return self.get_store().batches.release_waiting_jobs(ids)

    def synchronize_on_commit(self, ids: Sequence[str]) -> None:
        """Do nothing: the fake store retains no outbox entries."""
