"""The base classes of the background threads that call a store. They retry after an outage or an internal error."""

import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic

from django_eddyq.conf import get_config
from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.interfaces import Store
from django_eddyq.worker.base.diagnostics.logger import logger

INTERNAL_ERROR_DELAY_SECONDS = 1.0
BASE_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 3.0

OutageCallback = Callable[[str, str, str | None], None]
"""Called with a store's name, the reporter's id, and why the store is unavailable, or None once it has recovered."""


class StoreLoop(threading.Thread, ABC):
    """A thread named "eddyq-<role>-<store>" that calls `run_iteration` on its own connection until `request_stop`."""

    def __init__(self, role: str, store: Store, report_outage: OutageCallback) -> None:
        super().__init__(name=f"eddyq-{role}-{store.name}", daemon=True)
        self.store = store
        self.failure_count = 0  # The iterations that have raised since the last `record_success`.
        self.last_success_at = monotonic()
        self.stop_event = threading.Event()
        self._report_outage = report_outage

    @abstractmethod
    def run_iteration(self) -> None:
        """Do some work, or wait for some. Make store calls inside `store.translate_store_errors()`."""

    def reset_state(self) -> None:
        """Called after `run_iteration` has raised."""

    def run_cleanup(self) -> None:
        """Called after the last iteration, while the connection is still open."""

    def request_stop(self) -> None:
        self.stop_event.set()

    def run(self) -> None:
        with self.store.use_dedicated_connection():
            while not self.stop_event.is_set():
                try:
                    self.run_iteration()
                except StoreUnavailable as error:
                    self._report_repeated_failure(format_masked_error(error))
                    self._reset_and_back_off()
                except Exception as error:
                    logger.exception("Internal error in %s. Starting it again.", self.name)
                    self._report_repeated_failure(f"{self.name} keeps raising {type(error).__name__}.")
                    self.stop_event.wait(INTERNAL_ERROR_DELAY_SECONDS)
                    self._reset_and_back_off()
            self.run_cleanup()

    def record_success(self) -> None:
        """Reset the backoff, and withdraw this thread's outage report. Call it after a store call has succeeded."""
        self.last_success_at = monotonic()
        if self.failure_count:
            self.failure_count = 0
            self._report_outage(self.store.name, self.name, None)

    def _report_repeated_failure(self, cause: str) -> None:
        # A single failure may be a stale connection, which is no outage.
        if self.failure_count:
            self._report_outage(self.store.name, self.name, cause)

    def _reset_and_back_off(self) -> None:
        """Retry the first failure at once, and later ones with exponential backoff and jitter."""
        try:
            self.reset_state()
        except Exception:
            logger.exception("Internal error in %s while it was recovering.", self.name)
        self.failure_count += 1
        if self.failure_count > 1:
            # Short enough for a heartbeat to arrive well within LEASE of the store's recovery.
            max_delay = min(get_config().lease / 5, MAX_BACKOFF_SECONDS)
            delay = min(BASE_BACKOFF_SECONDS * 2 ** min(self.failure_count, 10), max_delay)
            self.stop_event.wait(delay * random.uniform(0.5, 1))


class OnDemandLoop(StoreLoop):
    """A StoreLoop whose thread starts when it is first given work, and waits on `_work_available` for more."""

    def __init__(self, role: str, store: Store, report_outage: OutageCallback) -> None:
        super().__init__(role, store, report_outage)
        self._work_available = threading.Condition()

    def request_stop(self) -> None:
        super().request_stop()
        with self._work_available:
            self._work_available.notify()

    def _notify_thread(self) -> None:
        """Start or wake the thread. The caller must hold `_work_available`."""
        if self.ident is None:
            self.start()
        self._work_available.notify()
