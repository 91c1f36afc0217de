"""Releases batch callbacks again, in case Redis has lost their release after their batch's store recorded it."""

from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.domain.batches import get_callback_batch_id
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.outbox import CALLBACK_MARKER, UNFINISHED_STATUSES, EntryStatus
from django_eddyq.domain.serialization import deserialize_job
from django_eddyq.models import RetainedEntry
from django_eddyq.stores.outbox.client import OutboxClient
from django_eddyq.tasks.enqueue.batches import get_batch


def release_lost_callbacks(outbox: OutboxClient) -> bool:
    """Release each waiting callback whose batch has finished. Return False if a batch's store was unavailable."""
    has_checked_all = True
    for entries in (outbox.entries, outbox.retention.entries.filter(status__in=UNFINISHED_STATUSES)):
        for entry in entries.filter(job__contains=CALLBACK_MARKER):
            batch_id = get_callback_batch_id(deserialize_job(entry.job)[0].options)
            try:
                should_release = get_batch(batch_id).is_finished
            except JobNotFound:
                # The batch no longer exists, but the entry may record that the callback had been released.
                should_release = isinstance(entry, RetainedEntry) and entry.status == EntryStatus.ACTIVE
            except StoreUnavailable:
                should_release = False
                has_checked_all = False
            if should_release:
                outbox.store.batches.release_waiting_jobs([entry.pk])
    return has_checked_all
