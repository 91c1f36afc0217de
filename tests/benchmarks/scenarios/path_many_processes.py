"""A backlog lands on 16 idle worker processes, against one. They start first, or the quickest would do it all."""

from functools import partial

from tests.benchmarks.workload import RATE, Target, Workload


def run(trial, processes):
    count = trial.backlog
    with trial.run_workers("def", count, "--processes", str(processes)):
        trial.wait_until_ready()
        return {RATE: trial.drain_with_running_workers(0, count)}


VARIANTS = {
    "-baseline": Workload(partial(run, processes=1)),
    "": Workload(partial(run, processes=16), (Target(RATE, against="path-many-processes-baseline"),)),
}
