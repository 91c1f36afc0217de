"""Requeues the jobs that Redis shows as running on this command's workers only because it has lost their outcomes."""

from time import monotonic

from django_eddyq.conf import get_config
from django_eddyq.domain import transitions
from django_eddyq.domain.claims import RunningJob
from django_eddyq.stores.interfaces import Store
from django_eddyq.worker.base.slot_table import JobKey
from django_eddyq.worker.maintenance.monitored_worker import WorkerProvider
from django_eddyq.worker.maintenance.rescue import find_chunk_tasks, get_job_key


class StaleClaimMonitor:
    """Runs on the OutboxRelay's thread. No rescue would find these jobs, since their workers keep their leases."""

    def __init__(self, store: Store, get_workers: WorkerProvider) -> None:
        self._store = store
        self._get_workers = get_workers
        self._candidates: dict[JobKey, RunningJob] = {}  # Running according to Redis, and not yet seen in any slot.
        self._initially_running_keys: set[JobKey] = set()
        self._deadline = 0.0

    def collect_candidates(self) -> None:
        """Record the jobs that Redis shows as running here. Call it after a restart, a failover or a data loss."""
        worker_ids = {worker.info.id for worker in self._get_workers()}
        self._candidates = {
            get_job_key(job): job for job in self._store.claims.list_running_jobs() if job.worker in worker_ids
        }
        self._initially_running_keys = self._get_running_keys()
        self.extend_deadline()

    def extend_deadline(self) -> None:
        """Wait another LEASE, in which a worker that reaches the store sends its outcomes and releases its prefetch."""
        self._deadline = monotonic() + get_config().lease

    def release_stale_claims(self) -> None:
        """Drop the candidates that a worker is running. After the deadline, release the others."""
        if not self._candidates:
            return
        running_keys = self._get_running_keys()
        self._candidates = {key: job for key, job in self._candidates.items() if key not in running_keys}
        if monotonic() < self._deadline:
            return
        jobs = list(self._candidates.values())
        # A SlotTable shows only the first job of a chunk, so keep chunk jobs while any initial job is still running.
        chunk_tasks = find_chunk_tasks(self._store, jobs) if running_keys & self._initially_running_keys else {}
        # The fencing token makes the store ignore the jobs that have ended since.
        self._store.claims.apply_transitions(
            [transitions.build_release(job) for job in jobs if job.id not in chunk_tasks]
        )
        self._candidates = {key: job for key, job in self._candidates.items() if job.id in chunk_tasks}

    def _get_running_keys(self) -> set[JobKey]:
        return {key for worker in self._get_workers() for key in worker.slot_table.get_running_keys()}
