"""chancy on uvloop, with eager polling, no plugins, and outcomes written every 10 ms instead of every second."""

import logging
import os

import uvloop
from chancy import Chancy, Queue, Worker, job

from tests.benchmarks.ledger import record

SPEC = {
    "store": "postgres",
    "requirements": ["chancy~=0.26.0", "psycopg[binary,pool]~=3.3.0", "uvloop~=0.24.0"],
    "worker": ["-m", "tests.benchmarks.contenders.chancy"],
    "unfinished": "SELECT EXISTS (SELECT FROM chancy_jobs WHERE state IN ('pending', 'running'))",
    "succeeded": "SELECT count(*) FROM chancy_jobs WHERE state = 'succeeded'",
    "pickup_kind": "async",
    "backlog": 10_000,
}
QUEUES = [
    Queue("def", concurrency=250, executor=Chancy.Executor.Threaded, eager_polling=True),
    Queue("async", concurrency=1000, executor=Chancy.Executor.Async, eager_polling=True),
]

app = Chancy(os.environ["BENCH_URL"], no_default_plugins=True, log=logging.getLogger("chancy"))


@job(queue="def")
def plain(number, text):
    record(number)


@job(queue="async")
async def coroutine(number, text):
    record(number)


JOBS = {"def": plain.job, "async": coroutine.job}


async def connect():
    await app.__aenter__()


async def install():
    await app.migrate()
    for queue in QUEUES:
        await app.declare(queue)


def enqueue(kind, number, text):
    return app.push(JOBS[kind].with_kwargs(number=number, text=text))


async def enqueue_bulk(kind, numbers, text):
    async for _ in app.push_many([JOBS[kind].with_kwargs(number=number, text=text) for number in numbers]):
        pass


async def work():
    worker = Worker(app)
    worker.send_outgoing_interval = 0.01
    async with app, worker:
        await worker.wait_for_shutdown()


if __name__ == "__main__":
    uvloop.run(work())
