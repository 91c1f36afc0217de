"""dramatiq with one thread and a prefetch of 1,000. It keeps no history and has no bulk call."""

import asyncio
import os
import signal

import dramatiq
import uvloop
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

from tests.benchmarks.ledger import record

SPEC = {
    "store": "redis",
    "requirements": ["dramatiq~=2.2.0", "redis[hiredis]~=8.2.0", "uvloop~=0.24.0"],
    "worker": ["-m", "tests.benchmarks.contenders.dramatiq"],
    "unfinished": "return redis.call('EXISTS', 'dramatiq:default.msgs')",
    "backlog": 10_000,
}

broker = RedisBroker(url=os.environ["BENCH_URL"])
dramatiq.set_broker(broker)


@dramatiq.actor
def plain(number, text):
    record(number)


@dramatiq.actor
async def coroutine(number, text):
    record(number)


TASKS = {"def": plain, "async": coroutine}


def enqueue(kind, number, text):
    TASKS[kind].send(number, text)


def enqueue_bulk(kind, numbers, text):
    for number in numbers:
        enqueue(kind, number, text)


def work(kind):
    if kind == "async":
        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
        broker.add_middleware(AsyncIO())
    worker = dramatiq.Worker(broker, worker_threads=1)
    worker.queue_prefetch = 1_000
    worker.start()
    signal.pause()


if __name__ == "__main__":
    work(os.environ["BENCH_KIND"])
