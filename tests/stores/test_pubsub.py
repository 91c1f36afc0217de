"""django_eddyq.pubsub."""

import asyncio
from contextlib import ExitStack, suppress
from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from django_eddyq import InvalidValue, StoreUnavailable, pubsub
from tests.support.waiting import wait_until
from tests.testapp.tasks import noop

pytestmark = pytest.mark.stores("redis")


def test_every_subscriber_gets_its_channels_in_order_with_types_kept(store):
    with pubsub.subscribe("a", "b") as both, pubsub.subscribe("b") as one:
        pubsub.publish("a", {"total": Decimal("1.10")})
        pubsub.publish("b", None)
        assert [both.get(30), next(both)] == [("a", {"total": Decimal("1.10")}), ("b", None)]
        assert one.get(30) == ("b", None)
        with pytest.raises(TimeoutError):
            one.get(0.01)
    assert list(both) == []


def test_publishing_waits_for_the_commit(store):
    with pubsub.subscribe("a") as subscriber:
        with transaction.atomic():
            pubsub.publish("a", "committed")
            with transaction.atomic():
                pubsub.publish("a", "rolled back")
                transaction.set_rollback(True)
            store.server.client.publish("{eddyq}:pubsub:a", '"meanwhile"')
        pubsub.publish("a", "after")
        assert [subscriber.get(30).value for _ in range(3)] == ["meanwhile", "committed", "after"]


def test_with_redis_down_only_a_publish_after_a_commit_does_not_raise(store):
    store.server.stop()
    with transaction.atomic():
        pubsub.publish("a", 1)
    with pytest.raises(StoreUnavailable):
        pubsub.publish("a", 1)
    with pytest.raises(StoreUnavailable):
        pubsub.subscribe("a")


@pytest.mark.parametrize("timeout", [0, 0.1])
def test_a_subscriber_resubscribes_after_a_restart(store, timeout):
    def try_receive_message():
        pubsub.publish("a", 1)
        with suppress(TimeoutError):
            return subscriber.get(timeout)

    with pubsub.subscribe("a") as subscriber:
        store.server.stop(crash=True)
        with pytest.raises(TimeoutError):
            subscriber.get(timeout)
        store.server.start()
        assert wait_until(try_receive_message) == ("a", 1)


def test_an_async_subscriber_receives_and_resubscribes(store):
    async def receive_across_restart():
        async with pubsub.asubscribe("a") as subscriber, asyncio.timeout(60):
            await pubsub.apublish("a", "before")
            assert await anext(subscriber) == ("a", "before")
            waiting = asyncio.ensure_future(subscriber.get())
            await asyncio.to_thread(store.server.restart, crash=True)
            while not waiting.done():
                await pubsub.apublish("a", "after")
                await asyncio.wait([waiting], timeout=0.05)
            return waiting.result()

    assert asyncio.run(receive_across_restart()) == ("a", "after")
    wait_until(lambda: not store.server.client.pubsub_channels())


def test_subscribers_do_not_use_up_the_pool_that_enqueues_need(use_redis):
    redis = use_redis(POOL_SIZE=2)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(pubsub.subscribe("a"))
        assert redis.jobs.get([noop.enqueue().id])


def test_foreign_messages_and_other_namespaces_are_not_received(store, configure):
    configure(STORES={"other": {"URL": store.server.get_url(), "NAMESPACE": "other"}})
    with pubsub.subscribe("a") as subscriber:
        store.server.client.publish("{eddyq}:pubsub:a", b"\xff{")
        pubsub.publish("a", "theirs", store="other")
        pubsub.publish("a", "ours")
        assert subscriber.get(30).value == "ours"


def test_invalid_arguments_and_settings_are_explained(store, settings):
    with pytest.raises(InvalidValue):
        pubsub.publish("a", object())
    with pytest.raises(ValueError, match="no Redis store"):
        pubsub.publish("a", 1, store="rediss")
    with pytest.raises(ValueError, match="at least one channel"):
        pubsub.subscribe()
    settings.EDDYQ = {}
    with pytest.raises(ImproperlyConfigured, match="needs a Redis store"):
        pubsub.publish("a", 1)
