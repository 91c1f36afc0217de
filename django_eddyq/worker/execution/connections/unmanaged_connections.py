"""Database connections on threads that tasks start themselves, such as those of their own executors.

Such a thread may serve several jobs at once, so its session state is not reset while the thread is alive.
"""

import threading
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.signals import connection_created

from django_eddyq.compat import django_connection_state as connection_state
from django_eddyq.compat.django_connection_hooks import install_pre_use_hook, open_session
from django_eddyq.worker.execution.connections.connection_cleanup import end_session, get_thread_connections

# Each DatabaseWrapper with its thread. Strong references, since a collected wrapper never returns to Django's pool.
threads_by_connection: dict[Any, threading.Thread] = {}
_unchecked_connections: WeakSet[Any] = WeakSet()  # Those not checked since a job last ended.
_is_worker_process = False


def configure_worker_process(thread_count: int) -> None:
    """Declare that this process serves no requests, and runs up to `thread_count` `def` tasks at once."""
    global _is_worker_process
    _is_worker_process = True
    track_unmanaged_connections()
    for alias in connections:
        with suppress(ImproperlyConfigured):  # The task that uses a misconfigured alias will report it.
            if pool := connection_state.get_pool(connections[alias]):
                # Only threads that tasks start use it. Each job can use the configured size without starving another.
                pool.resize(pool.min_size, pool.max_size * thread_count)


def track_unmanaged_connections() -> None:
    """Record the connections that are opened from now on by threads other than the worker's own."""
    connection_created.connect(_track_connection)


def clean_unmanaged_connections() -> None:
    """Close the connections of threads that have ended, and have the others checked before their next use."""
    for connection, thread in threads_by_connection.copy().items():
        if not thread.is_alive():
            _close_orphaned_connection(connection)
        elif _is_worker_process:
            _unchecked_connections.add(connection)


def _track_connection(connection: Any, **kwargs: Any) -> None:
    thread = threading.current_thread()
    if get_thread_connections() or thread.name.startswith("eddyq-"):
        return
    if _is_worker_process and connection_state.get_pool(connection) and connection_state.is_session_dead(connection):
        # Django's pool can return a session that the server has ended. Reconnecting calls this receiver again.
        end_session(connection)
        open_session(connection)
        return
    for other_connection, other_thread in threads_by_connection.copy().items():
        if not other_thread.is_alive():
            _close_orphaned_connection(other_connection)
    if _is_worker_process and connection not in threads_by_connection:
        # CONN_HEALTH_CHECKS is not enough: Django skips that check on a pooled connection.
        install_pre_use_hook(connection, _end_session_if_unusable)
    threads_by_connection[connection] = thread


def _end_session_if_unusable(connection: Any) -> None:
    """Check the session if a job has ended or a query has failed since the last check, unless in a transaction."""
    needs_check = connection_state.has_error_flag(connection) or connection in _unchecked_connections
    if needs_check and connection_state.is_in_autocommit_mode(connection):
        _unchecked_connections.discard(connection)
        connection_state.clear_error_flag(connection)
        if not connection_state.is_session_usable(connection):
            end_session(connection)


def _close_orphaned_connection(connection: Any) -> None:
    # Of several threads that get here, only one removes the entry. A shared connection may still be in use.
    if threads_by_connection.pop(connection, None) and not connection_state.is_shared_between_threads(connection):
        end_session(connection)
