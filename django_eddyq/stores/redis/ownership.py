"""Ties a namespace to one database, so that two environments on one Redis URL cannot run each other's jobs."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from django.db import Error, connections

from django_eddyq.compat.django_migration_recorder import get_first_migration_time
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.redis.errors import NamespaceConflict

IDENTITY_TIMEOUT_SECONDS = 2.0
RECHECK_SECONDS = 30.0  # After the database could not be asked for its identity.
CONFLICT_POLL_SECONDS = 0.2


class DatabaseIdentity(NamedTuple):
    fingerprint: str  # The same through any host or pooler, and after a failover. Empty if it could not be read.
    address: str  # From the settings, so it stays the same when the database is recreated.


def read_identity() -> DatabaseIdentity:
    """Return the identity of the project's database, queried on the calling thread's connection."""
    connection = connections[get_database_alias()]
    created_at = get_first_migration_time(connection, "django_eddyq")
    if created_at is None:
        return DatabaseIdentity("", _get_address())
    # A copy of the database has the same migration times, so the fingerprint includes the name.
    name = connection.settings_dict["NAME"]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT current_database(), to_regclass('eddyq_job')::oid")
            name = cursor.fetchone()
    # Without the hours and minutes, which depend on the time zone settings.
    return DatabaseIdentity(sha256(f"{created_at:%S.%f} {name}".encode()).hexdigest(), _get_address())


def _get_address() -> str:
    settings = connections[get_database_alias()].settings_dict
    host = f" on {settings['HOST']}" if settings["HOST"] else ""
    port = f":{settings['PORT']}" if settings["PORT"] else ""
    return f"{settings['NAME']}{host}{port}"


def read_identity_in_thread() -> DatabaseIdentity:
    """Run `read_identity` outside the caller's transaction and event loop.

    The fingerprint is empty if the query fails or takes longer than IDENTITY_TIMEOUT_SECONDS.
    """
    result: Future[DatabaseIdentity] = Future()

    def read_and_disconnect() -> None:
        try:
            result.set_result(read_identity())
        except Exception as error:
            result.set_exception(error)
        finally:
            connections.close_all()

    # RuntimeError: no thread can start while the interpreter exits.
    with suppress(Error, TimeoutError, RuntimeError):
        threading.Thread(target=read_and_disconnect, name="eddyq-identity", daemon=True).start()
        return result.result(IDENTITY_TIMEOUT_SECONDS)
    return DatabaseIdentity("", _get_address())


class NamespaceOwnership:
    """One process's check that its database owns the namespace. `call` runs an operation without that check."""

    def __init__(self, store_name: str, prefix: str, call: Callable[..., Any]) -> None:
        self._store_name = store_name
        self._prefix = prefix
        self._call = call
        self._lock = threading.Lock()
        self._identity: DatabaseIdentity | None = None
        self.valid_until = 0.0  # On the monotonic clock.

    def verify(self) -> None:
        """Take the namespace if it is free. Raise NamespaceConflict if another database has it."""
        with self._lock:
            if time.monotonic() < self.valid_until:
                return
            # Kept while Redis is down, so that each attempt does not open a database connection.
            self._identity = self._identity or read_identity_in_thread()
            identity = self._identity
        try:
            self._acquire(identity, is_renewal=False)
        except NamespaceConflict:
            self._identity = None
            raise
        self._identity = None
        self.valid_until = math.inf if identity.fingerprint else time.monotonic() + RECHECK_SECONDS

    def renew(self) -> None:
        """Record that this database is in use, so that another at the same address cannot take the namespace."""
        self._acquire(read_identity(), is_renewal=True)

    def _acquire(self, identity: DatabaseIdentity, *, is_renewal: bool) -> None:
        first_renewed_at = None
        clock_offset = 0  # Ownership follows the real time, also in tests.
        while conflict := self._call("acquire_namespace", clock_offset, *identity, int(is_renewal)):
            owner_address, renewed_at, is_same_address = conflict
            # At the same address the owner may have just been dropped. If it has not, it renews again soon.
            first_renewed_at = first_renewed_at or renewed_at
            if not is_same_address or renewed_at != first_renewed_at:
                self.valid_until = 0
                raise NamespaceConflict(
                    f"The namespace of the Redis store {self._store_name!r} belongs to another database "
                    f'({owner_address.decode()}). Give this environment ({identity.address}) its own "NAMESPACE" in '
                    f'EDDYQ["STORES"]. If the database has moved here, stop the old workers and delete the Redis key '
                    f"{self._prefix}owner."
                )
            time.sleep(CONFLICT_POLL_SECONDS)
