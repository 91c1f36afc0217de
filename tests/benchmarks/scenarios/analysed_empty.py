"""A backlog lands on a worker whose statistics and plans date from when the table was empty."""

from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload


def run(trial):
    count = trial.backlog
    trial.store.execute("ALTER TABLE eddyq_job SET (autovacuum_enabled = false)")
    trial.store.execute("VACUUM ANALYZE")
    with trial.run_workers("def", 1 + count):
        trial.warm_up("def")
        return {RATE: trial.drain_with_running_workers(1, 1 + count)}


WORKLOAD = Workload(run, (Target(RATE, at_least=0.9, against=PLAIN_DRAIN),), store="postgres")
