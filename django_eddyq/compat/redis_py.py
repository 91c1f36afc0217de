"""Private attributes of redis-py. This module does not import it, since it is optional."""

import socket
from typing import Any


def get_socket(connection: Any) -> socket.socket | None:
    """Return the current socket of a redis-py `connection`, or None if it is disconnected."""
    return connection._sock
