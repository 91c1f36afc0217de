"""A drain of jobs that each have a unique key."""

from tests.benchmarks import flow
from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload


def enqueue_with_keys(queue, count):
    yield from flow.enqueue_task_calls(
        queue, queue.plain.using(unique=lambda number, text: f"order:{number}"), 0, count
    )


def run(trial):
    trial.call(enqueue_with_keys, count=trial.backlog)
    return {RATE: trial.drain_prefilled("def", trial.backlog)}


WORKLOAD = Workload(run, (Target(RATE, at_least=0.5, against=PLAIN_DRAIN),))
