"""The cursor for the queue's own statements on PostgreSQL."""

from typing import Any, Self
from weakref import WeakKeyDictionary

from psycopg import ClientCursor, Connection
from psycopg.pq import TransactionStatus

from django_eddyq.stores.database.dialect import LOCK_TIMEOUT_SECONDS
from django_eddyq.stores.database.postgresql.prepared_statements import is_pooled

SET_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
LOCK_TIMEOUT_MS = LOCK_TIMEOUT_SECONDS * 1000

_has_session_settings: WeakKeyDictionary[Connection[Any], bool] = WeakKeyDictionary()


def configure_session(session: Connection[Any]) -> None:
    """Give a dedicated connection the settings of QueueCursor once, unless a pooler shares its server session."""
    if session not in _has_session_settings:
        if is_direct := not is_pooled(session):
            session.execute(
                f"SET default_transaction_isolation = 'read committed'; SET lock_timeout = {LOCK_TIMEOUT_MS}"
            )
        _has_session_settings[session] = is_direct


class QueueCursor(ClientCursor[Any]):
    """Starts every transaction, implicit ones included, at READ COMMITTED and with a `lock_timeout`.

    In autocommit the server's default isolation level applies otherwise, and a snapshot that precedes a lock defeats
    that lock. Settings that the session lacks are sent with the statement, and end with its transaction.
    """

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        session = self.connection
        is_in_transaction = session.pgconn.transaction_status != TransactionStatus.IDLE
        if is_in_transaction or _has_session_settings.get(session) or not isinstance(query, str):
            return super().execute(query, params, **options)
        super().execute(f"{SET_READ_COMMITTED}; SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}; {query}", params, **options)
        self.nextset()
        self.nextset()
        return self
