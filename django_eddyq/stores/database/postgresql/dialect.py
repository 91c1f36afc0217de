"""PostgreSQL's clock, transactions and error codes, and the execution of statements in one round trip."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

from django.db import OperationalError, connections, transaction
from psycopg import ClientCursor, IsolationLevel
from psycopg.errors import LockNotAvailable

from django_eddyq.domain.claims import CLAIMED_FIELDS
from django_eddyq.domain.jobs import JobRecord
from django_eddyq.models import Job
from django_eddyq.stores.clock import build_clock_sql
from django_eddyq.stores.database.dialect import IDLE_TRANSACTION_TIMEOUT_SECONDS, Dialect
from django_eddyq.stores.database.lock_errors import LockUnavailable
from django_eddyq.stores.database.postgresql.claim_position import ClaimPosition
from django_eddyq.stores.database.postgresql.cursor import SET_READ_COMMITTED, QueueCursor, configure_session
from django_eddyq.stores.database.postgresql.notifications import PostgreSQLNotifier
from django_eddyq.stores.database.postgresql.prepared_statements import get_prepared_statements
from django_eddyq.stores.database.postgresql.watchdog import get_watchdog
from django_eddyq.stores.database.statements import load_sql, render_sql
from django_eddyq.stores.interfaces import Store

SQL_PACKAGE = "django_eddyq.stores.database.postgresql"
# now() would be the start of the caller's transaction.
SERVER_TIME_SQL = "(date_part('epoch', statement_timestamp()) * 1e6)::bigint"
PLANNER_SETTINGS = load_sql("planner_settings", SQL_PACKAGE)
# A process that freezes before it commits must not keep its locks on jobs.
SET_IDLE_TIMEOUT = f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_TIMEOUT_SECONDS}s'"
TEXT_SEPARATOR = "\x1f"  # chr(31) in the SQL files. Neither JSON nor a name can contain it.
ENQUEUE_LOCK_TIMEOUT_MS = 50
REPLAN_THRESHOLD_SECONDS = 0.02
# SQLSTATE classes about a value, besides those of DataError and IntegrityError: unsupported conversion, program limit
# exceeded, and an exception in a trigger.
REJECTION_CLASSES = ("0A", "54", "P0")
SNAPSHOT_ISOLATION_LEVELS = ("repeatable read", "serializable")


def format_array(values: Iterable[object]) -> str:
    """Return an array literal of numbers, booleans or None. It is several times faster than the driver's adapter."""
    return "{" + ",".join(map(str, values)).replace("None", "NULL") + "}"


class _ArrayLists:
    """The ListSyntax that passes each list as one array, so that a statement's text does not depend on its values."""

    def build_membership_test(self, name: str) -> str:
        return f"= ANY (%({name})s::text[])"

    def build_table(self, name: str) -> str:
        return f"unnest(%({name})s::text[]) AS {name}(name)"


@lru_cache(maxsize=512)
def _render_statement(name: str, clock_offset: int, **fragments: str) -> str:
    columns = [str(Job._meta.get_field(field).column) for field in JobRecord._fields]  # type: ignore[union-attr]
    claimed_columns = columns[: len(CLAIMED_FIELDS)]
    return render_sql(
        name,
        SQL_PACKAGE,
        _ArrayLists(),
        now=build_clock_sql(SERVER_TIME_SQL, clock_offset),
        record_columns=", ".join(["id::text", *columns[1:]]),
        claimed_columns=", ".join(claimed_columns),
        result_columns=", ".join(["id::text AS job_id", *claimed_columns[1:]]),
        **fragments,
    )


