"""Pushes the stored entries of a durable outbox to Redis. Every push is idempotent."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from django_eddyq.domain.batches import parse_parents
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.jobs import NewJob
from django_eddyq.domain.outbox import RELAYED_ID_TTL_SECONDS, UNFINISHED_STATUSES, EntryStatus
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import OutboxEntry, RetainedEntry
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.outbox.entries import (
    AnyOutboxEntry,
    deserialize_batch_commit,
    is_cancelled,
    is_restorable,
    load_job,
    subtract_elapsed_delay,
)
from django_eddyq.stores.outbox.retention import OutboxRetention
from django_eddyq.stores.outbox.tables import MAX_JOBS_PER_STATEMENT, PAGE_SIZE, OutboxTables

# Until an entry is this old, the process that committed it is likely to push it.
RELAY_DELAY_MICROS = MICROS_PER_SECOND


class EntryRelay:
    """Used by OutboxRelay for overdue and lost entries, and by the client for entries that it needs at once."""

    def __init__(self, tables: OutboxTables, retention: OutboxRetention) -> None:
        self.retention = retention
        self._tables = tables
        self._store = retention.store
        self._recovery = retention.recovery

    def find_overdue_entries(self) -> list[OutboxEntry]:
        """Return a page of the entries that are older than RELAY_DELAY_MICROS, without their payloads.

        Most are pushed already: the push at the commit leaves its entry for `relay_entries` to move or delete.
        """
        now = self._store.clock.get_time()
        # Entries from the future are included too, since another host's clock may be ahead.
        overdue = self._tables.entries.exclude(enqueued_at__range=(now - RELAY_DELAY_MICROS, now))
        return list(overdue.order_by("pk").defer("job")[:PAGE_SIZE])

    def iterate_unpushed_entries(self, ids: Sequence[str], *deferred_fields: str) -> Iterator[AnyOutboxEntry]:
        """Yield the entries of the jobs `ids` that are yet to be pushed, for the first time or after a data loss."""
        querysets = [self._tables.entries]
        # While Redis is down, every row of the outbox table counts as not pushed.
        with suppress(StoreUnavailable):
            ids = list(self._recovery.find_missing_ids(ids))
            statuses = (*UNFINISHED_STATUSES, EntryStatus.CANCELLED)
            querysets.append(self._tables.retained_entries.filter(status__in=statuses))
        for page in split_into_batches(ids, PAGE_SIZE):
            for entries in querysets:
                yield from entries.filter(pk__in=page, is_seal=False).defer(*deferred_fields)

    def relay_entries(self, entries: Sequence[OutboxEntry]) -> int:
        """Push the `entries` that Redis lacks, and move them out of the outbox table. Return how many moved."""
        self.push_entries(entries)
        return self.retention.synchronize_entries([entry.pk for entry in entries])

    def push_entries(self, entries: Sequence[AnyOutboxEntry]) -> None:
        """Push the `entries` that Redis lacks, and the cancellations that it may lack. It changes no row."""
        missing_ids = self._recovery.find_missing_ids([entry.pk for entry in entries])
        if any(isinstance(entry, RetainedEntry) and entry.pk in missing_ids for entry in entries):
            self._recovery.report_data_loss()
        unpushed = [
            entry
            for entry in entries
            if entry.pk in missing_ids or (isinstance(entry, OutboxEntry) and entry.cancelled)
        ]
        self._recovery.mark_entries_pushed([entry.pk for entry in unpushed if not is_restorable(entry)])
        restorable = [entry for entry in unpushed if is_restorable(entry)]
        for page in split_into_batches(restorable, MAX_JOBS_PER_STATEMENT):
            self._send_entries(self._load_payloads(page))

    def push_missing_entries(self, ids: Sequence[str]) -> None:
        """Push those of `ids` that Redis lacks and that have an entry in either table."""
        missing_ids = sorted(self._recovery.find_missing_ids(ids))
        for page in split_into_batches(missing_ids, MAX_JOBS_PER_STATEMENT):
            entries_by_id = {
                entry.pk: entry
                for entries in self._tables.list_entry_querysets()
                for entry in entries.filter(pk__in=page)
            }
            self.push_entries([entries_by_id[entry_id] for entry_id in sorted(entries_by_id)])

    def push_parents(self, ids: Sequence[str], jobs: Sequence[NewJob]) -> None:
        """Push the parents of `jobs`, other than `ids`. The store treats a parent that it does not have as deleted."""
        if parent_lists := {attributes.after for attributes, _ in jobs if attributes.after}:
            parent_ids = {parent.id for after in parent_lists for parent in parse_parents(after)}
            self.push_missing_entries(list(parent_ids - set(ids)))

    def push_batch(self, batch_id: str) -> None:
        """Push the batch's members and then its BatchCommit, if Redis lacks them."""
        self._push_members(batch_id)
        self.push_missing_entries([batch_id])

    def prune_relayed_ids(self) -> bool:
        """Delete a batch of the expired ids with which Redis deduplicates pushes. Return whether more may remain."""
        expired_ids = self._store.list_relayed_ids(RELAYED_ID_TTL_SECONDS)
        if not expired_ids:
            return False
        # An id that still has an entry may be pushed again.
        needed_ids = set(self._tables.entries.filter(pk__in=expired_ids).values_list("pk", flat=True))
        unneeded_ids = set(expired_ids) - needed_ids
        if not unneeded_ids:
            return False
        self._store.delete_relayed_ids(list(unneeded_ids))
        return bool(self._store.list_relayed_ids(RELAYED_ID_TTL_SECONDS))

    def _push_members(self, batch_id: str) -> None:
        for ids in self._tables.iterate_member_ids(batch_id):
            self.push_missing_entries(ids)

    def _load_payloads(self, entries: Sequence[AnyOutboxEntry]) -> list[AnyOutboxEntry]:
        """Reload the `entries` whose `job` column was deferred, and omit those that have left the outbox table."""
        deferred_ids = {entry.pk for entry in entries if entry.get_deferred_fields()}
        reloaded = {entry.pk: entry for entry in self._tables.entries.filter(pk__in=deferred_ids)}
        moved_ids = deferred_ids - reloaded.keys()
        return [reloaded.get(entry.pk, entry) for entry in entries if entry.pk not in moved_ids]

    def _send_entries(self, entries: Sequence[AnyOutboxEntry]) -> None:
        # The order is preserved, since a job may depend on a batch, and a batch's member on a job.
        for is_batch_commit, consecutive_entries in groupby(entries, lambda entry: entry.is_seal):
            if is_batch_commit:
                for entry in consecutive_entries:
                    self._send_batch_commit(entry)
            else:
                self._send_jobs(list(consecutive_entries))

    def _send_batch_commit(self, entry: AnyOutboxEntry) -> None:
        commit = deserialize_batch_commit(entry.job)
        self._push_members(commit.batch)
        self.push_missing_entries([commit.callback])
        self._store.batches.commit_batch(commit)
        self._recovery.mark_entries_pushed([commit.batch])

    def _send_jobs(self, entries: Sequence[AnyOutboxEntry]) -> None:
        # Cancelled jobs go first, since the others may depend on them.
        for cancelled in (True, False):
            selected = [entry for entry in entries if is_cancelled(entry) == cancelled]
            if not selected:
                continue
            now = self._store.clock.get_time()
            ids = [entry.pk for entry in selected]
            jobs = [subtract_elapsed_delay(load_job(entry), entry.enqueued_at, now) for entry in selected]
            if not cancelled:
                self.push_parents(ids, jobs)
            self._store.jobs.push(ids, jobs, recorded=True, cancelled=cancelled, late=True)
