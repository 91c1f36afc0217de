"""The thread that renews the leases of one command's workers in one store, and measures when other leases expire."""

from collections import deque
from collections.abc import Sequence
from time import monotonic, monotonic_ns
from typing import NamedTuple

from django_eddyq.conf import get_config
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.interfaces import CALL_TIMEOUT, Store
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop
from django_eddyq.worker.maintenance.monitored_worker import MonitoredWorker, WorkerProvider, collect_worker_infos

MAX_INTERVAL_SECONDS = 5
MIN_CALL_TIMEOUT_SECONDS = 2
MAX_GAP_LEASE_FRACTION = 0.6  # A gap between two heartbeats of this fraction of LEASE counts as an outage.


def get_heartbeat_interval() -> float:
    """Return the seconds between two heartbeats."""
    return min(get_config().lease / 5, MAX_INTERVAL_SECONDS)


class _ClockSample(NamedTuple):
    """One moment on both clocks."""

    monotonic_seconds: float
    store_micros: int


class HeartbeatSender(StoreLoop):
    """It also calls the store when there is no lease to renew, as in `runscheduler`, to sample the store's clock."""

    def __init__(self, store: Store, get_workers: WorkerProvider, report_outage: OutageCallback) -> None:
        super().__init__("heartbeats", store, report_outage)
        self.interval = get_heartbeat_interval()
        self._get_workers = get_workers
        self._lease = get_config().lease
        # One for each heartbeat since the last outage, reaching back just over one LEASE.
        self._samples: deque[_ClockSample] = deque()

    @property
    def has_run_for_lease(self) -> bool:
        """Whether heartbeats have succeeded without an outage for a whole LEASE. It does not call the store."""
        return self._spans_lease(list(self._samples))

    def get_rescue_cutoff(self) -> int | None:
        """Return the store time before which a last heartbeat means a lost worker, or None if it is too soon to tell.

        The store must have been reachable for a whole LEASE: if it was not from here, it may not have been for other
        workers. That LEASE is measured on the monotonic clock, so a step of the store's clock expires no lease. Each
        sample gives an estimate of the store's time one LEASE before the last heartbeat, and the earliest is returned.
        """
        samples = list(self._samples)
        if not self._spans_lease(samples):
            return None
        last_heartbeat_at = samples[-1].monotonic_seconds
        # After a backward step, recent heartbeats carry earlier times than all the samples, so add a current one.
        store_time = self.store.get_time()
        samples.append(_ClockSample(monotonic(), store_time))
        return min(
            store_micros + int((last_heartbeat_at - sampled_at - self._lease) * MICROS_PER_SECOND)
            for sampled_at, store_micros in samples
        )

    def reset_state(self) -> None:
        self._samples = deque()

    def run_iteration(self) -> None:
        workers = [worker for worker in self._get_workers() if worker.should_renew_lease()]
        sent_at_ns = monotonic_ns()
        timeout = min(CALL_TIMEOUT, max(self._lease / 3, MIN_CALL_TIMEOUT_SECONDS))
        with self.store.translate_store_errors(timeout):
            heartbeat = self.store.leases.renew_leases(collect_worker_infos(workers))
            for worker in workers:
                if worker.info.id in heartbeat.unknown_worker_ids:
                    self._handle_missing_lease(worker, sent_at_ns)
        self.record_success()
        self._record_sample(heartbeat.now)
        self.stop_event.wait(self.interval)

    def _spans_lease(self, samples: Sequence[_ClockSample]) -> bool:
        return bool(samples) and samples[-1].monotonic_seconds - samples[0].monotonic_seconds >= self._lease

    def _record_sample(self, store_time: int) -> None:
        now = monotonic()
        if self._samples and now - self._samples[-1].monotonic_seconds >= self._lease * MAX_GAP_LEASE_FRACTION:
            self.reset_state()
        self._samples.append(_ClockSample(now, store_time))
        while len(self._samples) > 1 and now - self._samples[1].monotonic_seconds >= self._lease:
            self._samples.popleft()

    def _handle_missing_lease(self, worker: MonitoredWorker, sent_at_ns: int) -> None:
        """Stop the jobs that `worker` runs from this store, which had no lease for it at `sent_at_ns`."""
        # A worker gets its lease before it claims, so a job that started earlier ran under a lease that has expired.
        running_jobs = [job for job in worker.slot_table.get_running_jobs() if job.started_ns < sent_at_ns]
        if not running_jobs:
            return
        stored_ids = {record.id for record in self.store.jobs.get([job.id for job in running_jobs])}
        if keys := [job.key for job in running_jobs if job.id in stored_ids]:
            worker.stop_jobs_after_lease_loss(keys)
