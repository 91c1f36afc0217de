"""Lets a thread that runs jobs keep its database connections, and keeps one job's session state from the next.

A "connection" is Django's DatabaseWrapper, and its "session" is the driver's connection. An execute wrapper inspects
each statement. After a job, a session is reused only if no statement can have changed its state.
"""

import re
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation
from django.db import Error, connections, transaction
from django.db.backends.signals import connection_created

from django_eddyq.compat import django_connection_state as connection_state
from django_eddyq.compat.django_backends import reset_session_state
from django_eddyq.compat.django_connection_hooks import ExecuteWrapperBaselines, install_execute_wrapper
from django_eddyq.compat.driver_sessions import close_cursor, close_session

CONNECTION_IDLE_TIMEOUT = 1.0  # Seconds without a job after which a thread closes its connections.

# The statements that the ORM sends, after any comments. They change no session state, and any other statement might.
_STATELESS_STATEMENT = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+(?:SELECT|INSERT|UPDATE|DELETE|WITH|SAVEPOINT|RELEASE|ROLLBACK TO|SET LOCAL"
    r"|EXECUTE eddyq_\d+)\b",
    re.IGNORECASE | re.DOTALL,
)
# With one of these, even such a statement can set a variable, take a lock, create a table or run a second statement.
_STATEFUL_FRAGMENTS = ("set_config", "advisory_lock", "get_lock", "into temp", ";", ":=", "into @")
_SQLITE_BEGIN_STATEMENTS = ("BEGIN", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE", "BEGIN DEFERRED")

_thread_local = threading.local()


class TransactionLeftOpen(RuntimeError):
    def __init__(self) -> None:
        super().__init__("The task returned with a transaction still open, so its writes were rolled back.")


def roll_back_atomic_blocks(connection: Any, depth: int) -> bool:
    """Roll back and exit all but the outermost `depth` atomic blocks. Return whether there were any."""
    abandoned_blocks = connection_state.list_atomic_blocks(connection)[depth:]
    for block in reversed(abandoned_blocks):
        transaction.set_rollback(True, connection.alias)
        block.__exit__(None, None, None)
    return bool(abandoned_blocks)


class ThreadConnections:
    """Manages the database connections of the thread that creates it, which runs jobs. They bypass Django's pool."""

    def __init__(self) -> None:
        self.open_connections: list[Any] = []  # Always the same list object, so that callers can keep a reference.
        self._stateful_connections: set[Any] = set()  # Those whose session state the current job may have changed.
        # Each cursor that the job has used, with its connection.
        self._server_side_cursors: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._sqlite_cursors: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._execute_wrappers = ExecuteWrapperBaselines()
        for alias in connections:
            with suppress(ImproperlyConfigured):  # The task that uses a misconfigured alias will report it.
                self._register_connection(connections[alias])
        _thread_local.connections = self
        connection_created.connect(_handle_connection_created)

    def discard_dead_connections(self) -> None:
        """Call before a job, so that it reconnects if the server has ended an idle session."""
        for connection in self.open_connections.copy():
            if connection_state.is_session_dead(connection):
                self._discard_connection(connection)

    def has_open_transaction(self) -> bool:
        for connection in self.open_connections:  # noqa: SIM110 - runs for every job, nearly always on an empty list.
            if connection_state.has_open_transaction(connection):
                return True
        return False

    def has_session_state(self) -> bool:
        """Return whether a connection has state that the job's next statement may rely on."""
        return (
            bool(self._stateful_connections)
            or self.has_open_transaction()
            or any(not cursor.closed for cursor in self._server_side_cursors)
            or self._execute_wrappers.has_changes()
        )

    def reset_connections(self) -> None:
        """Call after a job. Remove its execute wrappers, and end the sessions that the next job must not reuse."""
        self._execute_wrappers.restore_baselines()
        if self.open_connections:
            self._reset_open_connections()

    def close(self) -> None:
        """Close all connections. They reconnect on their next use."""
        self.reset_connections()
        for connection in self.open_connections.copy():
            self._close_connection(connection)

    def discard_all_connections(self) -> None:
        """End every session and reset every connection, wherever an interruption has left their code."""
        self._server_side_cursors.clear()
        for connection in {*self.open_connections, *self._execute_wrappers.list_connections()}:
            self._discard_connection(connection)
        self.reset_connections()

    def track_open_connection(self, connection: Any) -> None:
        """Start inspecting the statements of `connection`, which has just opened a session."""
        # What earlier receivers of connection_created have set up is the session's normal state.
        self._stateful_connections.discard(connection)
        if connection not in self.open_connections:
            self.open_connections.append(connection)
        install_execute_wrapper(connection, self._inspect_statement)

    def _register_connection(self, connection: Any) -> None:
        # With a pool smaller than the worker's thread count, jobs would time out while waiting for a session.
        connection_state.disable_pool(connection)
        if connection_state.has_session(connection):
            self.track_open_connection(connection)
        self._execute_wrappers.record_baseline(connection)

    def _inspect_statement(self, execute: Any, sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        connection, cursor = context["connection"], context["cursor"]
        # The search path needs no reset: django-tenants sets it again whenever the connection's tenant differs.
        if not _is_stateless(sql) and not connection_state.is_setting_tenant_search_path(connection):
            self._stateful_connections.add(connection)
        if connection.vendor == "sqlite":
            self._sqlite_cursors[cursor] = connection
        elif connection_state.is_server_side_cursor(cursor):
            self._server_side_cursors[cursor] = connection
        return execute(sql, params, many, context)

    def _reset_open_connections(self) -> None:
        if self._server_side_cursors:
            for cursor, connection in self._server_side_cursors.items():
                if not cursor.closed:
                    self._stateful_connections.add(connection)
            self._server_side_cursors.clear()
        for connection in self.open_connections.copy():
            connection_state.reset_query_log(connection)
            if connection in self._stateful_connections or connection_state.is_unsafe_to_reuse(connection):
                self._discard_connection(connection)
            # CONN_MAX_AGE=0, the default, means one request. Here a request is a series of jobs with no idle period.
            elif connection_state.get_pool(connection) or connection_state.is_past_max_age(connection):
                self._close_connection(connection)

    def _discard_connection(self, connection: Any) -> None:
        # SQLite keeps a closed connection's lock for as long as one of its cursors has unread rows.
        for cursor, cursor_connection in list(self._sqlite_cursors.items()):
            if cursor_connection is connection:
                close_cursor(connection, cursor)
        end_session(connection)
        self._close_connection(connection)

    def _close_connection(self, connection: Any) -> None:
        with suppress(Error, SynchronousOnlyOperation):
            connection.close()
        if connection in self.open_connections:
            self.open_connections.remove(connection)
        self._stateful_connections.discard(connection)


def end_session(connection: Any) -> None:
    """Close the session of `connection` in any state, and reset `connection` so that its next use reconnects."""
    reset_session_state(connection)
    close_session(connection)


def get_thread_connections() -> ThreadConnections | None:
    """Return the calling thread's ThreadConnections, or None if the worker does not manage this thread."""
    return getattr(_thread_local, "connections", None)


def _handle_connection_created(connection: Any, **kwargs: Any) -> None:
    if thread_connections := get_thread_connections():
        thread_connections.track_open_connection(connection)


def _is_stateless(sql: Any) -> bool:
    """Return True if `sql` cannot change its session's state, other than by beginning a transaction."""
    if not isinstance(sql, str) or not _STATELESS_STATEMENT.match(sql):
        # atomic() sends these on SQLite. Open transactions are detected separately.
        return sql in _SQLITE_BEGIN_STATEMENTS
    normalized_sql = sql.lower().rstrip("; \n")
    return not any(fragment in normalized_sql for fragment in _STATEFUL_FRAGMENTS)
