"""One generator and one live reader in another process: items a second, and the delay of an item that comes alone."""

import time
from statistics import median, quantiles

from tests.benchmarks import BenchmarkError
from tests.benchmarks.flow import LATENCY
from tests.benchmarks.measures import PICKUP_INTERVAL, PICKUPS
from tests.benchmarks.workload import Target, Workload

ITEMS = 100_000
ITEM_RATE = "items/s"


def read_burst_stream(queue, count):
    """Returns the seconds from the enqueue to the stream's end."""
    from tests.benchmarks.live_tasks import yield_burst

    yield list(yield_burst.enqueue(0, 1).stream(timeout=60))  # Both ends connect.
    began = time.monotonic()
    indexes = [index for index, _ in yield_burst.enqueue(1, count).stream(timeout=60)]
    elapsed = time.monotonic() - began
    if indexes != list(range(count)):
        raise BenchmarkError("Items were lost, repeated or out of order.")
    return elapsed


def read_slow_stream(queue, count):
    """Returns the milliseconds from each yield to its arrival."""
    from tests.benchmarks.live_tasks import yield_slowly

    yield (job := yield_slowly.enqueue(0, count, PICKUP_INTERVAL))
    return [(time.monotonic() - yielded) * 1e3 for yielded in job.stream(timeout=60)]


def throughput(trial):
    count = min(trial.scaled(ITEMS), ITEMS)  # The default stream_limit.
    with trial.run_workers("def", 2):
        return {ITEM_RATE: count / trial.call(read_burst_stream, count=count)}


def measure_item_latency(trial):
    with trial.run_workers("def", 1):
        delays = trial.call(read_slow_stream, count=trial.scaled(PICKUPS))
    return {LATENCY: median(delays), "ms, 90th percentile": quantiles(delays, n=10, method="inclusive")[-1]}


VARIANTS = {
    "-throughput": Workload(throughput, (Target(ITEM_RATE, at_least=20_000),)),
    "-lone-item": Workload(measure_item_latency, (Target(LATENCY, at_most=10),)),
}
