"""Undocumented parts of Django's database backends. `connection` is always a DatabaseWrapper.

The hot paths of the database store also use a few undocumented attributes directly, because a call for each would
cost time. tests/compat/test_django_backends.py lists and checks those.
"""

from collections.abc import Callable, Sequence
from typing import Any

from django.db.models import QuerySet


def compile_queryset(rows: QuerySet[Any]) -> tuple[str, Any]:
    """Return the SQL and the parameters of `rows`, for use as a subquery of a raw statement."""
    return rows.query.get_compiler(rows.db).as_sql()


def create_unlogged_connection(template: Any, settings: dict[str, Any]) -> Any:
    """Return a new connection with the class and alias of `template`, which DEBUG does not record the queries of."""
    connection = type(template)(settings, template.alias)
    connection.make_debug_cursor = connection.make_cursor
    return connection


def execute_unchecked(cursor: Any, sql: str, params: Sequence[object]) -> None:
    """Execute `sql` on the driver's cursor inside Django's `cursor`, which rejects it in a broken transaction."""
    with cursor.db.wrap_database_errors:
        cursor.cursor.execute(sql, params)


def is_in_nested_atomic_block(connection: Any) -> bool:
    """Return whether the current atomic block is inside another transaction."""
    return bool(connection.savepoint_ids)


def request_health_check(connection: Any) -> None:
    """Make Django test `connection` at the end of the request, and close it if it is unusable."""
    connection.errors_occurred = True


def reset_session_state(connection: Any) -> None:
    """Make `connection` forget the state of its session, without any use of that session."""
    connection.in_atomic_block = connection.needs_rollback = connection.closed_in_transaction = False
    connection.savepoint_ids, connection.atomic_blocks, connection.run_on_commit = [], [], []
    if hasattr(connection, "search_path_set_schemas"):  # django-tenants would not set it on the next session.
        connection.search_path_set_schemas = None


def get_connection_pools(connection: Any) -> dict[str, Any]:
    """Return the psycopg pools by alias, which all PostgreSQL connections share."""
    return connection._connection_pools  # type: ignore[no-any-return]


def replace_connection_pools[T: dict[str, Any]](create_mapping: Callable[[dict[str, Any]], T]) -> T:
    """Replace the mapping of psycopg pools with `create_mapping(pools)`, and return the new mapping."""
    from django.db.backends.postgresql.base import DatabaseWrapper

    pools = create_mapping(get_connection_pools(DatabaseWrapper))
    DatabaseWrapper._connection_pools = pools  # type: ignore[attr-defined]
    return pools


def connect_outside_pool(pool: Any, owner: Any) -> Any:
    """Open a session with the configuration of the psycopg `pool`. Django closes it by calling `owner.putconn`."""
    session = pool._connect()
    session._pool = owner
    return session
