"""Combines the outage reports of all the threads and child processes of one command."""

import threading
from time import monotonic

from django_eddyq.domain.values import sanitize_text
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.diagnostics.problems import MAX_DETAIL_LENGTH


class OutageTracker:
    """Logs one line when a store becomes unavailable, and one when it has recovered for every reporter. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._causes: dict[str, dict[str, str]] = {}  # By store name, and then by reporter id.
        self._outage_start_times: dict[str, float] = {}  # By store name.

    def report_status(self, store_name: str, reporter_id: str, cause: str | None) -> None:
        """Record why the store is unavailable to `reporter_id`, or None if it is available. An OutageCallback."""
        with self._lock:
            causes = self._causes.setdefault(store_name, {})
            if cause is not None:
                if not causes:
                    self._outage_start_times[store_name] = monotonic()
                    logger.error("The store %r is unavailable, retrying until it is back: %s", store_name, cause)
                causes[reporter_id] = cause
            elif reporter_id in causes:
                del causes[reporter_id]
                if not causes:
                    duration = monotonic() - self._outage_start_times[store_name]
                    logger.warning("The store %r is back after %.1f s.", store_name, duration)

    def remove_reporters(self, prefix: str) -> None:
        """Withdraw the reports of an exited process, whose reporter ids start with `prefix`."""
        for store_name, causes in list(self._causes.items()):
            for reporter_id in causes.copy():
                if reporter_id.startswith(prefix):
                    self.report_status(store_name, reporter_id, None)

    def get_causes(self) -> dict[str, str]:
        """Return a one-line error by the name of each unavailable store.

        It does not take the lock, which is held while a log handler runs.
        """
        first_lines = {}
        for store_name, causes_by_reporter in self._causes.copy().items():
            if causes := list(causes_by_reporter.values()):
                first_lines[store_name] = sanitize_text(causes[0].partition("\n")[0], MAX_DETAIL_LENGTH)
        return first_lines
