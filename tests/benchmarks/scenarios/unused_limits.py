"""The plain drain, in a project whose limits apply to none of its jobs."""

from tests.benchmarks.measures import drain
from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload


def run(trial):
    trial.eddyq["LIMITS"] = {"tenant:*": {"CONCURRENCY": 2, "RATE": "10/s"}}
    return drain(trial)


WORKLOAD = Workload(run, (Target(RATE, at_least=0.95, against=PLAIN_DRAIN),))
