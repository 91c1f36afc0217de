"""Jobs that sleep 10 ms on 32 threads."""

from tests.benchmarks.job import SLEEP_SECONDS
from tests.benchmarks.workload import RATE, Target, Workload

BUSY = "% of slots busy"


def build_sleep_workload(kind, option, slots, count):
    def run(trial):
        rate = trial.drain(kind, trial.scaled(count), option, str(slots))
        # Only the sleep asked for counts as busy: waking late is the worker's overhead.
        return {RATE: rate, BUSY: 100 * rate * SLEEP_SECONDS / slots}

    return Workload(run, (Target(BUSY, at_least=90),), kind=kind)


WORKLOAD = build_sleep_workload("sleep", "--threads", slots=32, count=10_000)
