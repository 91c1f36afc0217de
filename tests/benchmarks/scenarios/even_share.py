"""3,000 jobs of 10 ms land on idle workers, each started by a command of its own."""

from tests.benchmarks import client
from tests.benchmarks.workload import Target, Workload

DEVIATION = "% off an equal share"


def build_share_workload(workers):
    def run(trial):
        count = trial.scaled(3_000)
        with trial.run_workers("signed-sleep", count, workers=workers):
            trial.wait_until_idle()
            trial.call(client.enqueue_in_bulk, kind="signed-sleep", start=0, stop=count)
            trial.wait_until_finished()
        shares = [bytes(trial.ledger.signatures).count(worker) for worker in range(workers)]
        return {DEVIATION: max(100 * abs(share * workers / count - 1) for share in shares)}

    return Workload(run, (Target(DEVIATION, at_most=10),))


VARIANTS = {"-2": build_share_workload(2), "-3": build_share_workload(3)}
