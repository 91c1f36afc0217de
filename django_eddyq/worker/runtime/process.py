"""The control loop of a child process. It drives the Worker, and exchanges messages with the supervisor.

It runs on the main thread. With `--threads 1` the tasks run there instead, and it runs on the thread "eddyq-control".
"""

import os
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
from django.db import connections

from django_eddyq.domain.workers import WorkerProblem
from django_eddyq.tasks import registry
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.slot_table import CAN_ISOLATE_INDEX, CAN_RETIRE_INDEX, JobKey, SlotTable
from django_eddyq.worker.execution.attempt import Attempt
from django_eddyq.worker.execution.connections.unmanaged_connections import configure_worker_process
from django_eddyq.worker.execution.interruption import enable_system_call_interruption
from django_eddyq.worker.fetching.crash_isolation import split_suspects
from django_eddyq.worker.reporting.job_logging import configure_stderr_logging
from django_eddyq.worker.runtime import messages
from django_eddyq.worker.runtime.gc_tuner import GcTuner
from django_eddyq.worker.runtime.worker import TICK_INTERVAL_SECONDS, Worker

SHORT_TICK_INTERVAL_SECONDS = 0.01  # Replaces TICK_INTERVAL_SECONDS while the worker is starting or draining.
KILL_TIMEOUT_SECONDS = 60  # How long the process waits to be killed before it exits by itself.


