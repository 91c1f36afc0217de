"""celery with the solo pool, no results and no gossip or heartbeats between workers."""

import os

from celery import Celery

from tests.benchmarks.ledger import record

SPEC = {
    "store": "redis",
    "requirements": ["celery[redis]~=5.7.0", "redis[hiredis]~=8.2.0"],
    "worker": ["-m", "tests.benchmarks.contenders.celery"],
    "unfinished": "return redis.call('EXISTS', 'celery', 'unacked')",
    "kinds": ("def",),
    "backlog": 3_000,
}

# This variable outranks any setting, so one inherited from the shell would send the jobs to a real broker.
os.environ["CELERY_BROKER_URL"] = os.environ["BENCH_URL"]
app = Celery()


@app.task(name="plain", ignore_result=True)
def plain(number, text):
    record(number)


def enqueue(kind, number, text):
    plain.delay(number, text)


def enqueue_bulk(kind, numbers, text):
    # It has no bulk call; sharing one producer is the nearest thing.
    with app.producer_or_acquire() as producer:
        for number in numbers:
            plain.apply_async((number, text), producer=producer)


if __name__ == "__main__":
    app.worker_main(["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"])
