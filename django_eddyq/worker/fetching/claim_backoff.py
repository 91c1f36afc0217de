"""Distributes infrequent jobs evenly among idle workers. Otherwise the slightly fastest worker would claim most.

Without it, two workers on Redis can split jobs that arrive one at a time 3 to 1. A backlog is shared evenly anyway.
"""

from collections import Counter
from time import monotonic

from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.notifications import WorkerNotification

DELAY_UNIT_SECONDS = 0.001
MAX_DELAY_UNITS = 4
PEER_RECOUNT_INTERVAL_SECONDS = 2.0


class ClaimBackoff:
    """Delays a fetcher's reaction to a queue's notifications after it has claimed that queue's last ready job.

    The delay starts at one unit for each other worker of the queue, and shrinks by one with each notification.
    """

    def __init__(self, store: Store, worker_id: str) -> None:
        self._store = store
        self._worker_id = worker_id
        self._peer_counts: Counter[str] = Counter()  # How many other workers serve each queue.
        self._peers_counted_at = -PEER_RECOUNT_INTERVAL_SECONDS
        self._delay_units: dict[WorkerNotification, int] = {}

    def get_next_delay(self, notification: WorkerNotification) -> float:
        """Return the seconds to wait before acting on `notification`, and shorten the next delay."""
        units = self._delay_units.get(notification, 0)
        self._delay_units[notification] = max(0, units - 1)
        return units * DELAY_UNIT_SECONDS

    def record_claim(self, queue: str) -> None:
        """Restart the backoff of `queue`."""
        if monotonic() > self._peers_counted_at + PEER_RECOUNT_INTERVAL_SECONDS:
            self._peers_counted_at = monotonic()
            peers = [info for info, _ in self._store.leases.list_workers() if info.id != self._worker_id]
            self._peer_counts = Counter(name for info in peers for name in info.queues)
        self._delay_units[queue] = min(self._peer_counts[queue], MAX_DELAY_UNITS)
