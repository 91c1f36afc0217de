"""Reads jobs and batches wherever they are: in the open transaction's hooks, in the store, or in outbox entries."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from django.db import connections

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.ids import is_client_id
from django_eddyq.domain.jobs import JobFilter, JobRecord, NewJob, State, build_job_record
from django_eddyq.domain.streams import IN_OUTBOX, JobStatus
from django_eddyq.stores.interfaces import ExternalStore
from django_eddyq.stores.outbox.commit_hooks import CommitHooks
from django_eddyq.stores.outbox.entries import deserialize_batch_commit, is_cancelled, load_job
from django_eddyq.stores.outbox.relay import EntryRelay
from django_eddyq.stores.outbox.tables import OutboxTables


class OutboxReader:
    """The StoreClient methods that read. `relay` is None if the outbox is not durable."""

    def __init__(
        self, store: ExternalStore, tables: OutboxTables, hooks: CommitHooks, relay: EntryRelay | None
    ) -> None:
        self._store = store
        self._tables = tables
        self._hooks = hooks
        self._relay = relay

    def get_jobs(self, ids: Sequence[str]) -> list[JobRecord]:
        records = (self._get_job(job_id) for job_id in ids if is_client_id(job_id))
        return [record for record in records if record]

    def _get_job(self, job_id: str) -> JobRecord | None:
        for hook in self._hooks.list_job_hooks():
            if job_id in hook.jobs:
                return _build_unpushed_record(job_id, hook.jobs[job_id], hook.enqueued_at, job_id in hook.cancelled_ids)
        with suppress(StoreUnavailable):
            if records := self._store.jobs.get([job_id]):
                return records[0]
        if self._relay:
            for entry in self._relay.iterate_unpushed_entries([job_id]):
                return _build_unpushed_record(job_id, load_job(entry), entry.enqueued_at, is_cancelled(entry))
        # The job may have been relayed between the two reads. This raises if the store is down.
        return next(iter(self._store.jobs.get([job_id])), None)

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        """Return the status of each job that `get_jobs` would find, by requested id, without reading its payload."""
        ids = list(filter(is_client_id, ids))
        is_cancelled_by_id = {  # For the unpushed jobs.
            job_id: job_id in hook.cancelled_ids
            for hook in self._hooks.list_job_hooks()
            for job_id in ids
            if job_id in hook.jobs
        }
        statuses: dict[str, JobStatus] = {}
        with suppress(StoreUnavailable):
            statuses = self._store.jobs.get_statuses([job_id for job_id in ids if job_id not in is_cancelled_by_id])
        missing_ids = list(set(ids) - statuses.keys() - is_cancelled_by_id.keys())
        if missing_ids and self._relay:
            for entry in self._relay.iterate_unpushed_entries(missing_ids, "job"):
                is_cancelled_by_id[entry.pk] = is_cancelled(entry)
        for job_id, cancelled in is_cancelled_by_id.items():
            statuses[job_id] = JobStatus(job_id, State.CANCELLED if cancelled else IN_OUTBOX)
        # A job may have been relayed between the two reads. This raises if the store is down.
        return statuses | self._store.jobs.get_statuses([job_id for job_id in ids if job_id not in statuses])

    def count_backlog(self, queue: str, limit: int) -> int:
        """Return the store's backlog of `queue`, plus the jobs that the open transaction will add to it."""
        key_counts = Counter(job[0].key for _, job, _ in self._iterate_uncommitted_jobs() if job[0].queue == queue)
        unkeyed_count = key_counts.pop("", 0)
        uncommitted_count = unkeyed_count + len(key_counts)
        try:
            stored_count = self._store.jobs.count_backlog(queue, limit)
            duplicate_count = len(self._store.jobs.get_unique_key_owners(list(key_counts)))
        except StoreUnavailable:
            # In a transaction, the outbox accepts jobs even while the store is down.
            if connections[self._tables.alias].in_atomic_block:
                return uncommitted_count
            raise
        return stored_count + uncommitted_count - duplicate_count

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        """Return each key's owner in the store, or else the uncommitted job that has the key."""
        requested_keys = set(keys)
        owners = {
            job[0].key: build_job_record(job_id, job, enqueued_at)
            for job_id, job, enqueued_at in self._iterate_uncommitted_jobs()
            if job[0].key in requested_keys
        }
        with suppress(StoreUnavailable):
            owners |= self._store.jobs.get_unique_key_owners(keys)
        return owners

    def _iterate_uncommitted_jobs(self) -> Iterator[tuple[str, NewJob, int]]:
        """Yield the id, job and enqueue time of each job in the hooks that is not cancelled."""
        for hook in self._hooks.list_job_hooks():
            for job_id, job in hook.jobs.items():
                if job_id not in hook.cancelled_ids:
                    yield job_id, job, hook.enqueued_at

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        if commit := self._hooks.find_batch_commit(batch_id):
            return self._build_unpushed_batch(commit)
        try:
            if record := self._store.batches.get_batch(batch_id):
                return record
        except StoreUnavailable:
            if not self._relay:
                raise
        if self._relay:
            for entry in self._tables.entries.filter(pk=batch_id, is_seal=True):
                return self._build_unpushed_batch(deserialize_batch_commit(entry.job))
            if self._tables.retained_entries.filter(pk=batch_id, is_seal=True).exists():
                self._relay.push_missing_entries([batch_id])  # Redis has lost the batch.
        return self._store.batches.get_batch(batch_id)

    def _build_unpushed_batch(self, commit: BatchCommit) -> BatchRecord:
        if self._relay:
            members = self._tables.entries.filter(batch=commit.batch)
            member_count = members.count()
            cancelled_count = members.filter(cancelled=True).count()
        else:
            member_ids = set(self._hooks.list_member_ids(commit.batch))
            member_count = len(member_ids)
            cancelled_count = sum(len(hook.cancelled_ids & member_ids) for hook in self._hooks.list_job_hooks())
        now = self._store.clock.get_time()
        return BatchRecord(
            commit.batch, member_count, cancelled=cancelled_count, created_at=now, callback=commit.callback
        )

    def find_members(self, where: JobFilter, limit: int, before: str | None) -> list[JobRecord]:
        """Return up to `limit` members of `where.batch` that match `where` and precede the id `before`."""
        assert where.batch
        if not self._hooks.find_batch_commit(where.batch):
            # Only before the first page, and never while uncommitted members could be pushed with the others.
            if self._relay and before is None and not self._hooks.list_batch_hooks():
                self._relay.push_batch(where.batch)
            return self._store.jobs.find(where, limit, before)
        if self._relay:
            member_ids = self._tables.entries.filter(batch=where.batch).values_list("pk", flat=True)
        else:
            member_ids = self._hooks.list_member_ids(where.batch)
        earlier_ids = sorted((job_id for job_id in member_ids if before is None or job_id < before), reverse=True)
        records = (record for job_id in earlier_ids for record in self.get_jobs([job_id]))
        return list(islice(filter(where.matches_job, records), limit))


def _build_unpushed_record(job_id: str, job: NewJob, enqueued_at: int, cancelled: bool) -> JobRecord:
    record = build_job_record(job_id, job, enqueued_at)
    return record._replace(state=State.CANCELLED, finished_at=enqueued_at) if cancelled else record
