"""Jobs that sleep 10 ms on 500 async slots."""

import asyncio
import time
from dataclasses import replace

from tests.benchmarks.job import SLEEP_SECONDS
from tests.benchmarks.scenarios.sleeping_threads import build_sleep_workload

SLOTS, SLEEP_COUNT = 500, 200
QUEUED = build_sleep_workload("async-sleep", "--async-slots", slots=SLOTS, count=SLOTS * SLEEP_COUNT)


async def measure_bare_asyncio():
    """The same figure for coroutines that do nothing but sleep."""

    async def sleep_once():
        for _ in range(SLEEP_COUNT):
            await asyncio.sleep(SLEEP_SECONDS)

    began = time.monotonic()
    await asyncio.gather(*(sleep_once() for _ in range(SLOTS)))
    return 100 * SLEEP_COUNT * SLEEP_SECONDS / (time.monotonic() - began)


def run(trial):
    return QUEUED.run(trial) | {"% busy in bare asyncio": asyncio.run(measure_bare_asyncio())}


WORKLOAD = replace(QUEUED, run=run)
