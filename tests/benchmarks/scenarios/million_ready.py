"""A backlog of a million jobs, drained to the end."""

from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload


def run(trial):
    return {RATE: trial.drain("def", trial.scaled(1_000_000))}


WORKLOAD = Workload(run, (Target(RATE, at_least=0.8, against=PLAIN_DRAIN),), big=True)
