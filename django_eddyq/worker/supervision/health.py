"""Whether a supervisor is live and ready. The probes' threads call it, so nothing here locks, logs or calls a store."""

from collections.abc import Collection
from time import monotonic

from django_eddyq.conf import get_config, load_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.probe import STARTING_STATUS, ProbeStatus
from django_eddyq.worker.maintenance.coordinator import MaintenanceCoordinator

MIN_TIMEOUT_SECONDS = 5.0  # No delay that is shorter than this fails a probe.


def get_liveness_timeout() -> float:
    """Return the maximum seconds between supervisor iterations before /livez fails."""
    # This runs before the system checks, which explain an invalid setting better than the error of get_config().
    config = load_config()[0]
    return max(config.lease, MIN_TIMEOUT_SECONDS)


class SupervisorHealth:
    def __init__(self, coordinator: MaintenanceCoordinator, queues: Collection[str]) -> None:
        """`queues` is empty for `runscheduler`, which needs the stores of all queues."""
        self.has_started = False
        self.is_draining = False
        self._coordinator = coordinator
        self._liveness_timeout = get_liveness_timeout()
        self._required_store_names = {get_config().get_queue(queue).store for queue in queues or get_config().queues}
        self._required_store_names.add(DATABASE_STORE_NAME)  # It has the rules.
        self._last_iteration_at = self._last_active_worker_at = monotonic()
        self._is_stalled = False

    def record_iteration(self, *, has_active_worker: bool, is_stalled: bool) -> None:
        """Record an iteration of the supervisor's loop.

        `has_active_worker` is whether a worker process is claiming, or none is required. `is_stalled` is whether every
        worker process, or its event loop, has been blocked for a LEASE.
        """
        self._is_stalled = is_stalled
        self._last_iteration_at = monotonic()
        if has_active_worker:
            self._last_active_worker_at = self._last_iteration_at

    def get_status(self) -> ProbeStatus:
        now = monotonic()
        if now - self._last_iteration_at > self._liveness_timeout:
            return ProbeStatus(False, False, f"the supervisor has been stuck for over {self._liveness_timeout:g} s")
        if self.is_draining:
            return ProbeStatus(True, False, "draining")
        if unavailable_names := self._required_store_names & self._get_unavailable_store_names(now):
            return ProbeStatus(True, False, f"the store {min(unavailable_names)!r} is unavailable")
        if not self.has_started:
            return STARTING_STATUS
        # A shorter gap is the routine replacement of a process.
        if self._last_iteration_at - self._last_active_worker_at > MIN_TIMEOUT_SECONDS:
            return ProbeStatus(True, False, "no worker process is running")
        if self._is_stalled:
            return ProbeStatus(True, False, "a task blocks every worker process or its event loop")
        return ProbeStatus(True, True, "ready")

    def _get_unavailable_store_names(self, now: float) -> set[str]:
        # On a network that drops packets, a heartbeat is overdue long before any call fails.
        overdue_names = {
            sender.store.name
            for sender in self._coordinator.heartbeat_senders
            if now - sender.last_success_at > sender.interval + MIN_TIMEOUT_SECONDS
        }
        return overdue_names | self._coordinator.outage_tracker.get_causes().keys()
