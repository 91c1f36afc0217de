"""`await task.aenqueue(…)`, one call after another."""

import asyncio
import time

from tests.benchmarks.job import TEXT
from tests.benchmarks.measures import SINGLE_ENQUEUES, beside, measure_median_call


def time_aenqueues(queue, count):
    async def timed(number):
        before = time.monotonic()
        await queue.plain.aenqueue(number, TEXT)
        return before, time.monotonic()

    async def in_turn():
        return [await timed(number) for number in range(count)]

    yield (spans := asyncio.run(in_turn()))
    return spans


def run(trial):
    return measure_median_call(trial.call(time_aenqueues, count=trial.scaled(SINGLE_ENQUEUES)))


WORKLOAD = beside("enqueue", run)