class WorkerProcess:
    def __init__(self, pipe: Connection, shared_memory: Any, received_signals: list[int], verbosity: int) -> None:
        """`received_signals` is the list to which the handlers of the stop signals append."""
        configure_stderr_logging(verbosity)
        registry.discover_tasks()
        connections.close_all()
        self._pipe = pipe
        self._send_lock = threading.Lock()
        self._received_signals = received_signals
        start: messages.Start = pipe.recv()
        self._options = start.options
        # Some code, such as `signal.signal`, works only on the main thread, so a single task thread is that one.
        self._runs_tasks_on_main_thread = self._options.threads == 1
        configure_worker_process(self._options.threads)
        enable_system_call_interruption()
        self._worker = Worker(
            self._options,
            start.info,
            SlotTable(self._options.slot_count, shared_memory),
            self._report_outage,
            use_main_thread=self._runs_tasks_on_main_thread,
            isolate_suspects=None if start.suspect_group else self._request_isolation,
            suspect_group=start.suspect_group,
        )
        self._reported_problems: list[WorkerProblem] = []
        self._retirement_reason: str | None = None
        self._abandoned_keys: set[JobKey] = set()
        self._is_aborted = False
        self._finished_count_at_memory_check = 0
        self._gc_tuner = GcTuner()

    def run(self) -> None:
        if not self._runs_tasks_on_main_thread:
            self._run_worker()
            return
        control_thread = threading.Thread(target=self._run_worker_or_exit, name="eddyq-control", daemon=True)
        control_thread.start()
        self._worker.thread_runner.run_on_main_thread()
        control_thread.join()

    def _run_worker_or_exit(self) -> None:
        try:
            self._run_worker()
        except BaseException:
            logger.exception("Internal error in the control thread of worker %s.", self._worker.info.id)
            os._exit(1)

    def _run_worker(self) -> None:
        """Start the worker, run the control loop until it has retired and drained, and close it."""
        worker = self._worker
        self._process_messages(timeout=0)
        worker.start()
        self._send_message(messages.Started())
        is_ready = False
        while not worker.has_drained(self._get_ignored_keys()):
            is_claiming = is_ready and not worker.dispatcher.is_closed
            self._process_messages(timeout=TICK_INTERVAL_SECONDS if is_claiming else SHORT_TICK_INTERVAL_SECONDS)
            worker.run_periodic_tasks()
            self._gc_tuner.adjust_threshold(worker.dispatcher.finished_count)
            if not is_ready and worker.is_ready:
                is_ready = True
                self._send_message(messages.Ready())
            self._retire_if_needed()
            self._report_problems()
        self._close_worker()

    def _close_worker(self) -> None:
        worker = self._worker
        has_running_tasks = worker.dispatcher.claimed_count or worker.thread_runner.has_detached_threads
        self._send_message(messages.Closing())
        worker.close()
        if has_running_tasks:
            self._send_message(messages.KillRequested())
            self._process_messages(timeout=KILL_TIMEOUT_SECONDS)
            os._exit(0)

    def _get_ignored_keys(self) -> set[JobKey]:
        """Return the running jobs that the process does not wait for. The supervisor stores their outcomes."""
        keys = set(self._abandoned_keys)
        if self._is_aborted:
            # The async jobs have been cancelled, and can clean up until the supervisor kills the process.
            keys |= self._worker.get_running_keys(is_async=False)
        if self._worker.async_runner.is_blocked_by_overdue_job:
            keys |= self._worker.get_running_keys(is_async=True)
        return keys

    def _process_messages(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a message, and then handle all messages and stop signals that arrived."""
        try:
            while self._pipe.poll(timeout):
                timeout = 0
                self._handle_message(self._pipe.recv())
        except EOFError, OSError:
            # The supervisor has died, so the lease will expire and other workers will run these jobs.
            os._exit(1)
        if self._received_signals and not self._worker.worker_context.is_stopping:
            self._worker.stop()
            self._send_message(messages.Stopping())

    def _handle_message(self, message: messages.SupervisorMessage) -> None:
        match message:
            case messages.Retire():
                self._worker.retire()
            case messages.Stop():
                self._worker.stop()
            case messages.Abort():
                self._is_aborted = True
                self._worker.abort()
            case messages.CancelJob(key):
                self._worker.cancel_job(key)
            case messages.AbandonJob(key):
                self._abandoned_keys.add(key)

    def _retire_if_needed(self) -> None:
        worker = self._worker
        if worker.dispatcher.is_closed:
            return
        self._retirement_reason = self._retirement_reason or self._find_retirement_reason()
        if not self._retirement_reason:
            return
        if worker.slot_table.words[CAN_RETIRE_INDEX] or not worker.dispatcher.claimed_count:
            worker.retire()
            self._send_message(messages.Retiring(self._retirement_reason))
        else:
            # Too many retired processes are still running jobs. This one keeps claiming until one of them exits.
            worker.remove_job_limit()

    def _find_retirement_reason(self) -> str | None:
        dispatcher, options = self._worker.dispatcher, self._options
        if self._worker.thread_runner.has_detached_threads:
            return "a thread is still blocked in a job that was stopped"
        if not (options.max_jobs or options.max_memory):
            return None
        finished_count = dispatcher.finished_count
        if options.max_jobs and finished_count + len(dispatcher.get_running_attempts()) >= options.max_jobs:
            return f"it has reached --max-jobs {options.max_jobs}"
        # Check only after a job has finished: a limit below the size of a new process must not stop all work.
        if options.max_memory and finished_count > self._finished_count_at_memory_check:
            self._finished_count_at_memory_check = finished_count
            megabytes = psutil.Process().memory_info().rss / 2**20
            if megabytes > options.max_memory:
                return f"it uses {megabytes:.0f} MB, over --max-memory {options.max_memory}"
        return None

    def _report_problems(self) -> None:
        problems = self._worker.get_problems()
        if problems != self._reported_problems:
            self._reported_problems = problems
            self._send_message(messages.ProblemsChanged(problems))

    def _request_isolation(self, suspects: list[Attempt]) -> bool:
        """The worker's IsolationCallback. It runs on a fetcher thread."""
        if not self._worker.slot_table.words[CAN_ISOLATE_INDEX]:
            return False
        groups = split_suspects(suspects, self._options.threads, self._options.async_slots)
        self._send_message(messages.IsolationRequested(groups))
        return True

    def _report_outage(self, store_name: str, reporter_id: str, cause: str | None) -> None:
        """The worker's OutageCallback. It runs on any StoreLoop thread."""
        self._send_message(messages.StoreStatusChanged(store_name, reporter_id, cause))

    def _send_message(self, message: messages.ChildMessage) -> None:
        with self._send_lock, suppress(OSError):
            self._pipe.send(message)
