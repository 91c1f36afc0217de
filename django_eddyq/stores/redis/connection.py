"""A store's access to Redis from any process, once the namespace is known to belong to the project's database."""

import math
import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from django_eddyq.conf.stores import RedisConfig
from django_eddyq.stores.redis.session import Session
from django_eddyq.stores.redis.subscription import RedisSubscription
from django_eddyq.stores.redis.url_options import normalize_url


class Connection:
    """Gives each process its own Session. It compares the pid, since a fork from C runs no at-fork hook."""

    def __init__(self, store_name: str, config: RedisConfig) -> None:
        self._store_name = store_name
        self._config = replace(config, url=normalize_url(store_name, config))
        # An inherited session is kept: finalizing it could wait for a lock that one of the parent's threads held.
        self._sessions_by_pid: dict[int, Session] = {}

    def get_session(self) -> Session:
        """Return this process's session, without checking who owns the namespace."""
        pid = os.getpid()
        session = self._sessions_by_pid.get(pid)
        if session is None:
            session = self._sessions_by_pid.setdefault(pid, Session(self._store_name, self._config))
        return session

    def get_verified_session(self) -> Session:
        """Return this process's session. Raise NamespaceConflict if the namespace belongs to another database."""
        session = self.get_session()
        if session.ownership.valid_until != math.inf:
            session.ownership.verify()
        return session

    @property
    def client(self) -> Any:
        return self.get_session().client

    @property
    def prefix(self) -> str:
        return self.get_session().prefix

    def call(self, operation: str, *args: Any, resend: bool = False) -> Any:
        """Run `Session.call` on the verified session."""
        # The test of `get_verified_session`, inlined since every enqueue comes through here.
        session = self._sessions_by_pid.get(os.getpid())
        if session is None or session.ownership.valid_until != math.inf:
            session = self.get_verified_session()
        return session.call(operation, *args, resend=resend)

    def renew_ownership(self) -> None:
        """Record that the database still uses the namespace. It queries the database in the calling thread."""
        session = self.get_session()
        if not session.is_test:
            session.ownership.renew()

    def subscribe_to_channels(self, channels: Collection[str]) -> RedisSubscription:
        return RedisSubscription(self.get_verified_session(), channels)
