"""What the maintenance threads need to know about a worker, while it runs and after it has exited."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic_ns

from django_eddyq.conf import get_config
from django_eddyq.domain.workers import WorkerInfo, WorkerProblem
from django_eddyq.worker.base.outage_tracker import OutageTracker
from django_eddyq.worker.base.slot_table import JobKey, SlotTable

UNRESPONSIVE_TIMEOUT_SECONDS = 1.0
MAX_REPORTED_JOBS = 3  # For each problem code.


class MonitoredWorker(ABC):
    """Implemented by the supervisor's `ChildProcess`, and by `Workers`. The maintenance threads call these methods."""

    info: WorkerInfo
    slot_table: SlotTable
    outage_tracker: OutageTracker

    @abstractmethod
    def should_renew_lease(self) -> bool:
        """Return whether the next heartbeat includes this worker."""

    @abstractmethod
    def cancel_job(self, key: JobKey) -> None:
        """Ask a running job to stop. It is called repeatedly until the job has stopped."""

    @abstractmethod
    def stop_jobs_after_lease_loss(self, keys: list[JobKey]) -> None:
        """Stop the running jobs `keys`. The worker's lease has expired, so other workers may be running them too.

        ChildProcess kills the whole process, and Workers stops only `keys`. Either then requeues each stopped job with
        a loss, unless a rescue has done so already.
        """

    def is_unresponsive(self) -> bool:
        """Return whether the worker's control loop has stopped running, as when a task holds the GIL."""
        return self.slot_table.get_seconds_since_tick() > UNRESPONSIVE_TIMEOUT_SECONDS

    def owns_job(self, key: JobKey) -> bool:
        """Return whether this process runs a job claimed under `info.id`, an id that isolated processes share."""
        return True

    def get_problems(self) -> list[WorkerProblem]:
        """Return the problems that the next heartbeat reports to `health()`."""
        causes = self.outage_tracker.get_causes()
        problems = [WorkerProblem("store_error", store_name, cause) for store_name, cause in causes.items()]
        if self.slot_table.get_seconds_since_tick() > get_config().lease:
            problems.append(WorkerProblem("process_unresponsive", ""))
        return problems + [WorkerProblem("long_job", job_id) for job_id in self._list_long_job_ids()]

    def _list_long_job_ids(self) -> list[str]:
        """Return the oldest jobs that have run for longer than JOB_DURATION, and are not within a timeout."""
        now_ns = monotonic_ns()
        cutoff_ns = now_ns - get_config().health.job_duration * 1e9
        long_jobs = sorted(
            (job.started_ns, job.id)
            for job in self.slot_table.get_running_jobs()
            if job.started_ns < cutoff_ns and job.deadline_ns < now_ns
        )
        return [job_id for _, job_id in long_jobs[:MAX_REPORTED_JOBS]]


type WorkerProvider = Callable[[], Sequence[MonitoredWorker]]
"""Returns the current workers of this command. Any maintenance thread may call it."""


def collect_worker_infos(workers: Sequence[MonitoredWorker]) -> list[WorkerInfo]:
    """Return the info to store with each lease, including the current problems of all processes that share it."""
    infos_by_id: dict[str, WorkerInfo] = {}
    for worker in workers:
        info = infos_by_id.get(worker.info.id, worker.info)
        unique_problems = dict.fromkeys((*info.problems, *worker.get_problems()))
        infos_by_id[info.id] = replace(info, problems=tuple(unique_problems))
    return list(infos_by_id.values())


@dataclass(frozen=True)
class WorkerExit:
    """How a worker ended, and why each job that it was running ended. See `rescue.recover_exited_worker_jobs`."""

    worker_id: str
    timed_out_keys: set[JobKey] = field(default_factory=set)  # Past their timeout, or not stopped by a cancellation.
    # The other running jobs, if the process crashed or was killed after its lease expired.
    lost_keys: set[JobKey] = field(default_factory=set)
    # The other running jobs, if it was killed at a shutdown or because of a job that did not stop.
    stopped_keys: set[JobKey] = field(default_factory=set)
    cause: str = ""  # A clause for the jobs' histories, such as "it exited with code 1".
    has_crashed: bool = False  # Unlike `ChildProcess.has_crashed`, also True if it was killed after its lease expired.
    slot_table: SlotTable | None = None
    # A worker and its isolated processes share one id and one lease. Each recovers only the jobs that it owns, and the
    # last to exit deletes the lease.
    owns_job: Callable[[JobKey], bool] = lambda key: True
    should_delete_lease: bool = True
