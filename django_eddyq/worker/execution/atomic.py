"""The transaction of an `atomic=True` task, which commits the task's writes and its job's success together."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import OperationalError, connections, transaction

from django_eddyq.compat.django_connection_state import is_marked_for_rollback
from django_eddyq.compat.django_db import get_atomic_depth
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.claims import JobSuccess
from django_eddyq.domain.errors import Fail, Snooze
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_database_store
from django_eddyq.worker.execution.connections.connection_cleanup import TransactionLeftOpen, roll_back_atomic_blocks

SERIALIZATION_FAILURE = "40001"  # SQLSTATE.
MARIADB_RECORD_CHANGED = 1020  # ER_CHECKREAD.

_WRITE_STATEMENT = re.compile(
    r"\s*(?:/\*.*?\*/\s*|--[^\n]*\n\s*)*(?:WITH\b.*?[()]\s*)?"
    r"(?:INSERT|UPDATE|DELETE|REPLACE|MERGE|TRUNCATE|CREATE|ALTER|DROP|COPY|CALL)\s",
    re.IGNORECASE | re.DOTALL,
)


class ClaimLost(BaseException):
    """The job no longer has this attempt's claim token, so the task's transaction must not commit."""


class TransactionConflict(Snooze):
    """The task returned, but its transaction failed to serialize."""

    def __str__(self) -> str:
        return "The task's transaction failed to serialize and was rolled back, so the job was requeued."


@contextmanager
def _translate_serialization_failure(is_committing: Callable[[], bool]) -> Iterator[None]:
    """Raise TransactionConflict, which spends no attempt, for a serialization failure while `is_committing()`.

    Above READ COMMITTED that happens if the job's row changes while the task runs, or in any SERIALIZABLE conflict.
    """
    try:
        yield
    except OperationalError as error:
        is_postgres_failure = getattr(error.__cause__, "sqlstate", None) == SERIALIZATION_FAILURE
        is_mariadb_failure = error.args[:1] == (MARIADB_RECORD_CHANGED,)
        if is_committing() and (is_postgres_failure or is_mariadb_failure):
            raise TransactionConflict(0) from error
        raise


@contextmanager
def open_fenced_transaction(
    store: Store, on_commit: Callable[[JobSuccess], None]
) -> Iterator[Callable[[JobSuccess], None]]:
    """Open the task's transaction, and yield a function that the block must call last, with the job's success.

    That function stores the success in the transaction, or raises ClaimLost if the claim token no longer matches.
    `on_commit` receives the success after the commit, before the task's own hooks, and again when the block ends.
    """
    if store.name != DATABASE_STORE_NAME:
        raise Fail(f"atomic=True needs a queue on the database store, but this job is in {store.name!r}.")
    database = get_database_store()
    connection = connections[database.alias]
    transaction_depth = get_atomic_depth(connection) + 1
    stored_success: JobSuccess
    is_completing = has_committed = False

    def complete_job(success: JobSuccess) -> None:
        nonlocal is_completing, stored_success
        # In either case the block would end without an error, and without a commit.
        if get_atomic_depth(connection) > transaction_depth:
            raise TransactionLeftOpen
        if is_marked_for_rollback(connection):
            raise transaction.TransactionManagementError(
                "The task returned with its transaction marked for rollback, so its writes were rolled back. "
                "To carry on after a database error, wrap the statement in its own transaction.atomic()."
            )
        is_completing = True
        if not database.complete_in_task_transaction(success):
            raise ClaimLost
        stored_success = success
        job_id = success[0]
        store.notifier.notify_waiters([job_id])

    def reject_writes(execute: Any, sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        if _WRITE_STATEMENT.match(str(sql)):
            raise Fail(
                f"This atomic task wrote to the database {context['connection'].alias!r}, but its job is in "
                f"{database.alias!r}, and no transaction can cover both. Drop atomic=True and make the task idempotent."
            )
        return execute(sql, params, many, context)

    def handle_commit() -> None:
        nonlocal has_committed
        has_committed = True
        write_guards.close()  # The task's on_commit hooks run next, and may write to any database.
        on_commit(stored_success)

    with ExitStack() as write_guards:
        for alias in set(connections) - {database.alias}:
            write_guards.enter_context(connections[alias].execute_wrapper(reject_writes))
        with (
            _translate_serialization_failure(lambda: is_completing and not has_committed),
            database.begin_task_transaction(),
        ):
            transaction.on_commit(handle_commit, using=database.alias)
            try:
                yield complete_job
            finally:
                roll_back_atomic_blocks(connection, transaction_depth)
    # Inside a TestCase's transaction nothing has committed, so `handle_commit` has not run.
    on_commit(stored_success)
