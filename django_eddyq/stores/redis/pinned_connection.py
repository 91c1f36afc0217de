"""Sends commands directly on a redis-py connection. Its client and pool take longer than a short Lua function does.

Through the client, the `enqueue` benchmark takes almost twice as long.
"""

import threading
from time import monotonic
from typing import Any

import redis
from hiredis import pack_command

# For this long after a reply, a command that may be resent skips the check for a closed socket. The server has rarely
# closed it so soon, and the check costs a system call.
SKIP_CHECK_SECONDS = 0.0005


class PinnedConnection:
    """Keeps one connection out of the pool between commands. A thread that finds it busy uses the pool instead."""

    def __init__(self, client: redis.Redis) -> None:
        self._client = client  # It closes its pool when it is garbage collected.
        self._pool: Any = client.connection_pool
        self._lock = threading.Lock()
        self._connection: Any = None
        self._skip_check_until = 0.0  # On the monotonic clock.

    def send_command(self, command: tuple[Any, ...], may_resend: bool) -> Any:
        """Return the reply to `command`. `may_resend` says that the caller repeats it after a connection error."""
        if self._lock.acquire(blocking=False):
            try:
                connection = self._connection if self._is_usable(may_resend) else self._replace_connection()
                reply = _execute_command(connection, command)
                self._skip_check_until = monotonic() + SKIP_CHECK_SECONDS
                return reply
            except redis.ConnectionError, redis.TimeoutError:
                # Otherwise the next command could connect twice: in _is_usable and in _replace_connection.
                self._release_connection()
                raise
            finally:
                self._lock.release()
        connection = self._pool.get_connection()
        try:
            return _execute_command(connection, command)
        finally:
            self._pool.release(connection)

    def _is_usable(self, may_resend: bool) -> bool:
        connection = self._connection
        # After a Sentinel failover, the pool no longer owns its connections to the previous primary.
        if not (connection and self._pool.owns_connection(connection)):
            return False
        if may_resend and monotonic() < self._skip_check_until:
            return True
        try:
            # An idle connection is readable only once the server has closed it.
            return not connection.can_read()
        except redis.RedisError, OSError:
            return False

    def _replace_connection(self) -> Any:
        self._release_connection()
        self._connection = self._pool.get_connection()
        return self._connection

    def _release_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.disconnect()
            self._pool.release(connection)


def _execute_command(connection: Any, command: tuple[Any, ...]) -> Any:
    try:
        connection.send_packed_command([pack_command(command)])
        return connection.read_response()
    except BaseException as error:
        # Otherwise the next command could read this one's reply, or go to a server that has become a replica.
        if isinstance(error, redis.ReadOnlyError) or not isinstance(error, redis.ResponseError):
            connection.disconnect()
        raise
