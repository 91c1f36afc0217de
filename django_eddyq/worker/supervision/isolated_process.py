"""The supervisor's side of `fetching/crash_isolation.py`: a process for each group of suspects, and their queue."""

from dataclasses import replace
from time import monotonic

import psutil

from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.base.outage_tracker import OutageTracker
from django_eddyq.worker.base.slot_table import JobKey
from django_eddyq.worker.fetching.crash_isolation import SuspectGroup
from django_eddyq.worker.runtime import messages
from django_eddyq.worker.supervision.child_process import ChildProcess
from django_eddyq.worker.supervision.os_processes import get_process_status

MIN_CONCURRENCY = 4
OVERFLOW_DELAY_SECONDS = 15.0  # After this long without a start, one more process runs, up to twice the concurrency.
MAX_PENDING_PROCESSES = 4  # With this many waiting to start, workers release their suspects to other commands.


class IsolatedProcess(ChildProcess):
    """Runs one group under the lease of the worker that claimed it, and keeps that lease alive until it exits."""

    def __init__(
        self,
        options: WorkerOptions,
        outage_tracker: OutageTracker,
        verbosity: int,
        claimed_by: WorkerInfo,
        group: SuspectGroup,
    ) -> None:
        super().__init__(replace(options, max_jobs=None, max_memory=None), outage_tracker, verbosity)
        self.info = claimed_by
        self.job_keys = group.job_keys
        self._group = group

    def start(self) -> None:
        self._spawn_process()
        self._send_message(messages.Start(self._options, self.info, self._group))

    def should_renew_lease(self) -> bool:
        # Also before it has started: its jobs are already claimed, and the worker that claimed them may have exited.
        return not self.has_started or get_process_status(self.process) != psutil.STATUS_STOPPED

    def owns_job(self, key: JobKey) -> bool:
        return key in self.job_keys


class IsolationQueue:
    """The isolated processes that have yet to start, oldest first. It bounds how many run at once."""

    def __init__(self, process_count: int) -> None:
        """`process_count` is the value of `--processes`."""
        self.pending_processes: list[IsolatedProcess] = []
        self._concurrency = max(MIN_CONCURRENCY, process_count)
        self._advanced_at = 0.0  # When the first pending process became the first.

    @property
    def is_full(self) -> bool:
        return len(self.pending_processes) >= MAX_PENDING_PROCESSES

    def add(self, process: IsolatedProcess) -> None:
        if not self.pending_processes:
            self._advanced_at = monotonic()
        self.pending_processes.append(process)

    def can_start_next(self, running_count: int) -> bool:
        """Return whether a process is pending, and may start while `running_count` isolated processes are running."""
        is_overdue = monotonic() > self._advanced_at + OVERFLOW_DELAY_SECONDS
        max_running_count = 2 * self._concurrency if is_overdue else self._concurrency
        return bool(self.pending_processes) and running_count < max_running_count

    def remove_first_process(self) -> None:
        del self.pending_processes[0]
        self._advanced_at = monotonic()
