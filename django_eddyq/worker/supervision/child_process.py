"""The supervisor's handle on one worker process. Deadlines are enforced from here, where no task can interfere."""

import multiprocessing
import signal
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic, monotonic_ns

import psutil
from django.conf import settings

from django_eddyq.conf import get_config
from django_eddyq.domain.transitions import LEASE_EXPIRED_CAUSE
from django_eddyq.domain.workers import WorkerProblem
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.base.outage_tracker import OutageTracker
from django_eddyq.worker.base.slot_table import (
    CAN_ISOLATE_INDEX,
    CAN_RETIRE_INDEX,
    LAST_TICK_INDEX,
    JobKey,
    SlotEntry,
    SlotTable,
)
from django_eddyq.worker.execution.interruption import STOP_TIMEOUT
from django_eddyq.worker.fetching.crash_isolation import SuspectGroup
from django_eddyq.worker.maintenance.monitored_worker import MAX_REPORTED_JOBS, MonitoredWorker, WorkerExit
from django_eddyq.worker.runtime import entry_point, messages
from django_eddyq.worker.runtime.stop_signals import block_stop_signals
from django_eddyq.worker.supervision.os_processes import get_process_status, kill_process_tree
from django_eddyq.worker.supervision.overdue_jobs import OverdueJobTracker

TEARDOWN_TIMEOUT_SECONDS = 10.0
REPLACEMENT_DELAY_SECONDS = 1.0  # A child that retires by itself is replaced when it exits, or after this long.


