"""Every job raises, is logged, and succeeds 10 ms later. The rate counts both attempts."""

from tests.benchmarks import BenchmarkError, client
from tests.benchmarks.measures import beside
from tests.benchmarks.workload import RATE


def run(trial):
    count = trial.scaled(2_000)
    trial.call(client.enqueue_in_bulk, kind="failing-once", start=0, stop=count)
    trial.store.update_statistics()
    # The ledger has an entry for each attempt, and so more than the store has jobs.
    with trial.run_workers("failing-once", 2 * count, has_unrecorded_jobs=True):
        finished = trial.wait_until_finished()
    if (succeeded := trial.succeeded()) != count:
        raise BenchmarkError(f"The store shows {succeeded} of {count} jobs succeeded.")
    return {RATE: 2 * count / (finished - min(trial.ledger.starts))}


WORKLOAD = beside("drain", run)
