"""A synchronous call that a coroutine has sent to another thread, where cancelling the coroutine does not reach it."""

import threading
from collections.abc import Callable
from typing import Any

from django_eddyq.worker.execution.connections.connection_cleanup import ThreadConnections
from django_eddyq.worker.execution.interruption import STOP_TIMEOUT, ThreadInterrupter


class BlockingCall:
    """An interruptible call. Create it on the thread that runs it, with that thread's `connections`.

    `on_blocked` is called if the thread stays in a C call despite `interrupt`.
    """

    def __init__(self, connections: ThreadConnections, on_blocked: Callable[[], None]) -> None:
        self.connections = connections
        self._on_blocked = on_blocked
        self._thread_id = threading.get_ident()
        self._is_running = False
        self._interrupter: ThreadInterrupter | None = None

    def run(self, function: Callable[[], Any], running_calls: set[BlockingCall]) -> Any:
        """Return `function()`. This call is in `running_calls` meanwhile."""
        try:
            try:
                self._is_running = True
                running_calls.add(self)
                return function()
            finally:
                self._disable_interruption()
        finally:
            self._disable_interruption()  # Again, since TaskInterrupted may have been raised in the first call.
            running_calls.discard(self)
            if self._interrupter:
                self._interrupter.stop()
                # TaskInterrupted may have been raised at any point in Django or the driver.
                self.connections.discard_all_connections()

    def interrupt(self) -> None:
        """From another thread: cancel the call's query and raise TaskInterrupted in it, repeatedly until it ends."""
        if self._interrupter:
            return
        self._interrupter = ThreadInterrupter(
            self._thread_id,
            lambda: self._is_running,
            self.connections.open_connections,
            self._report_blocked,
            STOP_TIMEOUT,
        )
        # If the call has just ended, its thread may have missed the assignment and would never call `stop`.
        if self._is_running:
            self._interrupter.start()

    def _disable_interruption(self) -> None:
        self._is_running = False
        if self._interrupter:
            self._interrupter.clear_pending_exception()

    def _report_blocked(self) -> None:
        if self._is_running:
            self._on_blocked()
