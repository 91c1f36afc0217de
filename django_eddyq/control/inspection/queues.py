"""Counts the jobs of each queue, and summarizes the queues and the stores."""

from dataclasses import dataclass

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.control.inspection.rules import rules
from django_eddyq.control.inspection.workers import list_live_workers
from django_eddyq.control.outages import query_all_stores, tolerating_outages
from django_eddyq.domain import values
from django_eddyq.domain.jobs import QueueStats
from django_eddyq.domain.limits import Limit
from django_eddyq.stores.registry import list_stores

COUNT_LIMIT = 100_000  # Jobs per queue and state.
REDUCED_COUNT_LIMIT = 10_000
MAX_QUEUES_AT_FULL_LIMIT = 4


def stats(most: int | None = None) -> dict[str, QueueStats]:
    """Return the job counts of every declared queue, and of any other that still has jobs.

    The database has to scan its rows. With `most`, it stops at that count and lists the state in `at_least`.
    """
    limit = None if most is None else values.parse_count(most, "most")
    totals = {queue: QueueStats() for queue in get_config().queues}
    for store_stats in query_all_stores(lambda store: store.stats.count_jobs_by_state(limit)).values():
        for queue, queue_stats in store_stats.items():
            totals[queue] = totals.get(queue, QueueStats()) + queue_stats
    return totals


def get_bounded_stats() -> dict[str, QueueStats]:
    """Return `stats()` with a count limit that keeps it fast."""
    return stats(COUNT_LIMIT if len(get_config().queues) <= MAX_QUEUES_AT_FULL_LIMIT else REDUCED_COUNT_LIMIT)


@dataclass(frozen=True)
class QueueStatus:
    name: str
    store: str
    stats: QueueStats
    limit: Limit
    workers: int  # The number of live processes that serve it.
    declared: bool
    store_down: bool  # If True, `stats` lacks the jobs in that store.

    @property
    def paused(self) -> bool:
        return self.limit.paused


@dataclass(frozen=True)
class StoreStatus:
    name: str
    description: str  # Its address, without any password.
    error: str | None  # None while the store is available.


@dataclass(frozen=True)
class Overview:
    queues: list[QueueStatus]
    stores: list[StoreStatus]
    workers: int  # The number of live processes.


def overview() -> Overview:
    """Return the status of every queue and store, with bounded counts. An unavailable store does not raise."""
    config = get_config()
    with tolerating_outages() as outages:
        stats_by_queue = get_bounded_stats()
        current_rules = rules()
        live_workers = list_live_workers()
    queues = []
    for name, queue_stats in stats_by_queue.items():
        store_name = config.get_queue(name).store
        queues.append(
            QueueStatus(
                name=name,
                store=store_name,
                stats=queue_stats,
                limit=current_rules.of_queue(name),
                workers=sum(name in worker.queues for worker in live_workers),
                declared=name in config.queues,
                store_down=store_name in outages,
            )
        )
    uses_memory_store = any(queue.store == MEMORY_STORE_NAME for queue in queues)
    stores = [
        StoreStatus(store.name, str(store), outages.get(store.name))
        for store in list_stores()
        if store.name != MEMORY_STORE_NAME or uses_memory_store
    ]
    return Overview(queues, stores, len(live_workers))
