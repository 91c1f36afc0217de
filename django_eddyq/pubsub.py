"""Publish and subscribe on a Redis store. A message reaches the current subscribers, at most once."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Self

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_eddyq.conf import get_config
from django_eddyq.domain import values
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.registry import get_store
from django_eddyq.tasks.base.encoding import encode_value

__all__ = ["AsyncSubscriber", "Message", "Subscriber", "apublish", "asubscribe", "publish", "subscribe"]

logger = logging.getLogger("django_eddyq")

CHANNEL_PREFIX = "pubsub:"
PING_INTERVAL_SECONDS = 5.0  # A PING detects a connection that has died without being closed.
MIN_RECONNECT_SECONDS, MAX_RECONNECT_SECONDS = 0.1, 2  # The bounds of an exponential backoff.


class Message(NamedTuple):
    channel: str
    value: Any


def _get_connection(store: str | None) -> Any:
    """Return the Connection of the Redis store named `store`, or of the default one."""
    stores = get_config().redis
    if not stores:
        raise ImproperlyConfigured('django_eddyq.pubsub needs a Redis store. Declare one in EDDYQ["STORES"].')
    if store is not None and store not in stores:
        raise ValueError(
            f"There is no Redis store {values.abbreviate_repr(store)}. {values.format_suggestion(store, stores)}"
        )
    default_store = get_config().default_store if get_config().default_store in stores else next(iter(stores))
    return get_store(store or default_store).connection  # type: ignore[attr-defined]


def publish(channel: str, value: Any, *, store: str | None = None) -> None:
    """Send `value` to the subscribers of `channel`: now or, inside a transaction, once it commits.

    `store` defaults to DEFAULT_STORE if that is on Redis, and else to the first Redis store.
    """
    text = encode_value(value, f"publish to {values.parse_name(channel, 'A channel')!r}", "value")
    clock_offset = 0
    send = partial(_get_connection(store).call, "publish_message", clock_offset, CHANNEL_PREFIX + channel, text)
    for alias in ("default", get_database_alias()):
        if connections[alias].in_atomic_block:
            # A lambda, because Django logs the __qualname__ of a failed callback, which a partial lacks.
            connections[alias].on_commit(lambda: send(), robust=True)
            return
    send()


async def apublish(channel: str, value: Any, *, store: str | None = None) -> None:
    """The async version of `publish`."""
    await sync_to_async(publish)(channel, value, store=store)


class _BaseSubscriber:
    """A subscription that reconnects, and its unread messages. The two subclasses differ only in how they wait."""

    def __init__(self, channels: tuple[str, ...], store: str | None) -> None:
        if not channels:
            raise ValueError("Name at least one channel to subscribe to.")
        self._channels = [
            CHANNEL_PREFIX + channel for channel in values.parse_names(channels, "the channels", max_count=1000)
        ]
        self._connection = _get_connection(store)
        self._subscription: Any = None
        self._messages: deque[Message] = deque()
        self._next_check_time = 0.0  # When to ping or reconnect, on the monotonic clock.
        self._reconnect_delay = MIN_RECONNECT_SECONDS
        self._is_closed = False

    def _connect(self) -> None:
        self._subscription = self._connection.subscribe_to_channels(self._channels)
        self._next_check_time = time.monotonic() + PING_INTERVAL_SECONDS

    def _check_connection(self) -> None:
        """Ping the server or, if the subscription is lost, try once to reconnect. This blocks."""
        if self._subscription:
            self._next_check_time = time.monotonic() + PING_INTERVAL_SECONDS
            self._read_messages(ping=True)
            return
        try:
            self._connect()
        except StoreUnavailable:
            self._next_check_time = time.monotonic() + self._reconnect_delay
            self._reconnect_delay = min(2 * self._reconnect_delay, MAX_RECONNECT_SECONDS)
        else:
            self._reconnect_delay = MIN_RECONNECT_SECONDS
            logger.warning("Subscribed again. Messages published meanwhile were missed.")

    def _read_messages(self, *, ping: bool = False) -> None:
        """Buffer the messages that have arrived. It blocks only with `ping`."""
        if not self._subscription:
            return
        try:
            messages = self._subscription.read_messages(ping=ping)
        except StoreUnavailable as error:
            logger.warning("The subscription was lost, reconnecting. %s", error)
            self._disconnect()
            return
        for channel, text in messages:
            try:
                self._messages.append(Message(channel.removeprefix(CHANNEL_PREFIX), decode_value(text)))
            except ValueError, LookupError, TypeError, ArithmeticError, RecursionError:
                logger.warning("Skipped a message on %r that django_eddyq.pubsub did not publish.", channel)

    def _disconnect(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription, self._next_check_time = None, 0

    def _get_wait_seconds(self, deadline: float) -> float:
        """Return the seconds to wait for a message, or 0 to check the connection. Raise TimeoutError at `deadline`."""
        if self._is_closed:
            raise ValueError("This subscription is closed.")
        # A check that is due comes first, or a caller that polls with no timeout would never reconnect.
        if self._next_check_time > time.monotonic() >= deadline:
            raise TimeoutError("No message arrived within the timeout.")
        return max(0, min(deadline, self._next_check_time) - time.monotonic())

    def close(self) -> None:
        """Unsubscribe, and end any iteration."""
        self._is_closed = True
        self._disconnect()


def _get_deadline(timeout: float | timedelta | None) -> float:
    return math.inf if timeout is None else time.monotonic() + values.parse_seconds(timeout, "timeout")


class Subscriber(_BaseSubscriber):
    """Receives messages, by iteration or by `get`. Close it, preferably by using it as a context manager."""

    def __init__(self, channels: tuple[str, ...], store: str | None) -> None:
        super().__init__(channels, store)
        self._connect()

    def get(self, timeout: float | timedelta | None = None) -> Message:
        """Return the next message. Raise TimeoutError if none arrives in `timeout` seconds (None: no limit)."""
        deadline = _get_deadline(timeout)
        while not self._messages:
            self._read_messages()
            if self._messages:
                break
            wait_seconds = self._get_wait_seconds(deadline)
            if not wait_seconds:
                self._check_connection()
            elif self._subscription:
                wait([self._subscription], wait_seconds)
            else:
                time.sleep(wait_seconds)
        return self._messages.popleft()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if self._is_closed:
            raise StopIteration
        return self.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncSubscriber(_BaseSubscriber):
    """An async Subscriber. It subscribes when it is awaited, entered or first read. Waiting takes no thread."""

    _is_started = False

    async def get(self, timeout: float | timedelta | None = None) -> Message:
        """Return the next message. Raise TimeoutError if none arrives in `timeout` seconds (None: no limit)."""
        deadline = _get_deadline(timeout)
        await self.__aenter__()
        while not self._messages:
            self._read_messages()
            if self._messages:
                break
            wait_seconds = self._get_wait_seconds(deadline)
            if not wait_seconds:
                await self._run_in_thread(self._check_connection)
            elif self._subscription:
                await _wait_until_readable(self._subscription.fileno(), wait_seconds)
            else:
                await asyncio.sleep(wait_seconds)
        return self._messages.popleft()

    async def _run_in_thread(self, function: Callable[[], None]) -> None:
        future = asyncio.ensure_future(asyncio.to_thread(function))
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError:
            # The thread is still using the connection.
            await asyncio.wait([future])
            raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if self._is_closed:
            raise StopAsyncIteration
        return await self.get()

    def __await__(self) -> Any:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._is_started:
            await self._run_in_thread(self._connect)
            self._is_started = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()


async def _wait_until_readable(descriptor: int, timeout: float) -> None:
    """Return once the file `descriptor` is readable, or after `timeout` seconds."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def subscribe(*channels: str, store: str | None = None) -> Subscriber:
    """Return a subscriber that is already subscribed to `channels`, and reconnects by itself."""
    return Subscriber(channels, store)


def asubscribe(*channels: str, store: str | None = None) -> AsyncSubscriber:
    """Return an async subscriber of `channels`, for `async with`, `async for` and `await get()`."""
    return AsyncSubscriber(channels, store)