class ChildProcess(MonitoredWorker):
    """The `*_at` and `*_since` attributes are monotonic times, and are infinite while unset."""

    def __init__(self, options: WorkerOptions, outage_tracker: OutageTracker, verbosity: int) -> None:
        self.outage_tracker = outage_tracker
        self.slot_table = SlotTable(options.slot_count)
        self.slot_table.words[CAN_ISOLATE_INDEX] = True
        self.has_started = False
        self.is_ready = False
        self.setup_error: str | None = None
        self.replace_at = inf  # From then on, it no longer counts toward --processes.
        self.suspect_groups: list[SuspectGroup] = []  # Received from the child. The supervisor removes them.
        self.isolated_keys: set[JobKey] = set()  # The jobs that the child has claimed, but isolated processes run.
        self._options = options
        self._verbosity = verbosity
        self._overdue_jobs = OverdueJobTracker(self.slot_table)
        self._reported_problems: list[WorkerProblem] = []
        self._abort_at = inf
        self._kill_at = inf
        self._suspended_since = inf  # By SIGSTOP.
        self._is_closing = False
        self._was_killed = False
        self._kill_cause = "its shutdown grace period ended"
        self._has_lost_lease = False

    # Called by the maintenance threads

    def should_renew_lease(self) -> bool:
        if not self.has_started or self._was_killed:
            return False
        return get_process_status(self.process) not in (None, psutil.STATUS_STOPPED)

    def cancel_job(self, key: JobKey) -> None:
        self._overdue_jobs.request_cancellation(key)

    def stop_jobs_after_lease_loss(self, keys: list[JobKey]) -> None:
        self._has_lost_lease = True  # `monitor_process` then kills the process.

    def is_unresponsive(self) -> bool:
        return super().is_unresponsive() and not self._is_closing

    def owns_job(self, key: JobKey) -> bool:
        return key not in self.isolated_keys

    def get_problems(self) -> list[WorkerProblem]:
        abandoned_keys = sorted(self._overdue_jobs.abandoned_keys)[:MAX_REPORTED_JOBS]
        job_problems = [WorkerProblem("job_not_stopping", job_id) for job_id, _ in abandoned_keys]
        return super().get_problems() + self._reported_problems + job_problems

    # Called by the supervisor's main thread

    @property
    def reporter_id(self) -> str:
        """The prefix of this process's outage reports. It includes the pid, since isolated processes share `info`."""
        return f"{self.process.pid}@{self.info.id}"

    @property
    def is_retired(self) -> bool:
        """Whether it has stopped claiming, and will exit once its jobs have ended."""
        return self.replace_at < inf

    @property
    def is_stalled(self) -> bool:
        """Whether a task has blocked the whole process, or its event loop, for a LEASE."""
        return any(problem.code in ("process_unresponsive", "event_loop_blocked") for problem in self.get_problems())

    @property
    def has_crashed(self) -> bool:
        """For an exited process: whether it ended without either closing or being killed by the supervisor."""
        return not (self._was_killed or self._is_closing)

    def start(self) -> None:
        self.info = self._options.create_worker_info(self._spawn_process())
        self._send_message(messages.Start(self._options, self.info, suspect_group=None))

    def set_permissions(self, *, can_retire: bool, can_isolate: bool) -> None:
        self.slot_table.words[CAN_RETIRE_INDEX] = can_retire
        self.slot_table.words[CAN_ISOLATE_INDEX] = can_isolate

    def stop(self, grace: float) -> None:
        """Ask the child to stop. Abort it after `grace` seconds, and kill it STOP_TIMEOUT seconds after that."""
        self._send_message(messages.Stop())
        self._abort_at = min(self._abort_at, monotonic() + grace)
        self._mark_retired(replacement_delay=0)

    def monitor_process(self) -> None:
        """Handle the messages of the running child, forward cancellations, and enforce its deadlines."""
        self._read_messages()
        now = monotonic()
        running_jobs = self.slot_table.get_running_jobs()
        for key in self._overdue_jobs.pop_new_cancellations(running_jobs, now):
            self._send_message(messages.CancelJob(key))
        self._abandon_overdue_jobs(running_jobs, now)
        if now >= self._abort_at:
            self._abort_at = inf
            self._send_message(messages.Abort())
            self._kill_at = min(self._kill_at, now + STOP_TIMEOUT)
        # The lease of a suspended process is not renewed.
        is_suspended = self.is_unresponsive() and get_process_status(self.process) == psutil.STATUS_STOPPED
        self._suspended_since = min(self._suspended_since, now) if is_suspended else inf
        if now > self._suspended_since + get_config().lease:
            self._has_lost_lease = True
        if self._has_lost_lease or now >= self._kill_at:
            self._kill_process()
        elif self._is_blocked_by_abandoned_job(running_jobs):
            self._kill_cause = "a job that had timed out or was cancelled held the GIL"
            self._kill_process()

    def collect_worker_exit(self) -> WorkerExit:
        """Classify the jobs that are left in the SlotTable of the exited child, for the maintenance threads."""
        self._read_messages()
        self.pipe.close()
        running_jobs = self.slot_table.get_running_jobs()
        running_keys = {job.key for job in running_jobs}
        abandoned_keys = self._overdue_jobs.abandoned_keys
        # A crash may be noticed long after it happened, so only the last tick shows that a job outlived its timeout.
        last_alive_ns = monotonic_ns() if self._was_killed else self.slot_table.words[LAST_TICK_INDEX]
        timed_out_keys = {job.key for job in running_jobs if 0 < job.deadline_ns < last_alive_ns}
        worker_exit = WorkerExit(
            self.info.id, cause=self._kill_cause, slot_table=self.slot_table, owns_job=self.owns_job
        )
        if self._was_killed and not self._has_lost_lease:  # Killed at a shutdown, or because of an abandoned job.
            timed_out_keys |= abandoned_keys | (running_keys & self._overdue_jobs.cancel_times.keys())
            return replace(worker_exit, timed_out_keys=timed_out_keys, stopped_keys=running_keys - timed_out_keys)
        if self._is_closing and not running_keys:  # A normal exit.
            return replace(worker_exit, timed_out_keys=abandoned_keys)
        cause = self._format_crash_cause()
        logger.error("Worker %s died with %d job(s) running: %s.", self.info.id, len(running_keys), cause)
        lost_keys = running_keys - timed_out_keys
        return replace(worker_exit, timed_out_keys=timed_out_keys, lost_keys=lost_keys, cause=cause, has_crashed=True)

    def _format_crash_cause(self) -> str:
        if self._has_lost_lease:
            return LEASE_EXPIRED_CAUSE
        exit_code = self.process.exitcode or 0
        if exit_code < 0:
            return f"it was killed by {signal.strsignal(-exit_code)!r}"
        return f"it exited with code {exit_code}"

    def _spawn_process(self) -> int:
        """Run `entry_point.main` in a new interpreter, and return its pid."""
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        database_names = {alias: database["NAME"] for alias, database in settings.DATABASES.items()}
        configured_settings = entry_point.export_configured_settings()
        arguments = (child_pipe, self.slot_table.shared_memory, configured_settings, database_names, self._verbosity)
        self.process = context.Process(target=entry_point.main, args=arguments, name="eddyq-worker")
        with block_stop_signals():
            self.process.start()
        child_pipe.close()
        self.spawned_at = monotonic()
        assert self.process.pid
        return self.process.pid

    def _abandon_overdue_jobs(self, running_jobs: list[SlotEntry], now: float) -> None:
        tracker = self._overdue_jobs
        keys = tracker.find_jobs_to_abandon(running_jobs, now)
        for key in keys - tracker.abandoned_keys:
            logger.warning("Job %s does not stop. Worker %s is killed once its other jobs end.", key[0], self.info.id)
            self._send_message(messages.AbandonJob(key))
        # A job that ends after all is no longer abandoned, unless the child is closing and stores no more outcomes.
        tracker.abandoned_keys = (keys | tracker.abandoned_keys) if self._is_closing else keys
        # Without a healthy job the process exits at once, so it exceeds the bound on retired processes only briefly.
        can_retire = self.slot_table.words[CAN_RETIRE_INDEX] or len(keys) == len(running_jobs)
        if keys and can_retire and not self.is_retired:
            self._send_message(messages.Retire())
            self._mark_retired(replacement_delay=0)

    def _is_blocked_by_abandoned_job(self, running_jobs: list[SlotEntry]) -> bool:
        if not (self._overdue_jobs.abandoned_keys and self.is_unresponsive()):
            return False
        return self._overdue_jobs.is_blocked_by_abandoned_job(self.process.pid or 0, running_jobs, self._options.grace)

    def _read_messages(self) -> None:
        with suppress(EOFError, OSError):
            while self.pipe.poll():
                self._handle_message(self.pipe.recv())

    def _handle_message(self, message: messages.ChildMessage) -> None:
        match message:
            case messages.SetupFailed(error):
                self.setup_error = error
            case messages.Started():
                self.has_started = True
            case messages.Ready():
                self.is_ready = True
            case messages.StoreStatusChanged(store_name, reporter_id, cause):
                self.outage_tracker.report_status(store_name, f"{self.reporter_id} {reporter_id}", cause)
            case messages.ProblemsChanged(problems):
                self._reported_problems = problems
            case messages.IsolationRequested(groups):
                self.suspect_groups += groups
                self.isolated_keys = self.isolated_keys.union(*(group.job_keys for group in groups))
            case messages.Retiring(reason):
                logger.info("Replacing worker %s: %s.", self.info.id, reason)
                self._mark_retired(REPLACEMENT_DELAY_SECONDS)
            case messages.Stopping():
                self._abort_at = min(self._abort_at, monotonic() + self._options.grace)
                self._mark_retired(REPLACEMENT_DELAY_SECONDS)
            case messages.Closing():
                self._handle_closing()
            case messages.KillRequested():
                self._kill_process()

    def _handle_closing(self) -> None:
        self._is_closing = True
        is_shutting_down = self._abort_at < inf or self._kill_at < inf
        if self._overdue_jobs.abandoned_keys and not is_shutting_down:
            # Only then does a child close while healthy jobs, whose histories get this cause, are still running.
            self._kill_cause = "a job that had timed out or was cancelled blocked the event loop"
        # If jobs are still running, the teardown may be waiting for them.
        timeout = STOP_TIMEOUT if self.slot_table.get_running_jobs() else TEARDOWN_TIMEOUT_SECONDS
        self._kill_at = monotonic() + timeout
        self._abort_at = inf

    def _mark_retired(self, replacement_delay: float) -> None:
        self.replace_at = min(self.replace_at, monotonic() + replacement_delay)

    def _kill_process(self) -> None:
        self._was_killed = True
        kill_process_tree(self.process)

    def _send_message(self, message: messages.SupervisorMessage) -> None:
        with suppress(OSError):
            self.pipe.send(message)
