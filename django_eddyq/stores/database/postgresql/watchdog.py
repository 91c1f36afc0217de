"""Times out calls that block on a dead socket. The driver has no such timeout, and a proxy defeats TCP keepalive."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CHECK_INTERVAL_SECONDS = 0.5


class Watchdog:
    """A thread that shuts down the socket of each call that has passed its deadline, which makes that call fail."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[int, tuple[int, float]] = {}  # The file descriptor and the deadline, by thread id.
        self._thread: threading.Thread | None = None

    @contextmanager
    def enforce_timeout(self, descriptor: int, timeout: float) -> Iterator[None]:
        """Shut down the socket `descriptor` if this context lasts longer than `timeout` seconds."""
        thread_id = threading.get_ident()
        # The driver may close its own descriptor, whose number could then be reused for another socket.
        duplicate = socket.dup(descriptor)
        with self._lock:
            self._calls[thread_id] = duplicate, time.monotonic() + timeout
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._check_deadlines, name="eddyq-watchdog", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._calls[thread_id]
            socket.close(duplicate)

    def _check_deadlines(self) -> None:
        while True:
            sleep_started_at = time.monotonic()
            time.sleep(CHECK_INTERVAL_SECONDS)
            with self._lock:
                now = time.monotonic()
                # If this thread was delayed, for example by a task that held the GIL, so were the calls.
                stall_seconds = now - sleep_started_at - CHECK_INTERVAL_SECONDS
                for thread_id, (descriptor, deadline) in self._calls.items():
                    self._calls[thread_id] = descriptor, deadline + stall_seconds
                    if now > deadline + stall_seconds:
                        with suppress(OSError), socket.socket(fileno=socket.dup(descriptor)) as blocked_socket:
                            blocked_socket.shutdown(socket.SHUT_RDWR)


_watchdogs: dict[int, Watchdog] = {}


def get_watchdog() -> Watchdog:
    """Return this process's watchdog. One inherited through a fork would shut down the parent's sockets."""
    pid = os.getpid()
    return _watchdogs.get(pid) or _watchdogs.setdefault(pid, Watchdog())
