"""From the start of an enqueue to the return of `result()`, with an idle worker."""

import time
from statistics import median, quantiles

from tests.benchmarks.flow import LATENCY
from tests.benchmarks.job import TEXT
from tests.benchmarks.measures import PICKUP_INTERVAL, PICKUPS
from tests.benchmarks.workload import Target, Workload


def time_round_trips(queue, start, stop):
    delays = []
    for number in range(start, stop):
        time.sleep(PICKUP_INTERVAL)
        began = time.monotonic()
        yield queue.plain.enqueue(number, TEXT).result(timeout=60)
        delays.append((time.monotonic() - began) * 1e3)
    return delays


def run(trial):
    stop = 1 + trial.scaled(PICKUPS)
    with trial.run_workers("def", stop):
        trial.warm_up("def")
        delays = trial.call(time_round_trips, start=1, stop=stop)
    return {LATENCY: median(delays), "ms, 90th percentile": quantiles(delays, n=10, method="inclusive")[-1]}


VARIANTS = {
    "-postgres": Workload(run, (Target(LATENCY, at_most=5),), store="postgres"),
    "-redis": Workload(run, (Target(LATENCY, at_most=2),), store="redis"),
}
