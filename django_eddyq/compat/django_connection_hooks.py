"""Patches of a Django DatabaseWrapper's methods, and of its undocumented list of execute wrappers."""

from collections.abc import Callable
from functools import partial
from typing import Any


class ExecuteWrapperBaselines:
    """Records the execute wrappers that connections normally have, so that later additions can be removed.

    The wrappers that receivers of `connection_created` install are part of a connection's baseline.
    """

    def __init__(self) -> None:
        self._baselines: list[tuple[Any, list[Any]]] = []

    def record_baseline(self, connection: Any) -> None:
        baseline = connection.execute_wrappers.copy()
        self._baselines.append((connection, baseline))
        connection.connect = partial(_connect_and_extend_baseline, connection, baseline)

    def list_connections(self) -> list[Any]:
        return [connection for connection, _ in self._baselines]

    def has_changes(self) -> bool:
        return any(connection.execute_wrappers != baseline for connection, baseline in self._baselines)

    def restore_baselines(self) -> None:
        for connection, baseline in self._baselines:
            if connection.execute_wrappers != baseline:
                connection.execute_wrappers = baseline.copy()


def _connect_and_extend_baseline(connection: Any, baseline: list[Any]) -> None:
    temporary_wrappers = [wrapper for wrapper in connection.execute_wrappers if wrapper not in baseline]
    type(connection).connect(connection)
    baseline[:] = [wrapper for wrapper in connection.execute_wrappers if wrapper not in temporary_wrappers]


def install_execute_wrapper(connection: Any, wrapper: Callable[..., Any]) -> None:
    """Make `wrapper` the outermost execute wrapper of `connection`, unless it is installed already."""
    if wrapper not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, wrapper)


def install_pre_use_hook(connection: Any, hook: Callable[[Any], None]) -> None:
    """Call `hook(connection)` before each use of `connection`. Django reconnects if the hook ends the session."""
    ensure_connection = connection.ensure_connection

    def call_hook_and_ensure_connection() -> None:
        hook(connection)
        ensure_connection()

    connection.ensure_connection = call_hook_and_ensure_connection


def open_session(connection: Any) -> None:
    """Open a new session, and send `connection_created`."""
    connection.connect()
