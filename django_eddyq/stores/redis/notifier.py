"""Notifications through Redis Pub/Sub. Operations that change jobs publish their own, in shared/registration.lua."""

from collections.abc import Collection

from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.notifications import Notifier, Subscription, Topic
from django_eddyq.stores.redis.connection import Connection
from django_eddyq.stores.redis.library import OperationCaller


class RedisNotifier(Notifier):
    def __init__(self, call: OperationCaller, connection: Connection) -> None:
        self._call = call
        self._connection = connection

    def publish(self, topic: Topic, payloads: Collection[str]) -> None:
        self._call("publish_notifications", topic.value, *payloads)

    def subscribe(self, topic: Topic = Topic.WORKERS) -> Subscription:
        try:
            return self._connection.subscribe_to_channels([topic.value])
        except StoreUnavailable as error:
            if "permission" not in str(error).lower():
                raise
            return Subscription()  # The account has no access to the channel, so the caller polls.
