"""Reads and resets the undocumented state of Django's database connections.

Each `connection` is a DatabaseWrapper. Its "session" is the driver's connection, which it opens on demand.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any

# Values of psycopg.pq.TransactionStatus. psycopg is optional, so it is not imported.
POSTGRES_STATEMENT_RUNNING, _POSTGRES_IN_TRANSACTION, _POSTGRES_IN_FAILED_TRANSACTION = 1, 2, 3


def has_session(connection: Any) -> bool:
    return connection.connection is not None


def is_session_usable(connection: Any) -> bool:
    """Return whether the session answers a ping or a trivial query. It must exist."""
    return bool(connection.is_usable())


def is_session_dead(connection: Any) -> bool:
    """Return whether the idle `connection` has no session, or one that has ended. PostgreSQL needs no round trip."""
    session = connection.connection
    if session is None:
        return True
    if connection.vendor == "postgresql":
        # The socket of an idle session is readable only when the server has terminated it.
        return bool(session.closed or wait([session.fileno()], 0))
    return not connection.is_usable()


def has_open_transaction(connection: Any) -> bool:
    """Return whether a transaction is open, whether `atomic()`, `set_autocommit(False)` or raw SQL began it."""
    if connection.in_atomic_block:
        return True
    session = connection.connection
    if session is None:
        return False
    if connection.vendor == "postgresql":
        return session.info.transaction_status in (_POSTGRES_IN_TRANSACTION, _POSTGRES_IN_FAILED_TRANSACTION)
    # MySQL's drivers have no `in_transaction`.
    is_autocommit_disabled = not connection.autocommit and connection.settings_dict["AUTOCOMMIT"]
    return bool(getattr(session, "in_transaction", is_autocommit_disabled))


def is_in_autocommit_mode(connection: Any) -> bool:
    """Return whether `connection` has a session that commits each statement. It never connects."""
    return connection.connection is not None and connection.autocommit and not connection.in_atomic_block


def is_marked_for_rollback(connection: Any) -> bool:
    """Like `transaction.get_rollback`, but it does not raise outside an atomic block."""
    return bool(connection.needs_rollback)


def list_atomic_blocks(connection: Any) -> list[Any]:
    """Return the `atomic()` context managers that are open, outermost first."""
    return list(connection.atomic_blocks)


def is_unsafe_to_reuse(connection: Any) -> bool:
    """Return whether the session is missing, busy or in a transaction, has had an error, or has changed autocommit."""
    if connection.connection is None or has_open_transaction(connection):
        return True
    if (
        connection.vendor == "postgresql"
        and connection.connection.info.transaction_status == POSTGRES_STATEMENT_RUNNING
    ):
        return True  # A COPY or a streamed result is unfinished.
    return bool(
        connection.errors_occurred
        or connection.needs_rollback
        or connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
    )


def has_error_flag(connection: Any) -> bool:
    """Return whether a query has raised an error that may have made the session unusable."""
    return bool(connection.errors_occurred)


def clear_error_flag(connection: Any) -> None:
    connection.errors_occurred = False


def is_past_max_age(connection: Any) -> bool:
    """Return whether the session is older than CONN_MAX_AGE. Always False if that is 0 or None."""
    return bool(connection.settings_dict["CONN_MAX_AGE"]) and time.monotonic() >= connection.close_at


def reset_query_log(connection: Any) -> None:
    """Empty `connection.queries`, and stop recording queries unless DEBUG is on."""
    connection.queries_log.clear()
    connection.force_debug_cursor = False


def get_pool(connection: Any) -> Any:
    """Return the psycopg pool that `connection` takes its sessions from, or None."""
    return getattr(connection, "pool", None)


def disable_pool(connection: Any) -> None:
    """Make `connection` open its own sessions. The connections of other threads keep using the pool."""
    options = connection.settings_dict["OPTIONS"]
    if connection.vendor == "postgresql" and options.get("pool"):
        connection.close()
        options = {name: value for name, value in options.items() if name != "pool"}
        connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}


def is_shared_between_threads(connection: Any) -> bool:
    return bool(connection.allow_thread_sharing)


@contextmanager
def share_between_threads(connections: Iterable[Any]) -> Iterator[None]:
    """Let the calling thread use `connections`, which belong to another thread."""
    shared_connections = list(connections)
    for connection in shared_connections:
        connection.inc_thread_sharing()
    try:
        yield
    finally:
        for connection in shared_connections:
            connection.dec_thread_sharing()


def is_server_side_cursor(cursor: Any) -> bool:
    """Return whether Django's `cursor` wraps a named psycopg cursor, as that of `QuerySet.iterator()` does."""
    return bool(getattr(cursor.cursor, "name", None))


def is_setting_tenant_search_path(connection: Any) -> bool:
    """Return whether the current statement is the `SET search_path` of django-tenants."""
    return bool(getattr(connection, "_setting_search_path", False))