class PostgreSQLDialect(Dialect):
    sql_package = SQL_PACKAGE

    def __init__(self, store: Store, alias: str) -> None:
        super().__init__(store, alias)
        self.claim_positions: dict[
            str, ClaimPosition
        ] = {}  # By queue. The claimer sets them, the notifier clears them.

    def create_notifier(self) -> PostgreSQLNotifier:
        return PostgreSQLNotifier(self.alias, self.claim_positions)

    def build_clock_sql(self, micros_ago: int = 0) -> str:
        return build_clock_sql(SERVER_TIME_SQL, self._store.clock.get_server_offset() - micros_ago)

    # Transactions

    def begin_write_transaction(self) -> AbstractContextManager[object]:
        return self._begin_transaction("")

    def begin_indexed_transaction(self) -> AbstractContextManager[object]:
        return self._begin_transaction(PLANNER_SETTINGS)

    @contextmanager
    def _begin_transaction(self, planner_settings: str) -> Iterator[None]:
        # A transaction that the caller has begun keeps its own settings.
        is_outermost = self.connection.get_autocommit()
        with transaction.atomic(using=self.alias):
            if is_outermost:
                self.execute(f"{SET_READ_COMMITTED}; {SET_IDLE_TIMEOUT}; {planner_settings}", {})
            yield

    def tasks_use_snapshots(self) -> bool:
        # From the project's settings: a dedicated connection has overridden both the option and the default.
        if level := connections.settings[self.alias]["OPTIONS"].get("isolation_level"):
            return bool(level > IsolationLevel.READ_COMMITTED)
        sql = "SELECT reset_val FROM pg_settings WHERE name = 'default_transaction_isolation'"
        ((default_level,),) = self.fetch_rows(sql, {})
        return default_level in SNAPSHOT_ISOLATION_LEVELS

    @contextmanager
    def fail_on_lock_wait(self) -> Iterator[None]:
        with self.connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL lock_timeout = {ENQUEUE_LOCK_TIMEOUT_MS}")
        try:
            yield
        except OperationalError as error:
            if isinstance(error.__cause__, LockNotAvailable):
                raise LockUnavailable from error
            raise

    def is_rejection(self, error: Exception) -> bool:
        sqlstate = getattr(error.__cause__, "sqlstate", None) or ""
        return sqlstate.startswith(REJECTION_CLASSES) or super().is_rejection(error)

    # Statements

    def render_statement(self, name: str, **fragments: str) -> str:
        """Return the SQL file `name`, rendered with `fragments`, the clock and the job columns. It is cached."""
        return _render_statement(name, self._store.clock.get_server_offset(), **fragments)

    def fetch_rows(self, sql: str, params: Any) -> list[Any]:
        return list(self.execute(sql, params))

    def run_query(
        self, name: str, params: dict[str, Any], *, force_indexes: bool = True, **fragments: str
    ) -> list[Any]:
        # The driver adapts only lists to arrays.
        lists = {key: list(value) for key, value in params.items() if isinstance(value, tuple)}
        settings = PLANNER_SETTINGS if force_indexes else ""
        return list(self.execute(self.render_statement(name, **fragments), params | lists, settings=settings))

    def execute(
        self, sql: str, params: dict[str, Any], *, settings: str = PLANNER_SETTINGS, prepare: bool = False
    ) -> Any:
        """Run `sql` in one round trip, bypassing Django's cursor, and return a driver cursor at its first result.

        In autocommit the statement `settings` precedes it. In a transaction that is omitted, since its effect would
        outlast `sql`. `prepare` allows a dedicated connection to use a prepared statement.
        """
        connection = self.connection
        connection.validate_no_broken_transaction()
        connection.ensure_connection()
        session = connection.connection
        has_settings = settings and connection.autocommit
        if has_settings:
            sql = settings + sql
        with connection.wrap_database_errors:
            sent_sql = sql
            if prepare and has_settings and self.is_dedicated:
                sent_sql = get_prepared_statements(session).get_sql(session, sql, params)
            started_at = time.monotonic()
            cursor = QueueCursor(session) if connection.autocommit or self.is_dedicated else ClientCursor(session)
            cursor.execute(sent_sql, params)
            # A slow prepared statement may have been planned when the table was empty.
            if sent_sql != sql and time.monotonic() > started_at + REPLAN_THRESHOLD_SECONDS:
                session.execute("DISCARD PLANS")
        if has_settings:
            cursor.nextset()
        return cursor

    # Dedicated connections

    def _build_dedicated_options(self, options: dict[str, Any]) -> dict[str, Any]:
        for name in ("pool", "server_side_binding", "prepare_threshold"):
            options.pop(name, None)
        defaults = {"connect_timeout": 5, "fallback_application_name": "eddyq"}
        return {**defaults, **options, "isolation_level": IsolationLevel.READ_COMMITTED, "cursor_factory": QueueCursor}

    @contextmanager
    def _enforce_timeout(self, timeout: float) -> Iterator[None]:
        connection = self.connection
        connection.ensure_connection()
        with get_watchdog().enforce_timeout(connection.connection.fileno(), timeout):
            if self.is_dedicated and connection.autocommit:
                configure_session(connection.connection)
            yield
