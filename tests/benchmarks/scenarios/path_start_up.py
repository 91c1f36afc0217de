"""From launching `runworkers` on a backlog to its first job, against a process that only sets Django up."""

import time

from tests.benchmarks import client
from tests.benchmarks.workload import Target, Workload


def do_nothing(queue):
    yield from ()
    return time.monotonic()


def bare(trial):
    launched = time.monotonic()
    return {"s": trial.call(do_nothing) - launched}


def first_job(trial):
    trial.call(client.enqueue_in_bulk, kind="def", start=0, stop=trial.backlog)
    trial.store.update_statistics()
    with trial.run_workers("def", trial.backlog):
        launched = time.monotonic()
        trial.wait_until_finished()
    return {"s": min(trial.ledger.starts) - launched}


VARIANTS = {"-baseline": Workload(bare), "": Workload(first_job, (Target("s", against="path-start-up-baseline"),))}
