"""What a worker with nothing to do costs, supervisor included."""

import time

from tests.benchmarks.workload import Target, Workload

CPU = "% of a core"
STATEMENTS = "statements/s"
COOL_DOWN = 1


def count_statements(trial):
    return sum(store.count_statements() for store in trial.stores.values())


def run(trial):
    seconds = trial.scaled(10)
    for store in trial.stores.values():
        store.start_counting_statements()
    with trial.run_workers("def", 1):
        trial.warm_up("def")
        time.sleep(COOL_DOWN)
        cpu, statements = trial.worker.cpu_seconds(), count_statements(trial)
        time.sleep(seconds)
        return {
            CPU: 100 * (trial.worker.cpu_seconds() - cpu) / seconds,
            STATEMENTS: (count_statements(trial) - statements) / seconds,
        }


WORKLOAD = Workload(run, (Target(CPU, at_most=1), Target(STATEMENTS, at_most=5)))
