"""Decides which outbox entries can be deleted, because no recovery would need them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from django.db.models import Q

from django_eddyq.domain.batches import BatchCommit
from django_eddyq.domain.jobs import FINISHED_STATES, JobRecord
from django_eddyq.domain.outbox import UNFINISHED_STATUSES, EntryState, EntryStatus
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import OutboxEntry, RetainedEntry
from django_eddyq.stores.outbox.entries import deserialize_batch_commit
from django_eddyq.stores.outbox.tables import OutboxTables

TOMBSTONE_SECONDS = 86_400  # How long the entry of a cancelled or deleted job stays, in case Redis loses that change.

type JobLocator = Callable[[str], tuple[object, JobRecord] | None]
"""Searches every store for a job id, and returns the job's client and record."""


class _EndedEntry(NamedTuple):
    id: str
    batch_id: str | None
    is_batch_commit: bool
    is_expired: bool  # Whether it has recorded its current status for TOMBSTONE_SECONDS.


class ObsoleteEntryFinder:
    def __init__(self, tables: OutboxTables, locate_job: JobLocator) -> None:
        self._tables = tables
        self._locate_job = locate_job

    def find_obsolete_ids(self, states: Mapping[str, EntryState], now: int) -> set[str]:
        """Return the ids of the obsolete entries, given the `states` that Redis reports for them."""
        ended_ids = [
            entry_id
            for entry_id, state in states.items()
            if state.status not in (*UNFINISHED_STATUSES, EntryStatus.MISSING) and not state.has_dependents
        ]
        if not ended_ids:
            return set()
        entries = self._read_entries(ended_ids, states, now)
        # A batch's counts are restored from its members, so those stay for as long as its BatchCommit does.
        retained_batches = self._read_batch_commits({entry.batch_id for entry in entries if entry.batch_id})
        ended_batches = self._read_batch_commits([entry.id for entry in entries if entry.is_batch_commit])
        obsolete_ids = set()
        for entry in entries:
            if entry.is_batch_commit:
                is_obsolete = entry.id not in ended_batches or not self._is_commit_needed(ended_batches[entry.id])
            else:
                is_member = entry.batch_id in retained_batches
                is_obsolete = _is_job_obsolete(states[entry.id], is_member=is_member, is_expired=entry.is_expired)
            if is_obsolete:
                obsolete_ids.add(entry.id)
        return obsolete_ids

    def _read_entries(self, ids: Sequence[str], states: Mapping[str, EntryState], now: int) -> list[_EndedEntry]:
        cutoff = now - TOMBSTONE_SECONDS * MICROS_PER_SECOND
        fields = ("pk", "batch", "is_seal")
        entries = [
            _EndedEntry(entry_id, batch_id, is_batch_commit, is_expired=False)
            for entry_id, batch_id, is_batch_commit in self._tables.entries.filter(pk__in=ids).values_list(*fields)
        ]
        retained_rows = self._tables.retained_entries.filter(pk__in=ids).values_list(*fields, "status", "updated_at")
        for entry_id, batch_id, is_batch_commit, status, updated_at in retained_rows:
            is_expired = status == states[entry_id].status and updated_at < cutoff
            entries.append(_EndedEntry(entry_id, batch_id, is_batch_commit, is_expired))
        return entries

    def _read_batch_commits(self, batch_ids: Collection[str]) -> dict[str, BatchCommit]:
        return {
            batch_id: deserialize_batch_commit(text)
            for entries in self._tables.list_entry_querysets()
            for batch_id, text in entries.filter(pk__in=batch_ids).values_list("pk", "job")
        }

    def _is_commit_needed(self, commit: BatchCommit) -> bool:
        """Return whether a recovery could restore a member or the callback as unfinished, which needs `commit`."""
        # The callback may belong to another store. The tables are read in the order in which entries move.
        related = Q(batch=commit.batch) | Q(pk=commit.callback)
        alias = self._tables.alias
        return (
            OutboxEntry.objects.using(alias).filter(related).exists()
            or RetainedEntry.objects.using(alias).filter(related, status__in=UNFINISHED_STATUSES).exists()
            or self._has_unfinished_callback(commit)
        )

    def _has_unfinished_callback(self, commit: BatchCommit) -> bool:
        found = self._locate_job(commit.callback) if commit.callback else None
        return found is not None and found[1].state not in FINISHED_STATES


def _is_job_obsolete(state: EntryState, *, is_member: bool, is_expired: bool) -> bool:
    if state.status == EntryStatus.FINISHED:
        # A duplicate of a unique job has no outcome, and does not count in its batch.
        return not (is_member and state.detail)
    return is_expired and not is_member
