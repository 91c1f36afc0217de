"""Starts and stops the maintenance threads of one supervisor, or of one `Workers` block."""

from collections.abc import Iterable
from time import monotonic, sleep

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_store, list_outbox_clients
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.outage_tracker import OutageTracker
from django_eddyq.worker.base.store_loop import StoreLoop
from django_eddyq.worker.maintenance.heartbeats import HeartbeatSender
from django_eddyq.worker.maintenance.monitored_worker import WorkerExit, WorkerProvider
from django_eddyq.worker.maintenance.outbox_relay import OutboxRelay
from django_eddyq.worker.maintenance.scheduler import Scheduler
from django_eddyq.worker.maintenance.store_maintenance import StoreMaintenance

DEREGISTRATION_TIMEOUT_SECONDS = 5.0
DEREGISTRATION_POLL_SECONDS = 0.005
JOIN_TIMEOUT_SECONDS = 1.0


class MaintenanceCoordinator:
    def __init__(self, stores: Iterable[Store], get_workers: WorkerProvider, *, can_become_leader: bool) -> None:
        """Without `can_become_leader`, as with `--no-scheduler`, it neither fires schedules nor prunes."""
        stores = list(stores)
        self.outage_tracker = OutageTracker()
        report_outage = self.outage_tracker.report_status
        self._store_loops = [
            StoreMaintenance(store, get_workers, report_outage, can_become_leader=can_become_leader) for store in stores
        ]
        self._other_loops: list[StoreLoop] = [
            OutboxRelay(outbox, report_outage, get_workers)
            for outbox in list_outbox_clients()
            if outbox.is_durable and outbox.store in stores
        ]
        self.scheduler: Scheduler | None = None
        if can_become_leader and get_store(DATABASE_STORE_NAME) in stores:
            self.scheduler = Scheduler(report_outage)
            self._other_loops.append(self.scheduler)

    @property
    def heartbeat_senders(self) -> list[HeartbeatSender]:
        return [loop.heartbeat_sender for loop in self._store_loops]

    @property
    def has_pending_exits(self) -> bool:
        """Whether any store has yet to process an exit that was passed to `handle_worker_exit`."""
        return any(loop.pending_exits for loop in self._store_loops)

    def start(self) -> None:
        for loop in (*self._store_loops, *self._other_loops):
            loop.start()

    def handle_worker_exit(self, worker_exit: WorkerExit) -> None:
        """Have each store's maintenance thread call `rescue.recover_exited_worker_jobs`. It does not block."""
        for loop in self._store_loops:
            loop.handle_worker_exit(worker_exit)

    def close(self) -> None:
        """Wait up to DEREGISTRATION_TIMEOUT_SECONDS for the pending exits to be processed, and end the threads."""
        deadline = monotonic() + DEREGISTRATION_TIMEOUT_SECONDS
        # Heartbeats stop first, or a last one could recreate a lease that has just been deleted.
        for loop in (*self._other_loops, *self.heartbeat_senders):
            loop.request_stop()
        for store_loop in self._store_loops:
            while store_loop.pending_exits and monotonic() < deadline:
                sleep(DEREGISTRATION_POLL_SECONDS)
            if store_loop.pending_exits:
                logger.warning(
                    "Worker deregistration from store %r timed out after %g s. Its jobs are requeued after LEASE=%g s.",
                    store_loop.store.name,
                    DEREGISTRATION_TIMEOUT_SECONDS,
                    get_config().lease,
                )
            store_loop.request_stop()
        for loop in (*self._store_loops, *self.heartbeat_senders, *self._other_loops):
            loop.join(JOIN_TIMEOUT_SECONDS)
