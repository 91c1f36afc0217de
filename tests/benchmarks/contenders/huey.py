"""huey with two threads. It neither acknowledges jobs nor keeps history, and has no bulk call."""

import os

from huey import RedisHuey

from tests.benchmarks.ledger import record

SPEC = {
    "store": "redis",
    "requirements": ["huey~=3.6.0", "redis[hiredis]~=8.2.0"],
    "worker": ["-m", "tests.benchmarks.contenders.huey"],
    "unfinished": "return redis.call('EXISTS', 'huey.redis.bench')",
    "kinds": ("def",),
    "backlog": 10_000,
}

huey = RedisHuey("bench", url=os.environ["BENCH_URL"], results=False)


@huey.task()
def plain(number, text):
    record(number)


def enqueue(kind, number, text):
    plain(number, text)


def enqueue_bulk(kind, numbers, text):
    for number in numbers:
        plain(number, text)


if __name__ == "__main__":
    # huey names a task after its module, which here would be __main__.
    from tests.benchmarks.contenders.huey import huey as imported

    imported.create_consumer(workers=2, periodic=False).run()
