"""A long drain, against the same by a worker that neither sums nor writes its roll-ups."""

from tests.benchmarks.workload import RATE, Target, Workload

JOBS = 200_000  # Long enough for the roll-ups to be written during it.


def drain(trial):
    return {RATE: trial.drain("def", trial.scaled(JOBS))}


def drain_without_metrics(trial):
    trial.variables = {"BENCH_NO_ROLL_UPS": "1"}
    return drain(trial)


VARIANTS = {
    "-baseline": Workload(drain_without_metrics),
    "": Workload(drain, (Target(RATE, at_least=0.95, against="roll-ups-baseline"),)),
}
