"""The loop on the supervisor's main thread, which starts, monitors, replaces and stops the worker processes."""

import os
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from django_eddyq.stores.registry import list_shared_stores
from django_eddyq.stores.wakeup_socket import WakeupSocket
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.maintenance.coordinator import MaintenanceCoordinator
from django_eddyq.worker.maintenance.monitored_worker import WorkerExit
from django_eddyq.worker.runtime.stop_signals import handle_stop_signals
from django_eddyq.worker.supervision.burst_monitor import BurstMonitor
from django_eddyq.worker.supervision.child_process import ChildProcess
from django_eddyq.worker.supervision.health import SupervisorHealth
from django_eddyq.worker.supervision.isolated_process import IsolatedProcess, IsolationQueue
from django_eddyq.worker.supervision.os_processes import reap_zombies
from django_eddyq.worker.supervision.restart_backoff import RestartBackoff

POLL_INTERVAL_SECONDS = 0.2
MAX_FAILED_STARTS_PER_PROCESS = 3  # Applies only to --burst, which must terminate.


class WorkerStartupError(Exception):
    """The worker processes cannot start, and the supervisor does not retry."""


class Supervisor:
    def __init__(
        self, options: WorkerOptions, process_count: int, *, burst: bool, can_become_leader: bool, verbosity: int = 1
    ) -> None:
        """With a `process_count` of 0, as for `runscheduler`, it runs only the maintenance threads."""
        self._options = options
        self._process_count = process_count
        self._verbosity = verbosity
        self._children: list[ChildProcess] = []  # All spawned processes, including retired and isolated ones.
        self._isolation_queue = IsolationQueue(process_count)
        self._restart_backoff = RestartBackoff()
        self._has_started_worker = False
        self._stop_request_count = 0
        self._forwarded_stop_count = 0
        self._wakeup_socket = WakeupSocket()
        self._coordinator = MaintenanceCoordinator(
            list_shared_stores(), self._get_monitored_workers, can_become_leader=can_become_leader
        )
        self._burst_monitor = BurstMonitor(options.queues, self._get_monitored_workers, self.stop) if burst else None
        self.health = SupervisorHealth(self._coordinator, options.queues)
        self.has_received_signal = False

    def stop(self) -> None:
        """Stop the children within the grace period, which a second call ends. Safe in any thread or signal handler."""
        self._stop_request_count += 1
        self.health.is_draining = True
        self._wakeup_socket.notify()

    def run(self, on_ready: Callable[[], None]) -> None:
        """Block until `stop` has been called and all children have exited. Call `on_ready` once they have started."""
        with handle_stop_signals(self._handle_stop_signal):
            self._coordinator.start()
            try:
                while not self._is_finished():
                    self._run_iteration()
                    if not self.health.has_started and self._is_startup_complete():
                        self.health.has_started = True
                        on_ready()
                        if self._burst_monitor:
                            self._burst_monitor.start()
                    if not self._is_finished():
                        self._wait_for_event()
            finally:
                if self._burst_monitor:
                    self._burst_monitor.stop_event.set()
                for child in self._children:
                    child.process.kill()
                self._coordinator.close()
                self._wakeup_socket.close()

    def _run_iteration(self) -> None:
        self._forward_stop_requests()
        self._monitor_children()
        if os.getpid() == 1:
            # A container's init process inherits the orphaned subprocesses of the tasks.
            reap_zombies(excluded_pids={child.process.pid for child in self._children})
        self._start_missing_children()
        self._start_isolated_processes()
        self._prune_isolated_keys()
        self._update_permissions()
        self.health.record_iteration(has_active_worker=self._has_active_worker(), is_stalled=self._is_stalled())

    def _wait_for_event(self) -> None:
        """Block until a child exits or sends a message, `stop` is called, or POLL_INTERVAL_SECONDS have passed."""
        handles = [handle for child in self._children for handle in (child.process.sentinel, child.pipe)]
        self._wakeup_socket.wait(POLL_INTERVAL_SECONDS, *handles)

    def _handle_stop_signal(self) -> None:
        self.has_received_signal = True
        self.stop()

    def _get_monitored_workers(self) -> list[ChildProcess]:
        """Return the children and the pending isolated processes. Other threads call this."""
        # In this order, a process that moves from the queue to the children meanwhile is not missed.
        return list(dict.fromkeys([*self._isolation_queue.pending_processes, *self._children]))

    def _get_regular_children(self) -> list[ChildProcess]:
        return [child for child in self._children if not isinstance(child, IsolatedProcess)]

    def _is_finished(self) -> bool:
        return self._stop_request_count > 0 and not self._children

    def _is_startup_complete(self) -> bool:
        scheduler = self._coordinator.scheduler
        if scheduler and not scheduler.caught_up_event.is_set():
            return False
        ready_count = sum(child.is_ready for child in self._get_regular_children())
        # If jobs keep crashing their processes, all of those may never be ready at the same time.
        return ready_count >= self._process_count or self._restart_backoff.has_crashed_after_start

    def _has_active_worker(self) -> bool:
        if not self._process_count:
            return True
        now = monotonic()
        return any(child.is_ready and child.replace_at > now for child in self._get_regular_children())

    def _is_stalled(self) -> bool:
        claiming_children = [child for child in self._get_regular_children() if not child.is_retired]
        return bool(claiming_children) and all(child.is_stalled for child in claiming_children)

    def _forward_stop_requests(self) -> None:
        request_count = self._stop_request_count
        if request_count == self._forwarded_stop_count:
            return
        self._forwarded_stop_count = request_count
        if self._burst_monitor:
            self._burst_monitor.stop_event.set()
        grace = self._options.grace if request_count == 1 else 0
        if running_count := sum(len(child.slot_table.get_running_jobs()) for child in self._children):
            logger.info("Stopping. %d running job(s) have %g s to end, and are then requeued.", running_count, grace)
        for child in self._children:
            child.stop(grace)

    def _monitor_children(self) -> None:
        for child in self._children.copy():
            worker_exit = None
            if child.process.is_alive():
                child.monitor_process()
            else:
                worker_exit = child.collect_worker_exit()
            # Before the exit is handled, since these processes keep the child's lease from being deleted.
            self._queue_isolated_processes(child)
            self._has_started_worker |= child.has_started
            if worker_exit:
                self._children.remove(child)
                self._coordinator.outage_tracker.remove_reporters(child.reporter_id)
                self._request_job_recovery(worker_exit)
                if not isinstance(child, IsolatedProcess):
                    self._restart_backoff.record_exit(child)
                    self._raise_if_startup_failed(child)

    def _request_job_recovery(self, worker_exit: WorkerExit) -> None:
        """Have the maintenance threads requeue an exited process's jobs, and delete its lease unless it is shared."""
        is_lease_shared = any(worker.info.id == worker_exit.worker_id for worker in self._get_monitored_workers())
        self._coordinator.handle_worker_exit(replace(worker_exit, should_delete_lease=not is_lease_shared))

    def _raise_if_startup_failed(self, exited_child: ChildProcess) -> None:
        if exited_child.setup_error and not self._has_started_worker:
            raise WorkerStartupError(
                f"A worker process could not set up Django: {exited_child.setup_error.rstrip('.')}. Worker processes "
                'do not run the `if __name__ == "__main__"` block of manage.py. Move its set-up code to the top level '
                "of manage.py, or into the settings module."
            )
        failed_count = self._restart_backoff.failed_start_count
        if self._burst_monitor and failed_count >= MAX_FAILED_STARTS_PER_PROCESS * self._process_count:
            raise WorkerStartupError(
                f"The worker processes keep failing to start ({failed_count} times in a row). Their errors are above."
            )

    def _start_missing_children(self) -> None:
        now = monotonic()
        if self._stop_request_count or now < self._restart_backoff.next_start_at:
            return
        active_count = sum(child.replace_at > now for child in self._get_regular_children())
        for _ in range(self._process_count - active_count):
            child = ChildProcess(self._options, self._coordinator.outage_tracker, self._verbosity)
            child.start()
            self._children.append(child)

    def _queue_isolated_processes(self, child: ChildProcess) -> None:
        outage_tracker = self._coordinator.outage_tracker
        while child.suspect_groups:
            group = child.suspect_groups.pop(0)
            process = IsolatedProcess(self._options, outage_tracker, self._verbosity, child.info, group)
            self._isolation_queue.add(process)

    def _start_isolated_processes(self) -> None:
        """Start as many pending processes as may run. During a shutdown, release their jobs instead."""
        queue = self._isolation_queue
        while queue.pending_processes and self._stop_request_count:
            process = queue.pending_processes.pop(0)
            self._request_job_recovery(WorkerExit(process.info.id, owns_job=process.owns_job))
        while queue.can_start_next(running_count=len(self._children) - len(self._get_regular_children())):
            process = queue.pending_processes[0]
            process.start()
            self._children.append(process)
            queue.remove_first_process()

    def _prune_isolated_keys(self) -> None:
        """Remove the jobs of exited isolated processes from the `isolated_keys` of the children that claimed them."""
        # Until an exit is processed its jobs are still claimed, and would count as the claiming child's unstarted jobs.
        if self._coordinator.has_pending_exits:
            return
        processes = [worker for worker in self._get_monitored_workers() if isinstance(worker, IsolatedProcess)]
        active_keys = {key for process in processes for key in process.job_keys}
        for child in self._children:
            child.isolated_keys = child.isolated_keys & active_keys

    def _update_permissions(self) -> None:
        """Tell the children whether they may cause further processes to start, by retiring or by isolating jobs."""
        retired_count = sum(child.is_retired for child in self._get_regular_children())
        # Even if all the others then retire at once, there are at most three times `--processes`.
        can_retire = retired_count <= self._process_count
        for child in self._children:
            child.set_permissions(can_retire=can_retire, can_isolate=not self._isolation_queue.is_full)
