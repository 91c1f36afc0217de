"""Notifications through LISTEN and NOTIFY, sent after the commit and at a bounded rate."""

import logging
import secrets
import time
from collections.abc import Collection
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import psycopg
from django.db import connections

from django_eddyq.compat.django_backends import request_health_check
from django_eddyq.stores.database.postgresql.claim_position import ClaimPosition
from django_eddyq.stores.database.postgresql.prepared_statements import is_pooled
from django_eddyq.stores.notifications import Notifier, Subscription, Topic

logger = logging.getLogger("django_eddyq")

CHANNELS = {Topic.WORKERS: "eddyq", Topic.WAITERS: "eddyq_ends"}
# A process sends each payload to workers at most once in this time. They poll again after it, and find the later jobs.
THROTTLE_SECONDS = 0.002
PROBE_TIMEOUT_SECONDS = 0.5


class PostgreSQLNotifier(Notifier):
    def __init__(self, alias: str, claim_positions: dict[str, ClaimPosition]) -> None:
        self._alias = alias
        self._claim_positions = claim_positions
        self._last_send_times: dict[str, float] = {}

    def publish(self, topic: Topic, payloads: Collection[str]) -> None:
        for queue in payloads:
            self._claim_positions.pop(queue, None)  # A job that has become ready again sorts before the position.
        self.send_after_commit(connections[self._alias], payloads, topic)

    def send_after_commit(self, connection: Any, payloads: Collection[str], topic: Topic = Topic.WORKERS) -> None:
        """Send `payloads` on the Django `connection`. Unlike `publish`, it keeps the claim positions."""
        # NOTIFY inside a transaction would serialize its commit with every other notifying one on the server.
        if connection.in_atomic_block:
            connection.on_commit(partial(self._send, connection, payloads, topic))
        else:
            self._send(connection, payloads, topic)

    def _send(self, connection: Any, payloads: Collection[str], topic: Topic) -> None:
        now = time.monotonic()
        unthrottled = [item for item in payloads if now - self._last_send_times.get(item, 0) >= THROTTLE_SECONDS]
        if not unthrottled or connection.connection is None or not connection.autocommit:
            return
        # Notifications for waiters are already batched: there is one for each write of a worker.
        if topic == Topic.WORKERS:
            self._last_send_times.update(dict.fromkeys(unthrottled, now))
        try:
            # Unlike pg_notify(), the command needs no planning.
            commands = f"NOTIFY {CHANNELS[topic]}, %s;" * len(unthrottled)
            psycopg.ClientCursor(connection.connection).execute(commands, unthrottled)
        except psycopg.Error:
            request_health_check(connection)
            logger.debug(
                "NOTIFY %s failed on alias %r. The changes are committed, and polling will find them.",
                CHANNELS[topic],
                self._alias,
                exc_info=True,
            )

    def subscribe(self, topic: Topic = Topic.WORKERS) -> Subscription:
        connection = connections[self._alias]
        connection.ensure_connection()
        session = connection.connection
        subscription = PostgreSQLSubscription(session)
        # In transaction mode a pooler accepts LISTEN and then delivers nothing.
        if is_pooled(session) and not _receives_notifications(subscription, connection):
            return Subscription()
        session.execute(f"LISTEN {CHANNELS[topic]}")
        return subscription


class PostgreSQLSubscription(Subscription):
    """Listens on the session that its thread also runs queries on."""

    is_live = shares_connection = True
    throttle_seconds = THROTTLE_SECONDS

    def __init__(self, session: psycopg.Connection[Any]) -> None:
        self._session = session
        self._received: set[str] = set()
        session.add_notify_handler(lambda notification: self._received.add(notification.payload))

    def fileno(self) -> int:
        return self._session.fileno()

    def read(self) -> Collection[str]:
        pgconn = self._session.pgconn
        pgconn.consume_input()
        while notification := pgconn.notifies():
            self._received.add(notification.extra.decode())
        received, self._received = self._received, set()
        return received


def _receives_notifications(subscription: PostgreSQLSubscription, connection: Any) -> bool:
    """Return whether a test notification reaches `subscription` within PROBE_TIMEOUT_SECONDS."""
    channel = f"eddyq_{secrets.token_hex(8)}"
    connection.connection.execute(f"LISTEN {channel}")
    # From another connection, because a session always receives its own notifications.
    with psycopg.connect(**connection.get_connection_params(), autocommit=True) as sender:
        sender.execute(f"NOTIFY {channel}")
    wait([subscription.fileno()], PROBE_TIMEOUT_SECONDS)
    has_received = bool(subscription.read())
    connection.connection.execute(f"UNLISTEN {channel}")
    return has_received
