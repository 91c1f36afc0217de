"""The thread that keeps a worker's copy of the rules (limits and pauses) up to date. The copy outlasts an outage."""

from collections.abc import Callable
from threading import Event

from django.db import connections

from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.limits import Rules
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.registry import get_store
from django_eddyq.stores.rules import get_rules_version, load_rules, merge_rules
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop

REFRESH_INTERVAL_SECONDS = 0.8  # Seconds. Doubled while there are no jobs to claim.


class RuleCache(StoreLoop):
    def __init__(
        self, report_outage: OutageCallback, on_change: Callable[[], None], *, is_idle: Callable[[], bool] | None
    ) -> None:
        """Pass `is_idle` only for a worker that serves nothing but the memory store.

        Such a worker runs without the database if necessary, and holds no connection while `is_idle()` is true.
        """
        super().__init__("rules", get_store(DATABASE_STORE_NAME), report_outage)
        self.rules: Rules | None = None  # While it is None, the fetchers claim nothing.
        self._version: object = None
        self._on_change = on_change
        self._is_idle = is_idle
        self._refresh_requested = Event()
        self._has_pending_jobs = False

    def record_pending_jobs(self) -> None:
        """Called by a fetcher that has found jobs to claim."""
        self._has_pending_jobs = True
        if self.rules is None:
            self.request_refresh()

    def request_refresh(self) -> None:
        self._refresh_requested.set()

    def request_stop(self) -> None:
        super().request_stop()
        self.request_refresh()

    def run_iteration(self) -> None:
        self._refresh_requested.clear()
        self._has_pending_jobs = False
        try:
            self._refresh_rules()
        except Exception:
            if self._is_idle is None:
                raise
            # The memory store also works without the rules table, with only the limits in the settings.
            logger.debug("Could not read the rules from the database.", exc_info=True)
            if self.rules is None:
                self.rules = merge_rules([])
                self._on_change()
        self.record_success()
        self._wait_for_next_refresh()
        if self._is_idle and self._is_idle():
            self._disconnect_until_needed()

    def run_cleanup(self) -> None:
        self.record_success()  # Withdraws any outage report, since the process may outlive this thread.

    def _refresh_rules(self) -> None:
        with self.store.translate_store_errors():
            version = get_rules_version()
            if version != self._version:
                self.rules, self._version = load_rules(), version
                self._on_change()

    def _wait_for_next_refresh(self) -> None:
        if self.stop_event.is_set():
            return
        is_requested = self._refresh_requested.wait(REFRESH_INTERVAL_SECONDS)
        if not (is_requested or self._has_pending_jobs):
            self._refresh_requested.wait(REFRESH_INTERVAL_SECONDS)

    def _disconnect_until_needed(self) -> None:
        # Every web process may have a memory worker, and an idle one must not occupy a database connection.
        self._refresh_requested.clear()
        self.rules = self._version = None
        connections[get_database_alias()].close()
        self._on_change()
        if not self.stop_event.is_set():
            self._refresh_requested.wait()
