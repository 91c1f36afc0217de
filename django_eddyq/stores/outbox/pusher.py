"""Pushes a transaction's jobs and batches right after its commit, in the thread that committed it."""

import logging
import time
from contextlib import suppress

from django.db import DatabaseError

from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.interfaces import ExternalStore
from django_eddyq.stores.outbox.commit_hooks import BatchHook, JobsHook
from django_eddyq.stores.outbox.relay import EntryRelay

logger = logging.getLogger("django_eddyq")

FAILURE_BACKOFF_SECONDS = 1.0  # How long after a failed push a durable outbox leaves its jobs to the workers' relay.
MEMBER_RETRY_SECONDS = 0.2  # The delay between attempts to push members that were added to a batch.


class CommitPusher:
    """The Pusher for a real store. `relay` is None if the outbox is not durable."""

    def __init__(self, store: ExternalStore, relay: EntryRelay | None) -> None:
        self._store = store
        self._relay = relay
        self._backoff_deadline = 0.0
        self._has_checkpoint = False

    def push_jobs(self, hook: JobsHook) -> None:
        """Push the jobs of `hook`. A failure is logged and not raised, since the transaction has committed."""
        # A circuit breaker: while the store is down, requests do not each wait for its timeout.
        if self._relay and time.monotonic() < self._backoff_deadline:
            return
        try:
            if self._relay:
                self._relay.push_parents(list(hook.jobs), list(hook.jobs.values()))
            hook.send_jobs(self._store, recorded=self._relay is not None)
        except (StoreUnavailable, DatabaseError) as error:
            self._backoff_deadline = time.monotonic() + FAILURE_BACKOFF_SECONDS
            if self._relay:
                message = "%d job(s) for store %r stay in the outbox until a worker can relay them. %s"
                logger.warning(message, len(hook.jobs), self._store.name, error)
            else:
                message = "%d committed job(s) may be lost, since OUTBOX is off for store %r. %s"
                logger.error(message, len(hook.jobs), self._store.name, error)
            return
        hook.is_pushed = True
        self._ensure_checkpoint()

    def push_batch(self, hook: BatchHook) -> None:
        """Push a new batch, or retry pushing the members that were added to one until the store accepts them."""
        while not hook.is_pushed:
            try:
                self._send_batch(hook)
            except (StoreUnavailable, DatabaseError) as error:
                if hook.commit:
                    effect = "stays in the outbox until a worker can relay it" if self._relay else "may never end"
                    logger.warning("Batch %s for store %r %s. %s", hook.batch_id, self._store.name, effect, error)
                    return
                if isinstance(error, DatabaseError):
                    raise
                # If the member that added these jobs finished before their push, the batch could end without them.
                time.sleep(MEMBER_RETRY_SECONDS)
            else:
                hook.is_pushed = True

    def _send_batch(self, hook: BatchHook) -> None:
        if self._relay:
            self._relay.push_batch(hook.batch_id)
            self._ensure_checkpoint()
        elif hook.commit:
            self._store.batches.commit_batch(hook.commit)

    def _ensure_checkpoint(self) -> None:
        """After this process's first push, make a data loss detectable even if no relay has ever run."""
        if self._relay and not self._has_checkpoint:
            # The transaction has committed, so nothing may raise.
            with suppress(StoreUnavailable, DatabaseError):
                self._relay.retention.advance_checkpoint()
                self._has_checkpoint = True
