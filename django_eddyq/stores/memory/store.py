"""MemoryStore: one object for each store interface, over one MemoryState."""

from collections.abc import Callable, Sequence

from django_eddyq.stores.clock import Clock
from django_eddyq.stores.interfaces import ExternalStore, Store
from django_eddyq.stores.memory.batches import MemoryBatches
from django_eddyq.stores.memory.claims import MemoryClaims
from django_eddyq.stores.memory.inspector import MemoryInspector
from django_eddyq.stores.memory.jobs import MemoryJobs
from django_eddyq.stores.memory.leases import MemoryLeases
from django_eddyq.stores.memory.maintenance import MemoryMaintenance
from django_eddyq.stores.memory.notifier import MemoryNotifier
from django_eddyq.stores.memory.state import MemoryState
from django_eddyq.stores.memory.stats import MemoryStats
from django_eddyq.stores.memory.streams import MemoryStreams


class MemoryStore(ExternalStore):
    """After jobs are inserted, each of `enqueue_listeners` is called with the store and the jobs' queue names."""

    def __init__(
        self, name: str, clock: Clock, enqueue_listeners: Sequence[Callable[[Store, set[str]], None]] = ()
    ) -> None:
        super().__init__(name, clock)
        self._enqueue_listeners = enqueue_listeners
        self.state = MemoryState(self.get_time, lambda notifications: self.notifier.notify_workers(notifications))
        self.jobs = MemoryJobs(self.state, self._call_enqueue_listeners)
        self.claims = MemoryClaims(self.state)
        self.batches = MemoryBatches(self.state)
        self.streams = MemoryStreams(self.state)
        self.leases = MemoryLeases(self.state)
        self.maintenance = MemoryMaintenance(self.state)
        self.stats = MemoryStats(self.state)
        self.notifier = MemoryNotifier(self.state)
        self.inspector = MemoryInspector(self.state)

    def __str__(self) -> str:
        return self.name

    def get_time(self) -> int:
        return self.clock.get_time()

    def _call_enqueue_listeners(self, queues: set[str]) -> None:
        for listener in self._enqueue_listeners:
            listener(self, queues)
