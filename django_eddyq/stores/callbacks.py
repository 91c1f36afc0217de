"""Operations on batch callbacks, which may wait in another store than their batch."""

from django_eddyq.domain.batches import get_callback_batch_id
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import locate_batch, locate_job

# Without an outbox, a batch can end before its callback has been pushed. One missing for longer was deleted.
CALLBACK_PUSH_TIMEOUT_MICROS = 60 * MICROS_PER_SECOND


def is_callback_of_open_batch(job: JobRecord) -> bool:
    """Return whether a retry of `job` would run a batch's callback before the batch has ended."""
    batch_id = get_callback_batch_id(job.options) if job.state == State.CANCELLED else ""
    found = locate_batch(batch_id) if batch_id else None
    return found is not None and found[1].finished_at is None


def release_pending_callbacks(store: Store) -> int:
    """Release the callbacks that ended batches of `store` have in other stores. Return how many batches are cleared.

    A callback is recorded as pending atomically with its batch's last outcome, and releasing it is idempotent.
    """
    batch_ids = [
        batch_id
        for batch_id, callback_id in store.batches.list_pending_callbacks().items()
        if _release_callback(store, batch_id, callback_id)
    ]
    return store.batches.clear_pending_callbacks(batch_ids) if batch_ids else 0


def _release_callback(store: Store, batch_id: str, callback_id: str) -> bool:
    """Return False if the release has to be attempted again later."""
    if found := locate_job(callback_id):
        client, callback = found
        # A waiting callback is skipped while another transaction has locked its row.
        return bool(client.release_waiting_jobs([callback_id])) or callback.state != State.WAITING
    batch = store.batches.get_batch(batch_id)
    return batch is None or store.get_time() - (batch.finished_at or 0) >= CALLBACK_PUSH_TIMEOUT_MICROS
