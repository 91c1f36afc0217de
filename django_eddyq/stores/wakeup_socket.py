"""WakeupSocket: the self-pipe trick, which wakes a thread that is waiting for sockets."""

import socket
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any


class WakeupSocket:
    """A non-blocking socket pair that is readable from `notify` until `clear` or `wait`."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def notify(self) -> None:
        """Wake the waiting thread. It is safe in a signal handler, and after `close`."""
        with suppress(OSError):
            self._writer.send(b".")

    def clear(self) -> None:
        """Consume pending notifications without blocking."""
        with suppress(BlockingIOError):
            self._reader.recv(4096)

    def wait(self, timeout: float | None, *other_readers: Any) -> None:
        """Block until `notify` is called, one of `other_readers` is readable, or `timeout` seconds have passed."""
        if self._reader in wait([self._reader, *other_readers], None if timeout is None else max(timeout, 0)):
            self._reader.recv(4096)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
