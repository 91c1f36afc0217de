"""One batch of 100,000 jobs and its callback, against as many plain jobs. Two worker processes drain each."""

from tests.benchmarks.job import TEXT
from tests.benchmarks.workload import RATE, Target, Workload

JOBS = 100_000
TWO_WORKERS = ("--processes", "2")


def enqueue_as_a_batch(queue, count):
    members = (queue.plain.prepare(number, TEXT) for number in range(count))
    yield queue.enqueue_batch(members, on_complete=queue.plain.prepare(count, TEXT))


def batched(trial):
    count = trial.scaled(JOBS)
    trial.call(enqueue_as_a_batch, count=count)
    return {RATE: trial.drain_prefilled("def", count + 1, *TWO_WORKERS)}


def plain(trial):
    return {RATE: trial.drain("def", trial.scaled(JOBS), *TWO_WORKERS)}


VARIANTS = {
    "-baseline": Workload(plain),
    "": Workload(batched, (Target(RATE, at_least=0.5, against="batch-baseline"),)),
}
