"""Bulk enqueues for Redis inside transactions, and the relay of the rows that an outage of Redis left."""

import time

from tests.benchmarks.job import BULK_SIZE, TEXT
from tests.benchmarks.measures import beside
from tests.benchmarks.workload import RATE

RELAYED_AFTER = 1


def enqueue_in_transactions(queue, count):
    """Returns the seconds taken, commits and pushes included."""
    from django.db import transaction

    began = time.monotonic()
    for first in range(0, count, BULK_SIZE):
        with transaction.atomic():
            yield queue.enqueue_bulk("def", range(first, min(first + BULK_SIZE, count)), TEXT)
    return time.monotonic() - began


def time_pushes(queue, count):
    # One call first, so that connecting is not counted.
    yield from enqueue_in_transactions(queue, 1)
    return (yield from enqueue_in_transactions(queue, count))


def measure_push(trial):
    return {RATE: trial.backlog / trial.call(time_pushes, count=trial.backlog)}


def measure_relay(trial):
    with trial.through_proxy() as proxy:
        proxy.refuse_connections()
        trial.call(enqueue_in_transactions, count=trial.backlog)
    time.sleep(RELAYED_AFTER)
    return {RATE: trial.drain_prefilled("def", trial.backlog)}


VARIANTS = {
    "-bulk": beside("bulk", measure_push, store="redis"),
    "-relay": beside("drain", measure_relay, store="redis"),
}
