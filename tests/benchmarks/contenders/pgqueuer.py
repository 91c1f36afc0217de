"""pgqueuer on asyncpg and uvloop. It runs only coroutines, so a `def` handler goes through `to_thread`."""

import asyncio
import json
import os

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager

from tests.benchmarks.ledger import record

SPEC = {
    "store": "postgres",
    "requirements": ["pgqueuer~=2.5.0", "asyncpg~=0.32.0", "uvloop~=0.24.0"],
    "worker": ["-m", "tests.benchmarks.contenders.pgqueuer"],
    "unfinished": "SELECT EXISTS (SELECT FROM pgqueuer)",
    "succeeded": "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'",
    "pickup_kind": "async",
}
BATCH_SIZES = {"def": 500, "async": 1000}

producer: Queries


def plain(number, text):
    record(number)


async def in_thread(job):
    await asyncio.to_thread(plain, *json.loads(job.payload))


async def coroutine(job):
    number, _text = json.loads(job.payload)
    record(number)


async def connect():
    global producer
    # A pool would add a reset query to every enqueue.
    producer = Queries.from_asyncpg_connection(await asyncpg.connect(os.environ["BENCH_URL"]))


def install():
    return producer.install()


def enqueue(kind, number, text):
    return producer.enqueue(kind, json.dumps([number, text]).encode())


def enqueue_bulk(kind, numbers, text):
    payloads = [json.dumps([number, text]).encode() for number in numbers]
    return producer.enqueue([kind] * len(payloads), payloads, [0] * len(payloads))


async def work(kind):
    async with asyncpg.create_pool(os.environ["BENCH_URL"], min_size=4, max_size=4) as pool:
        manager = QueueManager(Queries.from_asyncpg_pool(pool))
        manager.entrypoint(kind)(in_thread if kind == "def" else coroutine)
        await manager.run(batch_size=BATCH_SIZES[kind])


if __name__ == "__main__":
    uvloop.run(work(os.environ["BENCH_KIND"]))
