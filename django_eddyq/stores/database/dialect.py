"""The access to one database, through which every component runs its queries. Each database subclasses it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar
from weakref import WeakSet

from django.db import DatabaseError, DataError, IntegrityError, InterfaceError, connections, transaction
from django.db.backends.signals import connection_created
from django.db.models import BigIntegerField, Expression, Model, QuerySet
from django.db.models.expressions import RawSQL

from django_eddyq.compat.django_backends import create_unlogged_connection
from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.models import Job
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.statements import SELECT_NAME, ExpandedLists, render_sql
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.notifications import Notifier

# The maximum wait for a lock on a dedicated connection. It is shorter than CALL_TIMEOUT, so that the server ends the
# wait before the client abandons the session.
LOCK_TIMEOUT_SECONDS = 5
# After this time the server ends a queue transaction whose process has frozen, which releases its locks.
IDLE_TRANSACTION_TIMEOUT_SECONDS = 30


class Dialect(ABC):
    """Runs SQL on the calling thread's connection to `alias`. The defaults use only portable SQL."""

    sql_package: ClassVar[str]  # Its `sql/` directory is searched before the shared one.
    index_hint: ClassVar[str] = ""  # A template that makes a table reference use the index `{}`.
    has_single_writer: ClassVar[bool] = False

    def __init__(self, store: Store, alias: str) -> None:
        self.alias = alias
        self._store = store  # For `store.clock`, which can be replaced at any time.
        self._dedicated_connections: WeakSet[Any] = WeakSet()
        connection_created.connect(self._handle_connection_created)

    @property
    def connection(self) -> Any:
        return connections[self.alias]

    def create_notifier(self) -> Notifier:
        """Return the store's notifier. The default discards notifications, so workers poll."""
        return Notifier()

    # Time, in microseconds since 1970

    @abstractmethod
    def build_clock_sql(self, micros_ago: int = 0) -> str:
        """Return SQL for the store's time minus `micros_ago`."""

    def get_time(self) -> int:
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT {self.build_clock_sql()}")
            return int(cursor.fetchone()[0])

    def build_past_time_expression(self, micros: int) -> Expression:
        """Return an ORM expression for the store's time minus `micros`, which may be negative."""
        return RawSQL(self.build_clock_sql(micros), (), BigIntegerField())

    # Transactions

    def begin_write_transaction(self) -> AbstractContextManager[object]:
        """Return a short transaction of the queue's own, which may read before it writes."""
        return transaction.atomic(using=self.alias)

    def begin_indexed_transaction(self) -> AbstractContextManager[object]:
        """Return a write transaction whose statements use indexes whatever the table statistics are."""
        return self.begin_write_transaction()

    def begin_task_transaction(self) -> AbstractContextManager[object]:
        """Return a transaction for application code. It has the project's isolation level and no idle timeout."""
        return transaction.atomic(using=self.alias)

    def prepare_write_transaction(self) -> None:  # noqa: B027
        """Call before a read that a write follows in the caller's transaction, if there is one."""

    def write_after_commit(self, write: Callable[[], object]) -> None:
        """Run `write` in a transaction of its own, so that the caller's holds no lock on rows that workers share.

        A crash can skip it, so the rows that it changes must also expire.
        """

        def run_write() -> None:
            with self.begin_write_transaction():
                write()

        transaction.on_commit(run_write, using=self.alias, robust=True)

    def uses_snapshot_reads(self) -> bool:
        """Return True if a plain read can miss a committed row that an insert would conflict with."""
        return False

    def tasks_use_snapshots(self) -> bool:
        """Return True if a task's transaction cannot update a row that has changed since it began."""
        return False

    def fail_on_lock_wait(self) -> AbstractContextManager[object]:
        """Raise LockUnavailable where an enqueue would wait for another transaction's key. Use it in a savepoint."""
        return nullcontext()

    def is_rejection(self, error: Exception) -> bool:
        """Return True if `error` is about the values in a statement, and not about the state of the server."""
        return isinstance(error, DataError | IntegrityError | UnicodeError)

    # SQL statements

    def fetch_rows(self, sql: str, params: Any) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def run_query(
        self, name: str, params: dict[str, Any], *, force_indexes: bool = True, **fragments: str
    ) -> list[Any]:
        """Return the rows of the SQL file `name`. `force_indexes=False` omits any planner settings of the dialect."""
        can_skip_locked = self.connection.features.has_select_for_update_skip_locked
        lock_clause = "FOR UPDATE SKIP LOCKED" if can_skip_locked else ""
        lists = ExpandedLists(params, self.build_name_row_sql())
        sql = render_sql(
            name, self.sql_package, lists, now=self.build_clock_sql(), lock_clause=lock_clause, **fragments
        )
        return self.fetch_rows(sql, lists.scalar_params)

    def build_name_row_sql(self) -> str:
        """Return the template of a SELECT of one name that is compared byte for byte."""
        return SELECT_NAME

    # The ORM

    def get_queryset(self, model: type[Model]) -> QuerySet[Any]:
        # Always on the alias for writing: a replica may not have the job yet.
        return QuerySet(model, using=self.alias)

    @property
    def job_rows(self) -> QuerySet[Job]:
        return QuerySet(Job, using=self.alias)

    def upsert_rows(self, rows: Sequence[Model], unique_fields: list[str], update_field: str) -> None:
        """Insert `rows`. Where one conflicts on `unique_fields`, set `update_field` of the existing row."""
        if not rows:
            return
        conflict_target = unique_fields if self.connection.features.supports_update_conflicts_with_target else None
        self.get_queryset(type(rows[0])).bulk_create(
            rows, update_conflicts=True, update_fields=[update_field], unique_fields=conflict_target
        )

    def delete_rows(self, model: type[Model], keys: Iterable[Any]) -> int:
        """Delete the rows with these primary keys, locking no others. Return the row count."""
        rows = self.get_queryset(model)
        return sum(delete_without_signals(rows.filter(pk__in=part)) for part in split_into_batches(list(keys)))

    # Dedicated connections

    @property
    def is_dedicated(self) -> bool:
        """Whether the calling thread is inside `use_dedicated_connection`."""
        return self.connection in self._dedicated_connections

    @contextmanager
    def use_dedicated_connection(self) -> Iterator[None]:
        shared = self.connection
        settings = {**shared.settings_dict, "AUTOCOMMIT": True, "CONN_HEALTH_CHECKS": False}
        settings["OPTIONS"] = self._build_dedicated_options(dict(settings["OPTIONS"]))
        dedicated = connections[self.alias] = create_unlogged_connection(shared, settings)
        self._dedicated_connections.add(dedicated)
        try:
            yield
        finally:
            dedicated.close()
            connections[self.alias] = shared

    @contextmanager
    def translate_store_errors(self, timeout: float) -> Iterator[None]:
        connection = self.connection
        try:
            with connection.wrap_database_errors, self._enforce_timeout(timeout):
                yield
        except (DatabaseError, InterfaceError) as error:
            connection.close()
            raise StoreUnavailable(str(error).strip() or type(error).__name__) from error

    def _handle_connection_created(self, connection: Any, **kwargs: Any) -> None:
        if connection in self._dedicated_connections:
            self._configure_dedicated_session(connection)

    def _build_dedicated_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the OPTIONS of a dedicated connection, given a copy of the project's."""
        return options

    def _configure_dedicated_session(self, connection: Any) -> None:  # noqa: B027
        """Called each time that a dedicated connection has connected."""

    def _enforce_timeout(self, timeout: float) -> AbstractContextManager[object]:
        """Return the context of the calls inside `translate_store_errors`. `timeout` is in seconds."""
        return nullcontext()
