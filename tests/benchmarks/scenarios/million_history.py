"""The plain drain, beside a million finished jobs and a million future ones."""

from datetime import UTC, datetime, timedelta

from tests.benchmarks.flow import enqueue_task_calls
from tests.benchmarks.measures import drain
from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload


def enqueue_for_tomorrow(queue, count):
    later = queue.plain.using(run_after=datetime.now(UTC) + timedelta(days=1))
    yield from enqueue_task_calls(queue, later, 0, count)


def run(trial):
    count = trial.scaled(1_000_000)
    trial.drain("def", count)
    trial.call(enqueue_for_tomorrow, count=count)
    trial.store.simulate_maintenance()
    return drain(trial)


WORKLOAD = Workload(run, (Target(RATE, at_least=0.8, against=PLAIN_DRAIN),), big=True)
