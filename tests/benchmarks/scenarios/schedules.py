"""10,000 daily schedules: the delay from tick to start with a hundred due at once, and the cost when none is."""

import math
import time
from statistics import median, quantiles

from tests.benchmarks.flow import LATENCY
from tests.benchmarks.job import TEXT
from tests.benchmarks.scenarios import idle
from tests.benchmarks.workload import Target, Workload

SCHEDULES = 10_000
AT_ONCE = 100
WAVES = 5  # A second apart.
NOTICE = 3  # Seconds for the rows to be written, and for the scheduler to see them.
HALF_A_DAY = 43_200


def add_schedules(queue, start, stop, at_once, ahead):
    """The first `at_once` tick in `ahead` seconds, and as many each second after. Returns the time of the first."""
    # Only this process has Django set up. One insert, because `control.add_schedule` would take most of the run.
    from django_eddyq.stores.registry import get_database_store
    from django_eddyq.tasks.schedules import declarations, table

    first, now, rows = math.ceil(time.time() + ahead), get_database_store().get_time(), []
    for index, number in enumerate(range(start, stop)):
        cron = time.strftime("%S %M %H * * *", time.gmtime(first + index // at_once))
        defined = declarations.build_schedule_definition(
            f"daily-{number}", queue.plain.prepare(number, TEXT), cron=cron, timezone="UTC"
        )
        rows.append(table.build_schedule_row(defined, now))
    yield table.get_schedule_queryset().bulk_create(rows, batch_size=1000)
    return first


def add_future_schedules(trial, start, count):
    trial.call(add_schedules, start=start, stop=start + count, at_once=AT_ONCE, ahead=HALF_A_DAY)
    trial.stores["postgres"].update_statistics()


def due(trial):
    at_once = trial.scaled(AT_ONCE)
    stop = 1 + at_once * WAVES
    add_future_schedules(trial, stop, trial.scaled(SCHEDULES) - at_once * WAVES)
    with trial.run_workers("def", stop):
        trial.warm_up("def")
        first = trial.call(add_schedules, start=1, stop=stop, at_once=at_once, ahead=NOTICE)
        first += time.monotonic() - time.time()  # On the ledger's clock.
        trial.wait_until_finished()
    delays = [(start - first - index // at_once) * 1e3 for index, start in enumerate(trial.ledger.starts[1:])]
    return {LATENCY: median(delays), "ms, 90th percentile": quantiles(delays, n=10, method="inclusive")[-1]}


def measure_none_due(trial):
    add_future_schedules(trial, 1, trial.scaled(SCHEDULES))
    return idle.run(trial)


VARIANTS = {
    "-due": Workload(due, (Target(LATENCY, at_most=100),)),
    "-idle": Workload(measure_none_due, idle.WORKLOAD.targets),
}
