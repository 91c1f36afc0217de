"""Keeps a forked process from using the database sessions and the connection pools of its parent.

A fork from C, as in uWSGI, runs no at-fork hook. So each connection compares the pid before it uses its session.
"""

import ctypes
import os
import threading
from functools import partial
from typing import Any
from weakref import WeakSet

from django.db import connections
from django.db.backends.signals import connection_created

from django_eddyq.compat.django_backends import (
    connect_outside_pool,
    get_connection_pools,
    replace_connection_pools,
    reset_session_state,
)

# Every use of a session through a DatabaseWrapper begins with one of these.
_GUARDED_METHODS = ("ensure_connection", "close_if_health_check_failed", "commit", "rollback", "close")

_owner_pid = os.getpid()
_guarded_connections: WeakSet[Any] = WeakSet()
_locks_by_pid: dict[int, threading.Lock] = {}  # An inherited lock may be held by a thread that no longer exists.


class _GuardedPools(dict[str, Any]):
    """Django's pools by alias. A thread that starts after the fork reaches them through an unguarded connection."""

    def __contains__(self, alias: object) -> bool:
        _detach_if_forked()
        return super().__contains__(alias)


class _DirectConnector:
    """Replaces an inherited `pool` after a fork without hooks, and opens a session for each request.

    A new pool would start threads. Python crashes on that when it still counts the old pool's threads as waiting.
    """

    def __init__(self, pool: Any) -> None:
        self._inherited_pool = pool

    def open(self) -> None:
        pass

    close = open

    def getconn(self) -> Any:
        return connect_outside_pool(self._inherited_pool, self)

    def putconn(self, session: Any) -> None:
        session.close()


_pools = _GuardedPools()


def install_fork_guards() -> None:
    """Guard the calling thread's open connections, and all that are opened from now on."""
    connection_created.connect(_guard_connection)
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None:
            _guard_connection(connection)


def _guard_connection(connection: Any, **kwargs: Any) -> None:
    global _pools
    # Any alias of the project, not only the store's. SQLite has no server session to protect.
    if connection.vendor not in ("postgresql", "mysql") or connection in _guarded_connections:
        return
    _detach_if_forked()
    _guarded_connections.add(connection)
    for name in _GUARDED_METHODS:
        setattr(connection, name, partial(_call_guarded, connection, name))
    if getattr(connection, "pool", None) and not isinstance(get_connection_pools(connection), _GuardedPools):
        _pools = replace_connection_pools(_GuardedPools)


def _call_guarded(connection: Any, name: str) -> Any:
    if os.getpid() != _owner_pid:
        _detach_if_forked()
    # Looked up on each call, because test runners patch these methods on the class.
    return getattr(type(connection), name)(connection)


def _detach_if_forked(*, ran_fork_hooks: bool = False) -> None:
    """In a forked process, make the guarded connections and pools drop the parent's sessions without closing them."""
    global _owner_pid
    if (pid := os.getpid()) == _owner_pid:
        return
    with _locks_by_pid.setdefault(pid, threading.Lock()):
        if pid == _owner_pid:
            return
        inherited = list(_pools.values())
        if ran_fork_hooks:
            _pools.clear()
        else:
            for alias, pool in _pools.items():
                _pools[alias] = pool if isinstance(pool, _DirectConnector) else _DirectConnector(pool)
        for connection in list(_guarded_connections):
            inherited.append(connection.connection)
            connection.connection = None
            reset_session_state(connection)
        # Never finalized, not even at exit: mysqlclient would end the parent's session.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
        _owner_pid = pid


if hasattr(os, "register_at_fork"):
    # At once, before the garbage collector finds the connections of the threads that the child does not have.
    os.register_at_fork(after_in_child=partial(_detach_if_forked, ran_fork_hooks=True))
