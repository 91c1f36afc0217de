"""Jobs that run one ORM query, with CONN_MAX_AGE=0 for every Django contender."""

from tests.benchmarks.workload import BEST_PEER, RATE, Target, Workload


def run(trial):
    # Reconnecting makes these jobs several times slower than plain ones.
    return {RATE: trial.drain("orm", max(2, trial.backlog // 4))}


WORKLOAD = Workload(run, (Target(RATE, at_least=2, against=BEST_PEER),), kind="orm", peers=True)
