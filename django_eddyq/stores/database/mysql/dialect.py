"""The clock, transactions, session settings and error codes of MySQL and MariaDB."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from math import inf
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError, DataError, Error, OperationalError
from django.db.models import Model

from django_eddyq.compat.django_backends import execute_unchecked
from django_eddyq.models.fields import KeyField
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.clock import build_clock_sql
from django_eddyq.stores.database.dialect import IDLE_TRANSACTION_TIMEOUT_SECONDS, LOCK_TIMEOUT_SECONDS, Dialect
from django_eddyq.stores.database.lock_errors import LockUnavailable
from django_eddyq.stores.database.statements import SELECT_NAME, ExpandedLists, render_sql
from django_eddyq.stores.interfaces import CALL_TIMEOUT, Store

LOCK_ERROR_CODES = (1205, 3572)  # A lock wait that timed out, and MySQL's NOWAIT.
# Errors about a value that the drivers may raise as OperationalError: collation mix (1267, 1270, 3988), incorrect
# string (1366), SIGNAL in a trigger (1644) and CHECK constraint (3819, 4025).
REJECTION_CODES = (1267, 1270, 1366, 1644, 3819, 3988, 4025)
ESCAPED_CHARACTERS = "\\\"'\n"
# Upper bounds on the size of the SQL around the values.
STATEMENT_OVERHEAD_BYTES = 1000
ROW_OVERHEAD_BYTES = 120
# UNIX_TIMESTAMP() converts through the session's time zone, which is ambiguous for an hour each autumn.
SERVER_TIME_SQL = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
SET_LOCK_WAIT_SQL = "SET innodb_lock_wait_timeout = %s"


def is_lock_error(error: OperationalError) -> bool:
    return error.args[0] in LOCK_ERROR_CODES


class MySQLDialect(Dialect):
    sql_package = "django_eddyq.stores.database.mysql"
    index_hint = "FORCE INDEX ({})"

    def __init__(self, store: Store, alias: str) -> None:
        super().__init__(store, alias)
        self._max_packet_size = inf  # Until a dedicated connection has read it.
        self._last_use_times: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    @property
    def is_mariadb(self) -> bool:
        return bool(self.connection.mysql_is_mariadb)

    def build_clock_sql(self, micros_ago: int = 0) -> str:
        return build_clock_sql(SERVER_TIME_SQL, self._store.clock.get_server_offset() - micros_ago)

    # Transactions and locks

    @contextmanager
    def begin_write_transaction(self) -> Iterator[None]:
        # Above READ COMMITTED the queue's own transactions would take gap locks, and deadlock with each other.
        if self.connection.get_autocommit() and self.uses_snapshot_reads():
            self.fetch_rows("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", ())
        with super().begin_write_transaction():
            yield

    def uses_snapshot_reads(self) -> bool:
        return bool(self.connection.isolation_level != "read committed")

    @contextmanager
    def fail_on_lock_wait(self) -> Iterator[None]:
        # An enqueue already tries its keys without waiting, but would retry after an OperationalError.
        with self.connection.execute_wrapper(_translate_lock_error):
            yield

    def limit_lock_wait(self, seconds: int) -> AbstractContextManager[None]:
        """Return a context in which the session waits at most `seconds` for a row lock."""
        ((previous_seconds,),) = self.fetch_rows("SELECT @@innodb_lock_wait_timeout", ())
        return self._change_session(SET_LOCK_WAIT_SQL, seconds, SET_LOCK_WAIT_SQL, previous_seconds)

    def try_named_lock(self, name: str, timeout_sql: str) -> AbstractContextManager[None]:
        """Return a context that holds the lock `name`, or is entered without it after `timeout_sql` seconds."""
        return self._change_session(f"SELECT GET_LOCK(%s, {timeout_sql})", name, "SELECT RELEASE_LOCK(%s)", name)

    @contextmanager
    def _change_session(self, sql: str, value: object, undo_sql: str, undo_value: object) -> Iterator[None]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, [value])
            try:
                yield
            except BaseException:
                with suppress(Error):  # The session may have ended, and the original error says why.
                    execute_unchecked(cursor, undo_sql, [undo_value])
                raise
            execute_unchecked(cursor, undo_sql, [undo_value])

    # Statements

    def build_name_row_sql(self) -> str:
        # MariaDB caches a subquery's result by this value, and in the session's collation "mail" equals "Mail".
        collation = KeyField().db_parameters(self.connection)["collation"]
        return f"SELECT CONVERT({{}} USING utf8mb4) COLLATE {collation} AS name"

    def delete_rows(self, model: type[Model], keys: Iterable[Any]) -> int:
        # For most rows of a small table the optimizer prefers a scan, which waits for every locked row that it reads.
        row_count = 0
        for part in split_into_batches(list(keys)):
            row_sql = self.build_name_row_sql() if isinstance(part[0], str) else SELECT_NAME
            lists = ExpandedLists({"given": part}, row_sql)
            sql = render_sql("delete_rows", self.sql_package, lists, table=model._meta.db_table)
            with self.connection.cursor() as cursor:
                cursor.execute(sql, lists.scalar_params)
                row_count += cursor.rowcount
        return row_count

    def check_packet_size(self, values: Sequence[str]) -> None:
        """Raise DataError if a statement with `values` is too large. The server would drop the connection instead."""
        size = STATEMENT_OVERHEAD_BYTES
        for value in values:
            size += ROW_OVERHEAD_BYTES + len(value.encode()) + sum(map(value.count, ESCAPED_CHARACTERS))
        if size > self._max_packet_size:
            raise DataError(f"A statement of about {size} bytes exceeds max_allowed_packet={self._max_packet_size}.")

    def is_rejection(self, error: Exception) -> bool:
        if isinstance(error, DatabaseError) and error.args and error.args[0] in REJECTION_CODES:
            return True
        return super().is_rejection(error)

    # Dedicated connections

    def _build_dedicated_options(self, options: dict[str, Any]) -> dict[str, Any]:
        timeouts = {"connect_timeout": 5, "read_timeout": int(CALL_TIMEOUT), "write_timeout": int(CALL_TIMEOUT)}
        # Gap locks would make claims wait for open transactions that have enqueued.
        return {**timeouts, **options, "isolation_level": "read committed"}

    def _configure_dedicated_session(self, connection: Any) -> None:
        # MySQL has no timeout for idle transactions only, so there it applies to idle sessions too.
        idle_setting = "idle_transaction_timeout" if connection.mysql_is_mariadb else "wait_timeout"
        with connection.cursor() as cursor:
            cursor.execute(
                f"SET {idle_setting} = %s, innodb_lock_wait_timeout = %s, lock_wait_timeout = %s",
                [IDLE_TRANSACTION_TIMEOUT_SECONDS, LOCK_TIMEOUT_SECONDS, LOCK_TIMEOUT_SECONDS],
            )
            cursor.execute("SELECT @@max_allowed_packet")
            (self._max_packet_size,) = cursor.fetchone()

    @contextmanager
    def _enforce_timeout(self, timeout: float) -> Iterator[None]:
        # The driver's `read_timeout` bounds each call. This only replaces a session that has been idle for too long.
        connection = self.connection
        idle_seconds = monotonic() - self._last_use_times.get(connection, inf)
        if idle_seconds > IDLE_TRANSACTION_TIMEOUT_SECONDS - LOCK_TIMEOUT_SECONDS and not self.is_mariadb:
            connection.close()  # The server has ended the session, or is about to.

        def record_use(execute: Callable[..., Any], *arguments: Any) -> Any:
            self._last_use_times[connection] = monotonic()
            return execute(*arguments)

        with connection.execute_wrapper(record_use):
            yield


def _translate_lock_error(execute: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return execute(*arguments)
    except OperationalError as error:
        if is_lock_error(error):
            raise LockUnavailable from error
        raise
