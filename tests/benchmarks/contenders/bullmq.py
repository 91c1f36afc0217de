"""bullmq on uvloop, 25 jobs at a time. It runs only coroutines, so a `def` handler goes through `to_thread`."""

import asyncio
import os

import uvloop
from bullmq import Queue, Worker

from tests.benchmarks.ledger import record

SPEC = {
    "store": "redis",
    "requirements": ["bullmq~=3.4.0", "redis[hiredis]~=8.2.0", "uvloop~=0.24.0"],
    "worker": ["-m", "tests.benchmarks.contenders.bullmq"],
    "unfinished": "return redis.call('EXISTS', 'bull:bench:wait', 'bull:bench:active')",
    "succeeded": "return redis.call('ZCARD', 'bull:bench:completed')",
    "pickup_kind": "async",
    "backlog": 10_000,
}

producer: Queue


def plain(number, text):
    record(number)


async def in_thread(job, token):
    await asyncio.to_thread(plain, *job.data)


async def coroutine(job, token):
    record(job.data[0])


async def connect():
    global producer
    producer = Queue("bench", {"connection": os.environ["BENCH_URL"]})


def enqueue(kind, number, text):
    return producer.add(kind, [number, text])


def enqueue_bulk(kind, numbers, text):
    return producer.addBulk([{"name": kind, "data": [number, text]} for number in numbers])


async def work(kind):
    options = {"connection": os.environ["BENCH_URL"], "concurrency": 25, "autorun": False}
    await Worker("bench", in_thread if kind == "def" else coroutine, options).run()


if __name__ == "__main__":
    uvloop.run(work(os.environ["BENCH_KIND"]))
