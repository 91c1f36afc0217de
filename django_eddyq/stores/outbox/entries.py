"""Converts between outbox entries and the jobs or BatchCommits that they store. Times are in microseconds."""

import json

from django_eddyq.domain.batches import AFTER_BATCH_END, BatchCommit, parse_parents
from django_eddyq.domain.jobs import NewJob
from django_eddyq.domain.outbox import EntryStatus
from django_eddyq.domain.serialization import deserialize_job
from django_eddyq.models import OutboxEntry, RetainedEntry

type AnyOutboxEntry = OutboxEntry | RetainedEntry


def serialize_batch_commit(commit: BatchCommit) -> str:
    """Return the `job` column of an entry with `is_seal`. Workers of earlier releases read exactly these 3 items."""
    return json.dumps([commit.batch, commit.callback, commit.is_cross_store])


def deserialize_batch_commit(text: str) -> BatchCommit:
    batch_id, callback_id, is_cross_store = json.loads(text)
    return BatchCommit(batch=batch_id, callback=callback_id, is_cross_store=is_cross_store)


def is_cancelled(entry: AnyOutboxEntry) -> bool:
    return entry.cancelled if isinstance(entry, OutboxEntry) else entry.status == EntryStatus.CANCELLED


def is_restorable(entry: AnyOutboxEntry) -> bool:
    """Return False for a deleted job, unless its batch needs it for its counts."""
    return isinstance(entry, OutboxEntry) or entry.status != EntryStatus.DELETED or bool(entry.batch)


def load_job(entry: AnyOutboxEntry) -> NewJob:
    """Return the job to push for `entry`. A retained one does not wait again for parents that have succeeded."""
    attributes, payload = deserialize_job(entry.job)
    if isinstance(entry, OutboxEntry):
        return attributes, payload
    if entry.status == EntryStatus.ACTIVE and attributes.after == AFTER_BATCH_END:
        # A released callback waits again: if outcomes of members were lost, its batch is open again.
        return attributes, payload
    if entry.status in (EntryStatus.ACTIVE, EntryStatus.CANCELLED):
        return attributes._replace(after=""), payload
    if entry.status != EntryStatus.WAITING:
        # A finished or deleted job is pushed as waiting, so that it cannot run before its outcome is restored.
        return attributes._replace(after=AFTER_BATCH_END, key="", debounce=False), payload
    if entry.detail:
        succeeded_ids = set(json.loads(entry.detail).split())
        parents = [
            parent._replace(has_succeeded=parent.has_succeeded or parent.id in succeeded_ids)
            for parent in parse_parents(attributes.after)
        ]
        attributes = attributes._replace(after=" ".join(map(str, parents)))
    return attributes, payload


def subtract_elapsed_delay(job: NewJob, enqueued_at: int, now: int) -> NewJob:
    """Return `job` with the delay that remains at `now`, since a delay counts from the enqueue and not the push."""
    attributes, payload = job
    if not attributes.delay:
        return job
    elapsed = max(0, now - enqueued_at)
    return attributes._replace(delay=max(0, attributes.delay - elapsed)), payload


def build_retried_job(job: NewJob, enqueued_at: int, cancelled: bool) -> NewJob | None:
    """Return the unpushed `job` made due now, or None if it is neither cancelled nor scheduled."""
    attributes, payload = job
    is_scheduled = not attributes.after and attributes.get_due_time(enqueued_at) > enqueued_at
    if cancelled or is_scheduled:
        return attributes._replace(not_before=0, delay=0), payload
    return None
