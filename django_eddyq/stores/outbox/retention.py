"""Retains outbox entries until their jobs have finished, so that they can be pushed again after a data loss."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from django.db import connections

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.outbox import UNFINISHED_STATUSES, EntryState, EntryStatus
from django_eddyq.models import OutboxCheckpoint
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.outbox.obsolete_entries import JobLocator, ObsoleteEntryFinder
from django_eddyq.stores.outbox.tables import PAGE_SIZE, OutboxTables

if TYPE_CHECKING:
    from django_eddyq.stores.database.store import DatabaseStore
    from django_eddyq.stores.redis.store import RedisStore

logger = logging.getLogger("django_eddyq")


class OutboxRetention:
    """Mirrors the state of one store's outbox jobs into the database. Any number of processes may do so at once.

    The checkpoint is a counter in Redis that each synchronization increments and copies to the database. If the value
    in Redis is lower than the copy, Redis has lost writes.
    """

    def __init__(
        self,
        store: RedisStore,
        tables: OutboxTables,
        get_database_store: Callable[[], DatabaseStore],
        locate_job: JobLocator,
    ) -> None:
        self.store = store
        self.recovery = store.recovery
        self._tables = tables
        self._get_database_store = get_database_store
        self._obsolete_entry_finder = ObsoleteEntryFinder(tables, locate_job)

    @property
    def entries(self) -> Any:
        """The retained entries."""
        return self._tables.retained_entries

    @property
    def checkpoints(self) -> Any:
        return self._tables.checkpoints

    def get_checkpoint(self) -> OutboxCheckpoint:
        """Return the store's checkpoint row, or an unsaved one with sequence 0."""
        checkpoint: OutboxCheckpoint | None = self.checkpoints.first()
        return checkpoint or OutboxCheckpoint(store=self.store.name)

    def needs_recovery(self) -> bool:
        """Return whether Redis has lost data that is not restored yet."""
        checkpoint = self.get_checkpoint()
        return checkpoint.is_recovering or self.recovery.has_lost_data(checkpoint.sequence)

    def advance_checkpoint(self) -> None:
        """Increment and save the checkpoint, so that a loss of the data now in Redis can be detected."""
        checkpoint = self.get_checkpoint()
        if reply := self.recovery.read_entries(checkpoint.sequence, []):
            self._save_sequence(checkpoint, reply[0])

    def begin_recovery(self, checkpoint: OutboxCheckpoint) -> None:
        """Record a data loss in the database, and suspend claims in Redis."""
        # The flag is committed first, since `begin` removes the evidence of the loss from Redis.
        self._save_sequence(checkpoint, checkpoint.sequence)
        self.checkpoints.update(is_recovering=True, lost_at=self.store.clock.get_time())
        self._save_sequence(checkpoint, self.recovery.begin(checkpoint.sequence))
        logger.error(
            "The Redis store %r has lost data. Unfinished jobs that were enqueued in a transaction are being restored "
            "from the outbox. Jobs that were enqueued outside a transaction may be lost.",
            self.store.name,
        )

    def _save_sequence(self, checkpoint: OutboxCheckpoint, sequence: int) -> None:
        if checkpoint.sequence == 0:  # Its row may not exist yet.
            OutboxCheckpoint.objects.using(self._tables.alias).bulk_create([checkpoint], ignore_conflicts=True)
        self.checkpoints.filter(sequence__lt=sequence).update(sequence=sequence)

    def synchronize_entries(self, ids: Sequence[str]) -> int:
        """Move, update or delete the entries of `ids` to match Redis. Call it outside a transaction.

        Return how many entries changed. During a recovery none does, since Redis is then the one that is out of date.
        """
        return sum(self._synchronize_page(page) for page in split_into_batches(ids, PAGE_SIZE))

    def _synchronize_page(self, ids: Sequence[str]) -> int:
        checkpoint = self.get_checkpoint()
        if checkpoint.is_recovering:
            return 0
        reply = self.recovery.read_entries(checkpoint.sequence, ids)
        if reply is None:
            return 0
        sequence, states = reply
        obsolete_ids = self._obsolete_entry_finder.find_obsolete_ids(states, self.store.clock.get_time())
        # Before the entries move, so that no retained entry is newer than the checkpoint.
        self._save_sequence(checkpoint, sequence)
        with self._get_database_store().begin_indexed_transaction():
            moved_ids = self._move_entries(states, obsolete_ids)
            updated_ids = self._update_entries(states, obsolete_ids)
        changed_ids = {*moved_ids, *updated_ids}
        deleted_ids = obsolete_ids & changed_ids
        self._acknowledge_entries(states, list(states.keys() - deleted_ids))
        return len(changed_ids)

    def _acknowledge_entries(self, states: Mapping[str, EntryState], ids: Sequence[str]) -> None:
        """Tell Redis which of the entries in `states` are deleted, and whose state the database has not recorded.

        Only the entries in `ids` may still exist.
        """
        # In the order in which entries move, so that one which another process is moving is not missed.
        statuses = dict.fromkeys(self._tables.entries.filter(pk__in=ids).values_list("pk", flat=True), "")
        retained_statuses = dict(self.entries.filter(pk__in=ids).values_list("pk", "status"))
        statuses |= retained_statuses
        self.recovery.untrack_entries([entry_id for entry_id in states if entry_id not in statuses])
        # Another transaction had locked these, or another process has overwritten them with an older state.
        self.recovery.mark_entries_changed(
            [entry_id for entry_id in statuses if statuses[entry_id] != states[entry_id].status]
        )
        # Redis is queried again, since another process may have pushed and moved an entry after its state was read.
        missing_ids = [entry_id for entry_id in retained_statuses if states[entry_id].status == EntryStatus.MISSING]
        if self.recovery.find_missing_ids(missing_ids):
            self.recovery.report_data_loss()

    def _move_entries(self, states: Mapping[str, EntryState], obsolete_ids: set[str]) -> list[str]:
        """Delete the outbox entries that Redis has acknowledged, after copying those that are not obsolete."""
        rows = self._tables.entries.filter(pk__in=list(states)).select_for_update(skip_locked=True)
        acknowledged_ids = []
        for entry_id, is_cancelled in rows.values_list("pk", "cancelled"):
            status = states[entry_id].status
            # An entry that was cancelled since its push stays, and is relayed again as a cancellation.
            has_unpushed_cancellation = is_cancelled and status in UNFINISHED_STATUSES
            if status != EntryStatus.MISSING and not has_unpushed_cancellation:
                acknowledged_ids.append(entry_id)
        if not acknowledged_ids:
            return []
        skipped_ids = obsolete_ids | set(self.entries.filter(pk__in=acknowledged_ids).values_list("pk", flat=True))
        ids_by_status = defaultdict(list)
        for entry_id in set(acknowledged_ids) - skipped_ids:
            # A deleted job's status is set by `_update_entries`, which also clears its payload.
            status = states[entry_id].status
            ids_by_status[EntryStatus.ACTIVE if status == EntryStatus.DELETED else status].append(entry_id)
        with connections[self._tables.alias].cursor() as cursor:
            for status, ids in ids_by_status.items():
                placeholders = ", ".join(["%s"] * len(ids))
                sql = load_sql("outbox_retain").format(now=self.store.clock.get_time(), ids=placeholders)
                cursor.execute(sql, [status.value, *ids])
        delete_without_signals(self._tables.entries.filter(pk__in=acknowledged_ids))
        return acknowledged_ids

    def _update_entries(self, states: Mapping[str, EntryState], obsolete_ids: set[str]) -> list[str]:
        """Delete the obsolete retained entries, and write `states` to the others. Return the ids that changed."""
        rows = self.entries.filter(pk__in=list(states)).select_for_update(skip_locked=True)
        deleted_ids, changes = [], []
        for entry_id, status, detail in rows.values_list("pk", "status", "detail"):
            state = states[entry_id]
            # A member that is deleted after it has finished still counts in its batch with that outcome.
            keeps_detail = state.status == EntryStatus.DELETED and status not in UNFINISHED_STATUSES
            new_detail = detail if keeps_detail else state.detail
            if entry_id in obsolete_ids:
                deleted_ids.append(entry_id)
            elif state.status != EntryStatus.MISSING and (status, detail) != (state.status, new_detail):
                changes.append((state.status.value, new_detail, entry_id))
        delete_without_signals(self.entries.filter(pk__in=deleted_ids))
        if changes:
            with connections[self._tables.alias].cursor() as cursor:
                cursor.executemany(load_sql("outbox_update_retained").format(now=self.store.clock.get_time()), changes)
            tombstone_ids = [entry_id for status, _, entry_id in changes if status == EntryStatus.DELETED]
            self.entries.filter(pk__in=tombstone_ids, batch=None, is_seal=False).update(job="", detail="")
        return deleted_ids + [entry_id for _, _, entry_id in changes]
