"""Releases the callbacks of ended batches, where a callback waits in another store than its batch."""

from contextlib import suppress

from django.db import connections

from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.callbacks import release_pending_callbacks
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_store
from django_eddyq.worker.base.store_loop import OnDemandLoop, OutageCallback

MIN_INTERVAL_SECONDS = 0.1
CONNECTION_IDLE_TIMEOUT_SECONDS = 1.0
CALL_TIMEOUT_SECONDS = 30


class CallbackRelay(OnDemandLoop):
    """A separate thread, so that an unresponsive store delays no claims. Most processes never start it."""

    def __init__(self, report_outage: OutageCallback) -> None:
        super().__init__("callbacks", get_store(DATABASE_STORE_NAME), report_outage)
        self._requested_stores: set[Store] = set()

    def request_release(self, store: Store) -> None:
        """Release the pending callbacks of the batches in `store`, in the background.

        A failure is not retried here: the callbacks stay pending, so the next poll of `store` requests them again.
        """
        with self._work_available:
            self._requested_stores.add(store)
            self._notify_thread()

    def run_iteration(self) -> None:
        stores = self._wait_for_requests(CONNECTION_IDLE_TIMEOUT_SECONDS)
        if not stores:
            connections[get_database_alias()].close()
            stores = self._wait_for_requests(timeout=None)
        for store in stores:
            with suppress(StoreUnavailable), self.store.translate_store_errors(timeout=CALL_TIMEOUT_SECONDS):
                while release_pending_callbacks(store):
                    pass
        self.stop_event.wait(MIN_INTERVAL_SECONDS)

    def _wait_for_requests(self, timeout: float | None) -> set[Store]:
        with self._work_available:
            self._work_available.wait_for(lambda: self._requested_stores or self.stop_event.is_set(), timeout)
            stores, self._requested_stores = self._requested_stores, set()
        return stores
