"""The memory store's Notifier, which reaches the threads of this process."""

from collections.abc import Collection

from django_eddyq.stores.memory.state import MemoryComponent, atomic
from django_eddyq.stores.memory.subscription import MemorySubscription
from django_eddyq.stores.notifications import Notifier, Subscription, Topic


class MemoryNotifier(MemoryComponent, Notifier):
    @atomic
    def publish(self, topic: Topic, payloads: Collection[str]) -> None:
        for subscription in self.state.subscriptions:
            if subscription.topic == topic:
                subscription.deliver(payloads)

    @atomic
    def subscribe(self, topic: Topic = Topic.WORKERS) -> Subscription:
        subscription = MemorySubscription(topic, self.state.lock, on_close=self.state.subscriptions.discard)
        self.state.subscriptions.add(subscription)
        return subscription
