"""A drain of 10,000 groups capped at 2, with more jobs each than the cap lets run."""

from tests.benchmarks import flow
from tests.benchmarks.workload import PLAIN_DRAIN, RATE, Target, Workload

JOBS_PER_GROUP = 4


def build_workload(run_length):
    def run(trial):
        trial.eddyq["LIMITS"] = {"tenant:*": {"CONCURRENCY": 2}}
        groups = trial.scaled(10_000)
        count = groups * JOBS_PER_GROUP
        trial.call(flow.enqueue_for_tenants, kind="def", start=0, stop=count, groups=groups, run_length=run_length)
        return {RATE: trial.drain_prefilled("def", count)}

    return Workload(run, (Target(RATE, at_least=0.5, against=PLAIN_DRAIN),))


# With a group's jobs next to each other, every claim meets the cap.
VARIANTS = {"": build_workload(1), "-clustered": build_workload(JOBS_PER_GROUP)}
