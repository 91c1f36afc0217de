"""500,000 jobs pass while an open transaction keeps every dead row from being removed."""

from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload


def run(trial):
    with trial.store.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT count(*) FROM eddyq_job")
        return {RATE: trial.drain("def", trial.scaled(500_000))}


WORKLOAD = Workload(run, (Target(RATE, at_least=0.7, against=PLAIN_DRAIN),), store="postgres", big=True)
