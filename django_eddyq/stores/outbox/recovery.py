"""Restores a Redis store from the outbox after a data loss. Every step is safe to repeat, also in another process."""

from collections import defaultdict
from collections.abc import Sequence

from django_eddyq.domain.outbox import CALLBACK_MARKER, EntryStatus
from django_eddyq.stores.outbox.client import OutboxClient
from django_eddyq.stores.outbox.tables import PAGE_SIZE, read_id_page


def restore_next_page(client: OutboxClient) -> bool:
    """Process the page of entries at the shared cursor, and return False if there is none.

    Claims must stay suspended until it has returned False.
    """
    recovery = client.retention.recovery
    # Statuses are restored last. Otherwise a batch could end without the members that were added to it.
    stages = (
        (client.entries, _restore_jobs),
        (client.retention.entries, _restore_jobs),
        (client.retention.entries, _restore_statuses),
    )
    cursor, server_token = recovery.get_cursor()
    if cursor.stage == len(stages):
        return False
    entries, restore = stages[cursor.stage]
    ids = read_id_page(entries, cursor.last_id)
    restore(client, ids)
    # A stage does not wait for an empty page, which producers could postpone indefinitely.
    if len(ids) < PAGE_SIZE:
        next_cursor = cursor._replace(stage=cursor.stage + 1, last_id="")
    else:
        next_cursor = cursor._replace(last_id=ids[-1])
    recovery.advance_cursor(cursor, server_token, next_cursor)
    return True


def _restore_jobs(client: OutboxClient, ids: Sequence[str]) -> None:
    client.relay.push_missing_entries(ids)
    client.retention.recovery.track_entries(ids)


def _restore_statuses(client: OutboxClient, ids: Sequence[str]) -> None:
    """Repeat the changes that the entries record and that Redis may have lost."""
    ids_by_status = defaultdict(list)
    entries = client.retention.entries.filter(pk__in=ids, is_seal=False)
    for job_id, status, detail in entries.values_list("pk", "status", "detail"):
        ids_by_status[status].append(job_id)
        if detail and status != EntryStatus.WAITING:
            client.retention.recovery.restore_outcome(job_id, detail)
    # A callback is released by the end of its batch, or by `release_lost_callbacks`.
    callback_ids = set(entries.filter(job__contains=CALLBACK_MARKER).values_list("pk", flat=True))
    client.store.batches.release_waiting_jobs(
        [job_id for job_id in ids_by_status[EntryStatus.ACTIVE] if job_id not in callback_ids]
    )
    client.store.jobs.cancel(ids_by_status[EntryStatus.CANCELLED] + ids_by_status[EntryStatus.DELETED])
    client.store.jobs.delete(ids_by_status[EntryStatus.DELETED])
