"""The database store: assembles its components, and gives the rest of the package transactions on its database."""

from contextlib import AbstractContextManager
from typing import Any

from django.db.models import Expression, QuerySet

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.claims import JobSuccess
from django_eddyq.stores.clock import Clock
from django_eddyq.stores.database.batch_counts import BatchCounter
from django_eddyq.stores.database.batches import DatabaseBatches
from django_eddyq.stores.database.components import ComponentTypes
from django_eddyq.stores.database.deferred_work import DeferredWork
from django_eddyq.stores.database.dependencies import DependencyResolver
from django_eddyq.stores.database.inspector import DatabaseInspector
from django_eddyq.stores.database.streams import DatabaseStreams
from django_eddyq.stores.interfaces import CALL_TIMEOUT, Store


class DatabaseStore(Store):
    """The store on the database `alias`. Create it with `create_database_store`."""

    def __init__(self, name: str, clock: Clock, alias: str, types: ComponentTypes) -> None:
        super().__init__(name, clock)
        self.alias = alias
        self.dialect = db = types.dialect(self, alias)
        self.has_single_writer = self.dialect.has_single_writer
        self.notifier = notifier = db.create_notifier()
        locker = types.locker(db)
        batch_counter = BatchCounter(db, locker, notifier)

        self.jobs = types.jobs(db, notifier, types.inserter(db, notifier), batch_counter)

        self._transition_writer = writer = types.transition_writer(db, locker, notifier, batch_counter, self.jobs)
        resolver = DependencyResolver(db, locker, notifier, batch_counter)
        self.deferred_work = DeferredWork(db, locker, notifier, writer, batch_counter, resolver)
        self.claimer = types.claimer(db, locker)
        self.claims = types.claims(db, locker, notifier, self.claimer, writer, self.deferred_work)

        self.batches = DatabaseBatches(db, locker, notifier, batch_counter)
        self.streams = DatabaseStreams(db)
        self.leases = types.leases(db)
        self.maintenance = types.maintenance(db, locker)
        self.stats = types.stats(db)
        self.inspector = DatabaseInspector(db)

    def __str__(self) -> str:
        return f"{self.name} ({self.connection.display_name}, alias {self.alias!r})"

    def get_time(self) -> int:
        return self.dialect.get_time()

    def use_dedicated_connection(self) -> AbstractContextManager[object]:
        return self.dialect.use_dedicated_connection()

    def translate_store_errors(self, timeout: float = CALL_TIMEOUT) -> AbstractContextManager[object]:
        return self.dialect.translate_store_errors(timeout)

    def complete_in_task_transaction(self, success: JobSuccess) -> bool:
        """Complete a job as the last step of its task's transaction. Return False if its claim token is stale."""
        return self._transition_writer.complete_in_task_transaction(success)

    # For the code that keeps its own tables in this database: rules, schedules and outboxes. See Dialect.

    @property
    def connection(self) -> Any:
        return self.dialect.connection

    def begin_write_transaction(self) -> AbstractContextManager[object]:
        return self.dialect.begin_write_transaction()

    def begin_indexed_transaction(self) -> AbstractContextManager[object]:
        return self.dialect.begin_indexed_transaction()

    def begin_task_transaction(self) -> AbstractContextManager[object]:
        return self.dialect.begin_task_transaction()

    def prepare_write_transaction(self) -> None:
        self.dialect.prepare_write_transaction()

    def fail_on_lock_wait(self) -> AbstractContextManager[object]:
        return self.dialect.fail_on_lock_wait()

    def build_past_time_expression(self, micros: int) -> Expression:
        return self.dialect.build_past_time_expression(micros)

    def delete_queryset(self, rows: QuerySet[Any]) -> int:
        """Delete `rows` in one statement, without signals. Return the row count."""
        return delete_without_signals(rows.using(self.alias))
