"""Publishes a command's liveness and readiness to its process manager: over HTTP, in a file, or through sd_notify."""

import logging
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from django_eddyq import probe
from django_eddyq.observability.probe_server import ProbeServer
from django_eddyq.probe import STARTING_STATUS, ProbeStatus

logger = logging.getLogger("django_eddyq")

PUBLISH_INTERVAL_SECONDS = 0.5


class ProbePublisher(ExitStack):
    """Publishes the result of `status_provider` until it is closed.

    Each `start_` method adds a destination, or raises ValueError if that cannot be used.
    """

    def __init__(self) -> None:
        super().__init__()
        # A starting command is live: it may wait indefinitely for the database, and a restart would not help.
        self.status_provider: Callable[[], ProbeStatus] = lambda: STARTING_STATUS

    def start_server(self, address: tuple[str, int]) -> str:
        """Serve /livez and /readyz on `address`, and return the server's URL."""
        try:
            server = ProbeServer(address, lambda: self.status_provider())
        except (OSError, TypeError) as error:  # TypeError is for a host name that cannot be encoded.
            raise ValueError(f"Cannot listen for probes on {address[0]}, port {address[1]}: {error}.") from None
        self.callback(server.close)
        return server.url

    def start_file_writer(self, path: Path, ttl: float) -> None:
        """Rewrite the probe file `path` periodically. Each write is valid for `ttl` seconds."""
        try:
            if path.exists() and not (path.is_file() and path.stat().st_size == 0):
                probe.read_status(path)  # Raises ValueError if it is another kind of file.
            _write_atomically(path, probe.serialize_status(self.status_provider(), ttl))
        except ValueError as error:
            raise ValueError(f"{error} It would be overwritten, so choose another --probe-file.") from None
        except OSError as error:
            raise ValueError(f"Cannot write the probe file {path}: {error.strerror}.") from None
        self.callback(_remove_file, path)
        self._start_publishing(
            f"the probe file {path}", lambda status: _write_atomically(path, probe.serialize_status(status, ttl))
        )

    def start_systemd_notifier(self, address: str) -> None:
        """Send the status to the Unix socket `address`, by the protocol of sd_notify(3)."""
        sender = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        sender.settimeout(PUBLISH_INTERVAL_SECONDS)
        target = f"\0{address[1:]}" if address.startswith("@") else address  # "@" marks an abstract socket.
        last_sent_status = None

        def send(status: ProbeStatus) -> None:
            nonlocal last_sent_status
            lines = []
            if status.live and os.environ.get("WATCHDOG_USEC"):
                lines.append("WATCHDOG=1")
            if status != last_sent_status:
                lines.append(f"STATUS={status.reason}")
                if status.ready:
                    lines.append("READY=1")
            if lines:
                sender.sendto("\n".join(lines).encode(), target)
            last_sent_status = status

        self._start_publishing("systemd's NOTIFY_SOCKET", send)

    def _start_publishing(self, destination: str, send: Callable[[ProbeStatus], None]) -> None:
        """Call `send` periodically on a thread. Log only the first of consecutive errors."""
        stop_event = threading.Event()

        def publish_until_stopped() -> None:
            is_failing = False
            while not stop_event.wait(PUBLISH_INTERVAL_SECONDS):
                try:
                    send(self.status_provider())
                    is_failing = False
                except OSError as error:
                    if not is_failing:
                        logger.error("Cannot write to %s: %s", destination, error)
                    is_failing = True

        thread = threading.Thread(target=publish_until_stopped, name="eddyq-probe", daemon=True)
        thread.start()
        self.callback(thread.join, 2 * PUBLISH_INTERVAL_SECONDS)
        self.callback(stop_event.set)


def _write_atomically(path: Path, text: str) -> None:
    """Replace the file's content by renaming a temporary file, so that a reader never sees a partial write."""
    descriptor, temporary_path = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.chmod(temporary_path, 0o644)  # The probe may run as another user.
        os.replace(temporary_path, path)
    except OSError:
        _remove_file(Path(temporary_path))
        raise


def _remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
