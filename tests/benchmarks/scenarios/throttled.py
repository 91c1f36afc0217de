"""Another group's pickup, beside many groups that have each spent their one token and have a job waiting."""

from tests.benchmarks import flow
from tests.benchmarks.workload import Target, Workload


def build_workload(groups, priority=0):
    def run(trial):
        trial.eddyq["LIMITS"] = {"tenant:*": {"RATE": "1/h", "BURST": 1}}
        count = trial.scaled(groups)
        # A group's two jobs share a number, so the ledger fails the run if a limit lets the second through.
        for _ in range(2):
            trial.call(flow.enqueue_for_tenants, kind="def", start=0, stop=count, groups=count, priority=priority)
        probes = flow.Probes(trial, first=count)
        with trial.run_workers("def", probes.stop):
            return probes.measure()

    return Workload(run, (Target(flow.LATENCY, at_most=20),))


VARIANTS = {
    "-10k": build_workload(10_000),
    "-10k-priority": build_workload(10_000, flow.HIGHER_PRIORITY),
    "-100k": build_workload(100_000),
    "-100k-priority": build_workload(100_000, flow.HIGHER_PRIORITY),
}
