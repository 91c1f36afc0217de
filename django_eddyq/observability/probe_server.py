"""An HTTP server for /livez and /readyz, which responds from memory without Django or any store."""

import re
import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from django_eddyq.domain import values
from django_eddyq.probe import ProbeStatus

PROBE_NAMES_BY_PATH = {"/livez": "live", "/readyz": "ready"}

_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^\s:/]+)):)?(?P<port>[0-9]{1,5})")


def parse_address(value: object, label: str) -> tuple[str, int]:
    """Return the host and port in `value`. As for runserver, a port alone means 127.0.0.1."""
    match = _ADDRESS.fullmatch(str(value).strip())
    if not match or int(match["port"]) > 65535:
        raise ValueError(
            f"{label} must be a port, for 127.0.0.1, or an address such as 0.0.0.0:8081 or [::]:8081, "
            f"not {values.abbreviate_repr(value)}."
        )
    return match["ipv6"] or match["host"] or "127.0.0.1", int(match["port"])


class ProbeServer(ThreadingTCPServer):
    """Serves the result of `get_status` on a daemon thread, from construction until `close`."""

    allow_reuse_address = sys.platform != "win32"  # On Windows it would let two commands share the port.
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], get_status: Callable[[], ProbeStatus]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.get_status = get_status
        super().__init__(address, _ProbeRequestHandler)
        threading.Thread(target=self.serve_forever, name="eddyq-probe-server", daemon=True).start()

    @property
    def url(self) -> str:
        host, port = map(str, self.server_address[:2])
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # An OSError only means that the client has disconnected.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _ProbeRequestHandler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = 5  # Seconds.

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        if probe_name := PROBE_NAMES_BY_PATH.get(path):
            passed, text = self.server.get_status().evaluate_probe(probe_name)
            code = HTTPStatus.OK if passed else HTTPStatus.SERVICE_UNAVAILABLE
        else:
            code, text = HTTPStatus.NOT_FOUND, f"Ask for {' or '.join(PROBE_NAMES_BY_PATH)}."
        body = f"{text}\n".encode()
        self.send_response_only(code)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: probes arrive every few seconds, and would flood the log."""
