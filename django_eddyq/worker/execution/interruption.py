"""Stops a task that ignores `should_stop`, by raising an exception in its thread. Other threads are not affected."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable
from time import monotonic, sleep
from types import FrameType
from typing import Any

from django_eddyq.compat.cpython_threads import is_acquiring_lock, set_async_exception
from django_eddyq.compat.driver_sessions import cancel_queries, roll_back_sessions

STOP_TIMEOUT = 1.5  # Seconds that a task has to end after a request to stop, and again after each interruption.
POLL_INTERVAL_SECONDS = 0.05

_interrupters_by_thread_id: dict[int, ThreadInterrupter] = {}


class TaskInterrupted(BaseException):
    """Raised in a task that kept running after its timeout or cancellation."""

    def __init__(self) -> None:
        super().__init__("The task did not stop when it was asked to, and was interrupted here.")
        # The interpreter instantiates the class in the target thread, at the moment of delivery.
        if interrupter := _interrupters_by_thread_id.get(threading.get_ident()):
            interrupter.was_delivered = True


def enable_system_call_interruption() -> None:
    """Let SIGURG make a blocked system call raise the pending exception (Python 3.15+). Call on the main thread."""
    if sys.version_info >= (3, 15) and sys.platform != "win32":
        signal.signal(signal.SIGURG, _ignore_signal)


def _ignore_signal(signal_number: int, frame: FrameType | None) -> None:
    """Unlike SIG_IGN, a handler interrupts system calls."""


class ThreadInterrupter(threading.Thread):
    """Cancels a thread's queries and raises TaskInterrupted in it, every STOP_TIMEOUT seconds until `stop` is called.

    After the first STOP_TIMEOUT it also rolls back the thread's transactions, which releases their locks.
    """

    def __init__(
        self,
        thread_id: int,
        is_in_task: Callable[[], bool],
        connections: Iterable[Any],
        on_blocked: Callable[[], None],
        blocked_timeout: float,
    ) -> None:
        """`is_in_task` returns whether the thread `thread_id` is executing the task's own code.

        `connections` are that thread's Django connections. `on_blocked` is called once if the thread stays in one C
        call, with the exception pending, for `blocked_timeout` seconds after its sessions were rolled back.
        """
        super().__init__(name="eddyq-interruption", daemon=True)
        self.was_delivered = False
        self._target_thread_id = thread_id
        self._is_in_task = is_in_task
        self._connections = connections
        self._on_blocked = on_blocked
        self._blocked_timeout = blocked_timeout
        self._is_interrupting = False  # True between the check of `is_in_task` and the setting of the exception.
        self._stop_event = threading.Event()

    def clear_pending_exception(self) -> None:
        """Call on the target thread once `is_in_task` is false. No exception is raised after this has returned."""
        # Not a lock: an exception that arrives just after the acquisition would leak it.
        while self._is_interrupting:
            sleep(0.001)
        set_async_exception(self._target_thread_id, None)

    def stop(self) -> None:
        self._stop_event.set()

    def run(self) -> None:
        _interrupters_by_thread_id[self._target_thread_id] = self
        try:
            self._interrupt_until_stopped()
        finally:
            if _interrupters_by_thread_id.get(self._target_thread_id) is self:
                _interrupters_by_thread_id.pop(self._target_thread_id, None)

    def _interrupt_until_stopped(self) -> None:
        roll_back_at = monotonic() + STOP_TIMEOUT
        report_blocked_at = roll_back_at + self._blocked_timeout + POLL_INTERVAL_SECONDS
        next_interruption_at = 0.0
        has_interrupted = has_reported_blocked = False
        while True:
            if monotonic() >= next_interruption_at and self._interrupt(roll_back=monotonic() >= roll_back_at):
                next_interruption_at = monotonic() + STOP_TIMEOUT
                has_interrupted = True
            if self._stop_event.wait(POLL_INTERVAL_SECONDS):
                return
            is_exception_pending = has_interrupted and not self.was_delivered
            if is_exception_pending and not has_reported_blocked and monotonic() >= report_blocked_at:
                has_reported_blocked = True
                self._on_blocked()

    def _interrupt(self, *, roll_back: bool) -> bool:
        """Set the exception and return True, or return False if that is unsafe now."""
        self._is_interrupting = True
        try:
            if not self._is_in_task():
                return False
            # Before the exception, which would make the thread close its connection and leave the query running.
            cancel_queries(list(self._connections))
            if roll_back:
                roll_back_sessions(list(self._connections))
            if is_acquiring_lock(self._target_thread_id) or not self._is_in_task():
                return False
            set_async_exception(self._target_thread_id, TaskInterrupted)
            if sys.platform != "win32" and signal.getsignal(signal.SIGURG) is _ignore_signal:
                signal.pthread_kill(self._target_thread_id, signal.SIGURG)
            return True
        finally:
            self._is_interrupting = False
