"""What the flow-control scenarios share: tenants' jobs, and the pickup of others while a limit holds those back."""

import time
from statistics import median, quantiles

from tests.benchmarks import client
from tests.benchmarks.job import BULK_SIZE, TEXT
from tests.benchmarks.measures import PICKUP_INTERVAL, PICKUPS
from tests.benchmarks.trial import SETTLE

LATENCY = "ms"
HIGHER_PRIORITY = 10


def enqueue_for_tenants(queue, kind, start, stop, groups, run_length=1, priority=0):
    """Assigns the jobs to the groups round-robin, `run_length` at a time."""
    chosen = queue.TASKS[kind].using(
        priority=priority, group=lambda number, text: f"tenant:{number // run_length % groups}"
    )
    yield from enqueue_task_calls(queue, chosen, start, stop)


def enqueue_task_calls(queue, task, start, stop):
    for first in range(start, stop, BULK_SIZE):
        yield queue.enqueue_many(task.prepare(number, TEXT) for number in range(first, min(first + BULK_SIZE, stop)))


def enqueue_probes(queue, start, stop):
    queue.TASKS["probe"] = queue.plain.using(group="other")
    return (yield from client.enqueue_singly(queue, "probe", start, stop, PICKUP_INTERVAL))


class Probes:
    """Jobs of a group that has no limit. They take the ledger's numbers from `first` to `stop - 1`."""

    def __init__(self, trial, first):
        self._trial = trial
        self._first = first
        self.stop = first + 1 + trial.scaled(PICKUPS)
        # Behind the whole backlog, so it starts only once the worker has got past all that is held back.
        trial.call(enqueue_probes, start=first, stop=first + 1)
        trial.store.update_statistics()

    def measure(self):
        """Call as soon as the worker is launched. It is steady once all the jobs up to the first probe have started."""
        trial, launched = self._trial, time.monotonic()
        trial.wait_until_started(self._first + 1)
        steady = time.monotonic() - launched
        time.sleep(SETTLE)
        spans = trial.call(enqueue_probes, start=self._first + 1, stop=self.stop)
        trial.wait_until_started(self.stop)
        delays = trial.pickup_delays(self._first + 1, spans)
        # Lets the last outcomes reach the store, and a job that a limit wrongly lets through reach the ledger.
        time.sleep(SETTLE)
        return {
            LATENCY: median(delays),
            "ms, 90th percentile": quantiles(delays, n=10, method="inclusive")[-1],
            "s from launch to steady": steady,
        }
