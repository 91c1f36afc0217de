"""Undocumented parts of Django that the management commands use."""

from typing import Any

from django.core.management.base import OutputWrapper
from django.db.migrations.executor import MigrationExecutor

type CommandStream = OutputWrapper  # The type of a command's `stdout` and `stderr`.


def write_unstyled(stream: CommandStream, text: str, ending: str = "") -> None:
    """Write `text` and `ending` to `stream`, without the error colour that Django applies to `stderr`."""
    stream.write(text, style_func=str, ending=ending)


def has_unapplied_migrations(connection: Any, app_label: str) -> bool:
    """Return whether `migrate app_label` would apply anything on `connection`. It creates no table."""
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes(app_label)))


def close_connection_and_pool(connection: Any) -> None:
    """Close `connection`, and its connection pool if its backend supports pools."""
    connection.close()
    if hasattr(connection, "close_pool"):
        connection.close_pool()
