"""The memory store, where one process enqueues and runs the jobs. It is compared with PostgreSQL."""

import time

from tests.benchmarks import BenchmarkError, client
from tests.benchmarks.ledger import Ledger
from tests.benchmarks.measures import beside, enqueue
from tests.benchmarks.workload import RATE

IN_MEMORY = {"DEFAULT_STORE": "memory", "STORES": {"memory": {"AUTOSTART": False}}}
POLL = 0.005
TIMEOUT = 300


def fill_and_drain(queue, count):
    """Returns when the store first showed every job succeeded."""
    from django_eddyq import Workers, control

    yield from client.enqueue_in_bulk(queue, "def", 0, count)
    last, deadline = queue.plain.enqueue(count, ""), time.monotonic() + TIMEOUT
    with Workers():
        # Counting takes the store's lock, so it is left until the end.
        last.result(TIMEOUT)
        while (asked := time.monotonic()) < deadline:
            if control.stats()["default"].succeeded > count:
                return asked
            time.sleep(POLL)
    raise TimeoutError("The jobs did not all succeed.")


def measure_enqueue(trial):
    trial.eddyq |= IN_MEMORY
    return enqueue(trial)


def measure_drain(trial):
    trial.eddyq |= IN_MEMORY
    path = trial.directory / "ledger"
    ledger = Ledger.create(path, trial.backlog + 1)
    trial.variables["BENCH_LEDGER"] = str(path)
    finished = trial.call(fill_and_drain, count=trial.backlog)
    if set(ledger.runs) != {1}:
        raise BenchmarkError("Some jobs did not run exactly once.")
    return {RATE: ledger.size / (finished - min(ledger.starts))}


VARIANTS = {
    "-enqueue": beside("enqueue", measure_enqueue, store="postgres"),
    "-drain": beside("drain", measure_drain, store="postgres"),
}
