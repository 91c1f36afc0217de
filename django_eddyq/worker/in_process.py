"""Workers: a worker that runs on threads inside the caller's own process."""

import os
import threading
from collections.abc import Sequence
from datetime import timedelta
from time import sleep
from typing import Self

from django_eddyq.domain import values
from django_eddyq.domain.limits import Rules
from django_eddyq.domain.workers import WorkerProblem
from django_eddyq.stores.registry import group_queues_by_store
from django_eddyq.tasks.base import local_workers
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.options import (
    DEFAULT_ASYNC_SLOTS,
    DEFAULT_GRACE_SECONDS,
    DEFAULT_THREADS,
    MAX_SLOTS,
    WorkerOptions,
    resolve_queues,
)
from django_eddyq.worker.base.slot_table import JobKey, SlotTable
from django_eddyq.worker.execution.attempt_state import StopReason
from django_eddyq.worker.maintenance.coordinator import MaintenanceCoordinator
from django_eddyq.worker.maintenance.monitored_worker import MonitoredWorker, WorkerExit
from django_eddyq.worker.runtime.worker import TICK_INTERVAL_SECONDS, Worker

ABORT_TIMEOUT_SECONDS = 1.5  # How long leaving the block waits after `Worker.abort`, which follows `grace`.
DRAIN_POLL_INTERVAL_SECONDS = 0.005
ERROR_RETRY_DELAY_SECONDS = 1


class Workers(MonitoredWorker):
    """Runs jobs on background threads for the duration of a `with` block.

    There is no process to kill here, so a task that catches every exception can exceed its timeout.
    """

    def __init__(
        self,
        queues: Sequence[str] | str | None = None,
        threads: int = DEFAULT_THREADS,
        async_slots: int = DEFAULT_ASYNC_SLOTS,
        grace: float | timedelta = DEFAULT_GRACE_SECONDS,
        scheduler: bool = True,
    ) -> None:
        self._options = WorkerOptions(
            resolve_queues(queues, "queues"),
            values.parse_count(threads, "threads", maximum=MAX_SLOTS),
            values.parse_count(async_slots, "async_slots", maximum=MAX_SLOTS),
            values.parse_seconds(grace, "grace"),
        )
        self._can_become_leader = scheduler

    @property
    def rules(self) -> Rules | None:
        """The limits and pauses in force, or None while they have not been read."""
        return self._worker.rule_cache.rules

    def __enter__(self) -> Self:
        options = self._options
        self.info = options.create_worker_info(os.getpid())
        self.slot_table = SlotTable(options.slot_count)
        self._coordinator = MaintenanceCoordinator(
            group_queues_by_store(options.queues), lambda: [self], can_become_leader=self._can_become_leader
        )
        self.outage_tracker = self._coordinator.outage_tracker
        self._worker = Worker(options, self.info, self.slot_table, self.outage_tracker.report_status)
        self._has_exited = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_control_loop, name="eddyq-workers", daemon=True)
        self._worker.start()
        self._coordinator.start()
        self._thread.start()
        local_workers.register_local_worker(self, self.info.queues)
        return self

    def __exit__(self, *exc_info: object) -> None:
        """Wait up to `grace` for running jobs, then cancel the async ones. A job that continues keeps its claim."""
        self._worker.stop()
        self._stop_event.set()
        local_workers.unregister_local_worker(self)
        self._thread.join(self._options.grace)
        if self._thread.is_alive():
            self._worker.abort()
            self._thread.join(ABORT_TIMEOUT_SECONDS)

    def _run_control_loop(self) -> None:
        """Run the worker's periodic tasks until it has stopped and its jobs have ended, then deregister it."""
        worker = self._worker
        while not worker.has_drained():
            if self._stop_event.wait(TICK_INTERVAL_SECONDS):
                sleep(DRAIN_POLL_INTERVAL_SECONDS)
            try:
                worker.run_periodic_tasks()
            except Exception:
                logger.exception("Internal error in %s. Starting it again.", self._thread.name)
                sleep(ERROR_RETRY_DELAY_SECONDS)
        self._has_exited = True
        worker.close()
        self._coordinator.handle_worker_exit(WorkerExit(self.info.id))
        self._coordinator.close()

    def should_renew_lease(self) -> bool:
        return not self._has_exited

    def is_unresponsive(self) -> bool:
        return False

    def get_problems(self) -> list[WorkerProblem]:
        return super().get_problems() + self._worker.get_problems()

    def cancel_job(self, key: JobKey) -> None:
        self._worker.cancel_job(key)

    def stop_jobs_after_lease_loss(self, keys: list[JobKey]) -> None:
        for key in keys:
            self._worker.cancel_job(key, StopReason.LEASE_LOSS)
