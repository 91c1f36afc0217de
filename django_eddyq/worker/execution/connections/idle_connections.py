"""Connection reuse on the threads of a ThreadPoolExecutor, which cannot close their connections while idle."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from django_eddyq.compat.django_connection_state import share_between_threads
from django_eddyq.worker.execution.connections.connection_cleanup import (
    CONNECTION_IDLE_TIMEOUT,
    ThreadConnections,
    get_thread_connections,
)


class IdleConnectionManager:
    """Keeps each thread's connections between calls. A background thread closes them after CONNECTION_IDLE_TIMEOUT."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[ThreadConnections, float] = {}  # The `monotonic()` time at which to close each.
        self._is_closer_running = False

    @contextmanager
    def check_out_connections(self) -> Iterator[ThreadConnections]:
        """Reserve the calling thread's connections for one call, and clean them up afterwards."""
        connections = get_thread_connections() or ThreadConnections()
        with self._lock:
            self._deadlines.pop(connections, None)
        connections.discard_dead_connections()
        try:
            yield connections
        finally:
            connections.reset_connections()
            if connections.open_connections:
                self._check_in_connections(connections)

    def _check_in_connections(self, connections: ThreadConnections) -> None:
        with self._lock:
            self._deadlines[connections] = monotonic() + CONNECTION_IDLE_TIMEOUT
            if not self._is_closer_running:
                closer = threading.Thread(
                    target=self._close_idle_connections, name="eddyq-idle-connections", daemon=True
                )
                closer.start()
                self._is_closer_running = True

    def _close_idle_connections(self) -> None:
        while True:
            sleep(CONNECTION_IDLE_TIMEOUT / 4)
            with self._lock:
                for connections, deadline in list(self._deadlines.items()):
                    if deadline > monotonic():
                        continue
                    del self._deadlines[connections]
                    with share_between_threads(connections.open_connections):
                        connections.close()
                if not self._deadlines:
                    self._is_closer_running = False
                    return
