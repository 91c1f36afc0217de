"""The thread that runs the periodic maintenance tasks of one store, and recovers the jobs of exited workers.

Each task does a bounded amount of work, and is safe to run in several processes at once. The leader's lease only saves
duplicate work.
"""

import secrets
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Event
from time import monotonic, monotonic_ns

from django_eddyq.conf import get_config
from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.slot_table import JobKey
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop
from django_eddyq.worker.maintenance import rescue
from django_eddyq.worker.maintenance.callback_relay import CallbackRelay
from django_eddyq.worker.maintenance.heartbeats import HeartbeatSender
from django_eddyq.worker.maintenance.monitored_worker import MonitoredWorker, WorkerExit, WorkerProvider

MONITOR_INTERVAL_SECONDS = 0.3
PRUNE_INTERVAL_SECONDS = 10.0
LEADERSHIP_POLL_SECONDS = 1.0
WARNING_INTERVAL_SECONDS = 120.0
CLEANUP_TIMEOUT_SECONDS = 1
LOGGED_FAILURE_COUNT = 3  # A task that fails this many times in a row, although the store answers, is logged.

type MaintenanceTask = Callable[[], float]
"""Returns the seconds until its next run."""


class StoreMaintenance(StoreLoop):
    """It also starts and stops the store's HeartbeatSender, a separate thread that no slow task can delay."""

    def __init__(
        self, store: Store, get_workers: WorkerProvider, report_outage: OutageCallback, *, can_become_leader: bool
    ) -> None:
        super().__init__("maintenance", store, report_outage)
        self.heartbeat_sender = HeartbeatSender(store, get_workers, report_outage)
        self.pending_exits: deque[WorkerExit] = deque()  # Each is removed only after its jobs have been recovered.
        self._get_workers = get_workers
        self._callback_relay = CallbackRelay(report_outage)
        self._wakeup_event = Event()
        self._holder_id = secrets.token_hex(8)  # Identifies this thread in the leader's lease.
        self._is_leader = False
        self._prune_batches: Iterator[int] | None = None  # The pruning pass that is in progress.
        self._has_pruned_rows = False  # In that pass.
        tasks: list[MaintenanceTask] = [self._monitor_workers, self._rescue_lost_jobs]
        if can_become_leader:
            tasks += [self._run_leader_tasks, self._prune_next_batch, self._log_server_warnings]
        self._due_times = dict.fromkeys(tasks, 0.0)
        self._task_failure_counts: Counter[MaintenanceTask] = Counter()

    def start(self) -> None:
        self.heartbeat_sender.start()
        super().start()

    def request_stop(self) -> None:
        self.heartbeat_sender.request_stop()
        self._callback_relay.request_stop()
        super().request_stop()
        self._wakeup_event.set()

    def handle_worker_exit(self, worker_exit: WorkerExit) -> None:
        """Queue `worker_exit` for this thread, which processes it before any further task. Call it from any thread."""
        self.pending_exits.append(worker_exit)
        self._wakeup_event.set()

    def reset_state(self) -> None:
        self._prune_batches = None

    def run_iteration(self) -> None:
        self._wakeup_event.clear()
        while self.pending_exits:
            with self.store.translate_store_errors():
                rescue.recover_exited_worker_jobs(self.store, self.pending_exits[0])
            self.pending_exits.popleft()
            self.record_success()
        if self.failure_count:
            # Many runs of a task make no store call, so their success would not show that the store has recovered.
            with self.store.translate_store_errors():
                self.store.get_time()
            self.record_success()
        if self.stop_event.is_set():
            return
        task = min(self._due_times, key=self._due_times.__getitem__)
        was_woken = self._wakeup_event.wait(max(0, self._due_times[task] - monotonic()))
        if not was_woken:
            self._run_task(task)

    def run_cleanup(self) -> None:
        if self._is_leader:
            with suppress(StoreUnavailable), self.store.translate_store_errors(CLEANUP_TIMEOUT_SECONDS):
                self.store.leases.release_leadership(self._holder_id)

    def _run_task(self, task: MaintenanceTask) -> None:
        # Schedule the retry first, with linear backoff, so that a task that keeps raising cannot starve the others.
        retry_delay = MONITOR_INTERVAL_SECONDS * min(1 + self._task_failure_counts[task], 10)
        self._due_times[task] = monotonic() + retry_delay
        try:
            delay = task()
        except StoreUnavailable as error:
            self._task_failure_counts[task] += 1
            if self._task_failure_counts[task] == LOGGED_FAILURE_COUNT:
                cause = format_masked_error(error)
                logger.error("Maintenance of the store %r keeps failing: %s", self.store.name, cause)
            raise
        del self._task_failure_counts[task]
        self._due_times[task] = monotonic() + delay

    def _monitor_workers(self) -> float:
        """Forward cancellations to this command's workers, and release the prefetched jobs of unresponsive ones."""
        # Younger jobs are skipped, so that short jobs cause no query.
        cutoff_ns = monotonic_ns() - MONITOR_INTERVAL_SECONDS * 1e9
        for worker in self._get_workers():
            running_keys = {job.key for job in worker.slot_table.get_running_jobs() if job.started_ns < cutoff_ns}
            if running_keys or worker.is_unresponsive():
                with self.store.translate_store_errors():
                    self._forward_cancellations(worker, running_keys)
                    if worker.is_unresponsive():
                        rescue.release_unstarted_jobs(self.store, worker)
        return MONITOR_INTERVAL_SECONDS

    def _forward_cancellations(self, worker: MonitoredWorker, running_keys: set[JobKey]) -> None:
        claim_tokens = {token for _, token in running_keys}
        for job in self.store.claims.list_running_jobs(claims=claim_tokens, queues=worker.info.queues):
            key = rescue.get_job_key(job)
            # A chunk is not stopped: cancelling one of its jobs must not affect the others.
            if job.cancel_requested and key in running_keys and not rescue.find_chunk_tasks(self.store, [job]):
                worker.cancel_job(key)

    def _rescue_lost_jobs(self) -> float:
        """Requeue the jobs of any worker, on any host, whose lease has expired. This needs no leadership."""
        if not self.heartbeat_sender.has_run_for_lease:
            return MONITOR_INTERVAL_SECONDS
        with self.store.translate_store_errors():
            cutoff = self.heartbeat_sender.get_rescue_cutoff()  # None if a heartbeat has failed since the check above.
            has_more = cutoff is not None and rescue.rescue_lost_jobs(self.store, cutoff)
        return 0 if has_more else self.heartbeat_sender.interval

    def _run_leader_tasks(self) -> float:
        """Acquire or renew the leader's lease. As the leader, do what the fetchers do, in case none is running."""
        lease = get_config().lease
        with self.store.translate_store_errors():
            self._is_leader = self.store.leases.acquire_leadership(self._holder_id, lease)
            if self._is_leader:
                # This keeps the counts of scheduled and ready jobs correct in queues that have no worker.
                if queues := [queue for queue in get_config().queues if get_store_for_queue(queue) is self.store]:
                    self.store.claims.promote_due_jobs(queues)
                # The worker that ended a batch may have exited since, and have been the last one.
                if get_config().redis and self.store.batches.list_pending_callbacks():
                    self._callback_relay.request_release(self.store)
        return lease / 3

    def _log_server_warnings(self) -> float:
        with self.store.translate_store_errors():
            warnings = self.store.stats.list_server_warnings()
        for warning in warnings:
            logger.warning("%s", warning)
        return WARNING_INTERVAL_SECONDS * (5 if warnings else 1)

    def _prune_next_batch(self) -> float:
        """As the leader, delete one batch of the jobs and other data that are past their retention."""
        if not self._is_leader:
            return LEADERSHIP_POLL_SECONDS
        started_at = monotonic()
        self._prune_batches = self._prune_batches or prune_in_batches(self.store)
        with self.store.translate_store_errors():
            deleted_count = next(self._prune_batches, None)
        if deleted_count is None:
            # The pass is complete. It takes several statements, so an idle store gets fewer passes.
            delay = PRUNE_INTERVAL_SECONDS * (1 if self._has_pruned_rows else 3)
            self._prune_batches = None
            self._has_pruned_rows = False
            return min(delay, get_config().lease)
        self._has_pruned_rows |= bool(deleted_count)
        # Prune at most half of the time, since on SQLite all other writers need the same lock.
        return monotonic() - started_at
