"""Another group's pickup, while 500,000 jobs of 10 ms go through one group two at a time."""

import time

from tests.benchmarks import BenchmarkError, flow
from tests.benchmarks.job import SLEEP_SECONDS
from tests.benchmarks.workload import Target, Workload

CAP = 2


def build_workload(priority):
    def run(trial):
        trial.eddyq["LIMITS"] = {"tenant:*": {"CONCURRENCY": CAP}}
        count = trial.scaled(500_000)
        trial.call(flow.enqueue_for_tenants, kind="unrecorded-sleep", start=0, stop=count, groups=1, priority=priority)
        probes = flow.Probes(trial, first=0)
        launched = time.monotonic()
        with trial.run_workers("def", probes.stop, has_unrecorded_jobs=True):
            figures = probes.measure()
        capped = trial.succeeded() - probes.stop
        allowed = CAP * (time.monotonic() - launched) / SLEEP_SECONDS
        if not 0 < capped <= allowed:
            raise BenchmarkError(f"The capped group ran {capped} jobs, where 1 to {allowed:.0f} were expected.")
        return figures

    return Workload(run, (Target(flow.LATENCY, at_most=10),))


VARIANTS = {"": build_workload(0), "-priority": build_workload(flow.HIGHER_PRIORITY)}
