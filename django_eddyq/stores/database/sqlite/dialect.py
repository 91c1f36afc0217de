"""SQLite's clock, and transactions that take its single write lock before they read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic
from typing import Any

from django.db import OperationalError, transaction

from django_eddyq.stores.database.dialect import Dialect

ACQUIRE_WRITE_LOCK = "UPDATE eddyq_leader SET holder = holder WHERE 0"
SHORT_BUSY_TIMEOUT_MS = 50


class SQLiteDialect(Dialect):
    sql_package = "django_eddyq.stores.database.sqlite"
    index_hint = "INDEXED BY {}"
    has_single_writer = True

    def get_time(self) -> int:
        return self._store.clock.get_time()

    def build_clock_sql(self, micros_ago: int = 0) -> str:
        return str(self.get_time() - micros_ago)

    @contextmanager
    def begin_write_transaction(self) -> Iterator[None]:
        with transaction.atomic(using=self.alias):
            self.prepare_write_transaction()
            yield

    def begin_task_transaction(self) -> AbstractContextManager[object]:
        return self.begin_write_transaction()

    def prepare_write_transaction(self) -> None:
        # A transaction that has read fails at once if another one is writing. A transaction that writes first waits.
        if not self.connection.in_atomic_block:
            return
        with self.connection.cursor() as cursor:
            if self.is_dedicated:  # A worker retries by itself, and should not take precedence over the project.
                cursor.execute(ACQUIRE_WRITE_LOCK)
            else:
                self._poll_for_write_lock(cursor)

    def _poll_for_write_lock(self, cursor: Any) -> None:
        """Acquire the write lock within the project's `busy_timeout`, in many short waits.

        In one long wait SQLite tries only every 100 ms, and may miss every gap between other writers.
        """
        session = self.connection.connection
        (timeout_ms,) = session.execute("PRAGMA busy_timeout").fetchone()
        deadline = monotonic() + timeout_ms / 1000
        session.execute(f"PRAGMA busy_timeout = {min(timeout_ms, SHORT_BUSY_TIMEOUT_MS)}").close()
        try:
            while True:
                started_at = monotonic()
                try:
                    cursor.execute(ACQUIRE_WRITE_LOCK)
                    return
                except OperationalError as error:
                    now = monotonic()
                    is_busy = getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_BUSY"
                    # If SQLite did not wait, this transaction has read, and the other writer may be waiting for it.
                    has_waited = now >= started_at + SHORT_BUSY_TIMEOUT_MS / 1000
                    if not (is_busy and has_waited and now < deadline):
                        raise
        finally:
            session.execute(f"PRAGMA busy_timeout = {timeout_ms}").close()
