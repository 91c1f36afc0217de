"""Enforces a queue's CAPACITY at enqueue.

Only the memory store locks its backlog, so only there is the bound exact. Elsewhere the count takes no lock, so that
callers' transactions never wait for one another.
"""

import time
from collections import Counter
from collections.abc import Sequence

from django_eddyq.conf import get_config
from django_eddyq.domain.errors import QueueFull
from django_eddyq.domain.jobs import EnqueueResult, NewJob
from django_eddyq.stores.client import StoreClient
from django_eddyq.stores.registry import get_client, get_store, prepare_for_write

RECHECK_INTERVAL_SECONDS = 0.002


def enqueue_within_capacity(client: StoreClient, jobs: Sequence[NewJob]) -> EnqueueResult:
    """Enqueue all of `jobs`, or raise QueueFull if a queue still lacks the capacity after its `capacity_wait`."""
    bounded_queues = {attributes.queue for attributes, _ in jobs} & get_config().bounded_queues
    if not bounded_queues:
        return client.enqueue(jobs)
    client = get_client(client.name)  # A test may have overridden it since the caller obtained it.
    prepare_for_write(client)
    deadline = time.monotonic() + min(_get_capacity_timeout(queue, jobs) for queue in bounded_queues)
    while True:
        with get_store(client.name).jobs.lock_backlog():
            try:
                for queue in bounded_queues:
                    _require_capacity(client, queue, jobs)
                return client.enqueue(jobs)
            except QueueFull:
                if time.monotonic() >= deadline:
                    raise
        time.sleep(RECHECK_INTERVAL_SECONDS)


def _get_capacity_timeout(queue: str, jobs: Sequence[NewJob]) -> float:
    """Return the seconds to wait for capacity in `queue`: 0 if `jobs` would exceed it even when the queue is empty."""
    queue_config = get_config().get_queue(queue)
    unkeyed_count = sum(attributes.queue == queue and not attributes.key for attributes, _ in jobs)
    return queue_config.capacity_wait if unkeyed_count <= (queue_config.capacity or 0) else 0


def _require_capacity(client: StoreClient, queue: str, jobs: Sequence[NewJob]) -> None:
    capacity = get_config().get_queue(queue).capacity or 0
    key_counts = Counter(attributes.key for attributes, _ in jobs if attributes.queue == queue)
    unkeyed_count = key_counts.pop("", 0)
    new_count = unkeyed_count + len(key_counts)
    backlog_count = client.count_backlog(queue, capacity)
    if backlog_count + new_count <= capacity:
        return
    # A duplicate of a unique job uses no capacity.
    new_count -= len(client.get_unique_key_owners(list(key_counts)))
    if new_count and backlog_count + new_count > capacity:
        raise QueueFull(
            f"Queue {queue!r} has room for {max(0, capacity - backlog_count)} more job(s), not {new_count}. "
            f'Try again later, or raise EDDYQ["QUEUES"]["{queue}"]["CAPACITY"], which is {capacity}.'
        )
