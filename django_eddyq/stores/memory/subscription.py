"""A Subscription within one process. It has a socket, so that a thread can wait for it together with other sockets."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

from django_eddyq.stores.notifications import Subscription, Topic
from django_eddyq.stores.wakeup_socket import WakeupSocket


class MemorySubscription(Subscription):
    """`lock` is the store's. The caller of `deliver` holds it, and `on_close` is called under it."""

    is_live = True

    def __init__(
        self, topic: Topic, lock: AbstractContextManager[object], on_close: Callable[[MemorySubscription], None]
    ) -> None:
        self.topic = topic
        self._lock = lock
        self._on_close = on_close
        self._payloads: set[str] = set()
        self._wakeup_socket = WakeupSocket()

    def deliver(self, payloads: Collection[str]) -> None:
        if payloads and not self._payloads:
            self._wakeup_socket.notify()
        self._payloads.update(payloads)

    def fileno(self) -> int:
        return self._wakeup_socket.fileno()

    def read(self) -> Collection[str]:
        with self._lock:
            self._wakeup_socket.clear()
            payloads, self._payloads = self._payloads, set()
        return payloads

    def close(self) -> None:
        with self._lock:
            self._on_close(self)
        self._wakeup_socket.close()
