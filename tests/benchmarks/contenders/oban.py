"""oban on uvloop. It runs only coroutines, so a `def` handler goes through `to_thread`."""

import asyncio
import os

import uvloop
from oban import Oban, schema, worker

from tests.benchmarks.ledger import record

SPEC = {
    "store": "postgres",
    "requirements": ["oban~=0.7.0", "psycopg[binary,pool]~=3.3.0", "uvloop~=0.24.0"],
    "worker": ["-c", "from tests.benchmarks.contenders.oban import main; main()"],
    "unfinished": "SELECT EXISTS (SELECT FROM oban_jobs WHERE state IN ('available', 'executing'))",
    "succeeded": "SELECT count(*) FROM oban_jobs WHERE state = 'completed'",
    "pickup_kind": "async",
    "backlog": 10_000,
    "analysed": False,
}

pool = producer = None


def plain(number, text):
    record(number)


@worker()
class InThread:
    async def process(self, job):
        await asyncio.to_thread(plain, **job.args)


@worker()
class Coroutine:
    async def process(self, job):
        record(job.args["number"])


WORKERS = {"def": InThread, "async": Coroutine}


async def connect():
    global pool, producer
    pool = await Oban.create_pool(os.environ["BENCH_URL"])
    producer = Oban(pool=pool)


def install():
    return schema.install(pool)


def enqueue(kind, number, text):
    return producer.enqueue(WORKERS[kind].new({"number": number, "text": text}))


def enqueue_bulk(kind, numbers, text):
    return producer.enqueue_many(WORKERS[kind].new({"number": number, "text": text}) for number in numbers)


async def work():
    async with Oban(pool=await Oban.create_pool(os.environ["BENCH_URL"]), queues={"default": 2000}):
        await asyncio.Event().wait()


def main():
    uvloop.run(work())
