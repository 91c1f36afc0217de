"""Changes jobs wherever they are: in the open transaction's hooks, in outbox entries, or in the store."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from django.db import DatabaseError, connections

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.outbox import EntryStatus
from django_eddyq.domain.serialization import deserialize_job, serialize_job
from django_eddyq.models import OutboxEntry
from django_eddyq.stores.django_database import is_in_transaction
from django_eddyq.stores.interfaces import ExternalStore
from django_eddyq.stores.outbox.commit_hooks import CommitHooks
from django_eddyq.stores.outbox.entries import build_retried_job, is_cancelled
from django_eddyq.stores.outbox.relay import EntryRelay
from django_eddyq.stores.outbox.tables import OutboxTables


class OutboxActions:
    """The StoreClient methods that change existing jobs. `relay` is None if the outbox is not durable."""

    def __init__(
        self, store: ExternalStore, tables: OutboxTables, hooks: CommitHooks, relay: EntryRelay | None
    ) -> None:
        self._store = store
        self._tables = tables
        self._hooks = hooks
        self._relay = relay

    def cancel(self, ids: Sequence[str]) -> int:
        """Cancel the jobs `ids` and return how many. If all are unpushed, it works while the store is down."""
        uncommitted_ids: set[str] = set()
        uncommitted_count = 0
        for hook in self._hooks.list_job_hooks():
            hook_ids = hook.jobs.keys() & set(ids)
            uncommitted_ids |= hook_ids
            uncommitted_count += len(hook_ids - hook.cancelled_ids)
            hook.cancelled_ids |= hook_ids
        entry_ids = self._cancel_unpushed_entries(ids, uncommitted_ids)
        committed_ids = [job_id for job_id in ids if job_id not in uncommitted_ids]
        try:
            # This includes the jobs with an unpushed entry, which a relay may have pushed since.
            stored_count = self._store.jobs.cancel(committed_ids)
        except StoreUnavailable:
            if set(committed_ids) - entry_ids:
                raise
            stored_count = 0
        else:
            self.synchronize_on_commit(ids)
        return uncommitted_count + max(stored_count, len(entry_ids - uncommitted_ids))

    def _cancel_unpushed_entries(self, ids: Sequence[str], uncommitted_ids: set[str]) -> set[str]:
        """Mark the unpushed entries of `ids` as cancelled, and return the ids of those that changed."""
        if not self._relay:
            return set()
        entry_ids = {entry.pk for entry in self._relay.iterate_unpushed_entries(ids, "job") if not is_cancelled(entry)}
        if entry_ids:
            self._tables.entries.filter(pk__in=entry_ids).update(cancelled=True)
        if committed_ids := entry_ids - uncommitted_ids:
            # A retained entry is unpushed if Redis has lost its job.
            self._tables.retained_entries.filter(pk__in=committed_ids).update(
                status=EntryStatus.CANCELLED, updated_at=self._store.clock.get_time()
            )
        return entry_ids

    def retry(self, ids: Sequence[str]) -> int:
        members = self._list_uncommitted_members(ids)
        retried_count = self._retry_entries(members)
        member_ids = {entry.pk for entry in members}
        other_ids = [job_id for job_id in ids if job_id not in member_ids]
        retried_count += self._retry_hook_jobs(other_ids)
        self._push_committed_jobs(other_ids)
        if self._relay:
            # These cancellations have been pushed, and a relay must not repeat them after the retry.
            committed_ids = set(other_ids) - self._hooks.get_job_ids()
            self._tables.entries.filter(pk__in=committed_ids, cancelled=True).update(cancelled=False)
        retried_count += self._store.jobs.retry(other_ids)
        self.synchronize_on_commit(other_ids)
        return retried_count

    def _retry_entries(self, entries: Sequence[OutboxEntry]) -> int:
        retried_count = 0
        for entry in entries:
            if job := build_retried_job(deserialize_job(entry.job), entry.enqueued_at, entry.cancelled):
                rows = self._tables.entries.filter(pk=entry.pk)
                retried_count += rows.update(cancelled=False, job=serialize_job(job))
        return retried_count

    def _retry_hook_jobs(self, ids: Sequence[str]) -> int:
        retried_count = 0
        for hook in self._hooks.list_job_hooks():
            for job_id in hook.jobs.keys() & set(ids):
                if job := build_retried_job(hook.jobs[job_id], hook.enqueued_at, job_id in hook.cancelled_ids):
                    retried_count += 1
                    hook.cancelled_ids.discard(job_id)
                    hook.jobs[job_id] = job
                    if self._relay:
                        self._tables.entries.filter(pk=job_id).update(cancelled=False, job=serialize_job(job))
        return retried_count

    def delete(self, ids: Sequence[str]) -> int:
        uncommitted_ids = {entry.pk for entry in self._list_uncommitted_members(ids)}
        for hook in self._hooks.list_job_hooks():
            for job_id in hook.jobs.keys() & set(ids):
                del hook.jobs[job_id]
                uncommitted_ids.add(job_id)
        if uncommitted_ids and self._relay:
            delete_without_signals(self._tables.entries.filter(pk__in=uncommitted_ids))
        committed_ids = [job_id for job_id in ids if job_id not in uncommitted_ids]
        self._push_committed_jobs(committed_ids)
        stored_count = self._store.jobs.delete(committed_ids)
        self.synchronize_on_commit(committed_ids)
        return len(uncommitted_ids) + stored_count

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        self._push_committed_jobs(ids)
        released_count = self._store.batches.release_waiting_jobs(ids)
        self.synchronize_on_commit(ids)
        return released_count

    def synchronize_on_commit(self, ids: Sequence[str]) -> None:
        """Record the jobs' states in their entries, so that a data loss cannot undo a change before a relay does."""
        connection = connections[self._tables.alias]
        # It waits for the commit, since the caller's transaction must not lock the checkpoint. Django has no
        # on_commit under manual transaction management.
        if self._relay and (connection.in_atomic_block or not is_in_transaction(self._tables.alias)):
            connection.on_commit(partial(self._synchronize_entries, self._relay, ids))

    def _synchronize_entries(self, relay: EntryRelay, ids: Sequence[str]) -> None:
        with suppress(StoreUnavailable, DatabaseError):  # A worker's relay synchronizes them later.
            relay.retention.synchronize_entries(self._tables.find_entry_ids(ids))

    def _list_uncommitted_members(self, ids: Sequence[str]) -> list[OutboxEntry]:
        """Return the entries of `ids` whose batch has an unpushed hook. They must not be pushed before the commit."""
        if not self._relay:
            return []
        batch_ids = {hook.batch_id for hook in self._hooks.list_batch_hooks()}
        return list(self._tables.entries.filter(pk__in=ids, batch__in=batch_ids)) if batch_ids else []

    def _push_committed_jobs(self, ids: Sequence[str]) -> None:
        """Ensure that the store has the committed jobs among `ids`, and their cancellations."""
        if self._relay:
            committed_ids = list(set(ids) - self._hooks.get_job_ids())
            self._relay.push_missing_entries(committed_ids)
            self._relay.push_entries(list(self._tables.entries.filter(pk__in=committed_ids, cancelled=True)))
