"""A Redis Pub/Sub subscription, on a connection of its own, whose socket the caller can wait for."""

import os
from collections.abc import Collection
from typing import Any

import redis

from django_eddyq.compat.redis_py import get_socket
from django_eddyq.stores.notifications import Subscription
from django_eddyq.stores.redis.clients import CLIENT_ERRORS, translate_error
from django_eddyq.stores.redis.session import Session

MAX_MESSAGES_PER_READ = 1000


class RedisSubscription(Subscription):
    """The constructor returns once the server has confirmed all `channels` of the session's namespace."""

    is_live = True

    def __init__(self, session: Session, channels: Collection[str]) -> None:
        self._session = session
        self._buffered_replies: list[dict[str, Any]] = []  # Read while waiting for a confirmation.
        self._pubsub: Any = None
        try:
            self._pubsub = session.subscription_client.pubsub()
            self._pubsub.subscribe(*(session.channel_prefix + channel for channel in channels))
            self._wait_for_replies("subscribe", len(set(channels)))
        except CLIENT_ERRORS as error:
            self.close()
            raise translate_error(session.store_name, error) from error
        self._socket: Any = get_socket(self._pubsub.connection)

    def _wait_for_replies(self, reply_type: str, count: int) -> None:
        while count:
            timeout = self._pubsub.connection.socket_timeout
            reply = self._pubsub.get_message(timeout=timeout)
            if reply is None:
                raise redis.TimeoutError(f"The subscription received no {reply_type!r} reply within {timeout} s.")
            if reply["type"] == reply_type:
                count -= 1
            self._buffered_replies.append(reply)

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def read_messages(self, *, ping: bool = False) -> list[tuple[str, str]]:
        """Return the channel and the text of each message that has arrived. With `ping`, first ping the server.

        Raise StoreUnavailable if the subscription is lost.
        """
        try:
            replies = self._read_replies(ping)
        except CLIENT_ERRORS as error:
            raise translate_error(self._session.store_name, error) from error
        prefix_length = len(self._session.channel_prefix)
        return [
            (reply["channel"].decode()[prefix_length:], reply["data"].decode(errors="replace"))
            for reply in replies
            if reply["type"] == "message"
        ]

    def _read_replies(self, ping: bool) -> list[dict[str, Any]]:
        if self._session.pid != os.getpid():
            raise redis.ConnectionError(f"The subscription belongs to the parent process {self._session.pid}.")
        if ping:
            self._pubsub.ping()
            self._wait_for_replies("pong", 1)
        replies, self._buffered_replies = self._buffered_replies, []
        # can_read() is much quicker than a get_message() that finds nothing.
        can_read = self._pubsub.connection.can_read
        while len(replies) < MAX_MESSAGES_PER_READ and can_read() and (reply := self._pubsub.get_message(timeout=0)):
            replies.append(reply)
        if get_socket(self._pubsub.connection) is not self._socket:
            raise redis.ConnectionError("The subscription's connection was replaced, so messages may be missing.")
        return replies

    def read(self) -> Collection[str]:
        return {message for _, message in self.read_messages()}

    def close(self) -> None:
        if self._pubsub and self._session.pid == os.getpid():
            self._pubsub.close()
