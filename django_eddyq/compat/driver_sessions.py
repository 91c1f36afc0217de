"""Cancels queries and ends sessions through the database drivers, bypassing Django's DatabaseWrapper.

Each `connection` is a DatabaseWrapper. Its "session" is the driver's connection.
"""

import socket
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import Error

from django_eddyq.compat.django_connection_state import POSTGRES_STATEMENT_RUNNING

CANCEL_TIMEOUT_SECONDS = 5.0
CANCEL_BEFORE_CLOSE_TIMEOUT_SECONDS = 2.0


def cancel_queries(connections: Iterable[Any]) -> None:
    """Cancel the statement that each of `connections` is running, if any. They may belong to another thread."""
    for connection in connections:
        # The owning thread may close the session at any moment, which each driver reports in its own way.
        with suppress(Exception):
            session = connection.connection
            if connection.vendor == "postgresql":
                session.cancel_safe(timeout=CANCEL_TIMEOUT_SECONDS)
            elif connection.vendor == "mysql":
                _send_mysql_kill(connection, "QUERY")
            else:
                session.interrupt()


def roll_back_sessions(connections: Iterable[Any]) -> None:
    """Roll back the transactions of another thread's `connections`, to release their locks. Later statements fail."""
    for connection in connections:
        with suppress(Exception):
            session = connection.connection
            if connection.vendor == "postgresql":
                # Closing would free memory that the owning thread may be using.
                with socket.socket(fileno=socket.dup(session.fileno())) as duplicate:
                    duplicate.shutdown(socket.SHUT_RDWR)
            elif connection.vendor == "mysql":
                _send_mysql_kill(connection, "CONNECTION")
            elif session.in_transaction:
                # Set first, or the transaction's remaining statements would each commit.
                connection.needs_rollback = True
                session.rollback()


def close_session(connection: Any) -> None:
    """Close the session in any state, so that no pool reuses it. An in-memory SQLite session is only rolled back."""
    session = connection.connection
    if session is None:
        return
    # After an interruption a driver can raise anything.
    with suppress(Exception):
        if connection.vendor == "sqlite":
            session.rollback()
        elif connection.vendor == "postgresql" and session.info.transaction_status == POSTGRES_STATEMENT_RUNNING:
            session.cancel_safe(timeout=CANCEL_BEFORE_CLOSE_TIMEOUT_SECONDS)
    if connection.vendor == "sqlite" and connection.is_in_memory_db():
        # Closing could destroy the database.
        with suppress(Error, SynchronousOnlyOperation):
            connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
        return
    connection.connection = None
    with suppress(Exception):
        session.close()
        if pool := getattr(session, "_pool", None):
            pool.putconn(session)


def close_cursor(connection: Any, cursor: Any) -> None:
    """Close a `cursor` of `connection`, ignoring the driver's errors, which Django does not translate here."""
    with suppress(connection.Database.Error):
        cursor.close()


def _send_mysql_kill(connection: Any, target: str) -> None:
    """Send `KILL QUERY` or `KILL CONNECTION`, as `target` says, from a new session."""
    thread_id = int(connection.connection.thread_id())
    parameters = {**connection.get_connection_params(), "connect_timeout": int(CANCEL_TIMEOUT_SECONDS)}
    with closing(connection.Database.connect(**parameters)) as session:
        session.cursor().execute(f"KILL {target} {thread_id}")
