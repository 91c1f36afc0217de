"""Inserting a row for each job: by `bulk_create` in chunks of 500, against `save()` job by job."""

from functools import partial

from tests.benchmarks import BenchmarkError
from tests.benchmarks.workload import RATE, Target, Workload

JOBS = 20_000


def enqueue_inserts(queue, name, count):
    from tests.benchmarks import live_tasks

    yield queue.enqueue_many(getattr(live_tasks, name).prepare(number) for number in range(count))


def count_rows(queue):
    from django.contrib.contenttypes.models import ContentType

    yield (rows := ContentType.objects.filter(app_label="benchmark").count())
    return rows


def run(name, trial):
    count = trial.scaled(JOBS)
    trial.call(enqueue_inserts, name=name, count=count)
    rate = trial.drain_prefilled("def", count)
    if (rows := trial.call(count_rows)) != count:
        raise BenchmarkError(f"{count} jobs inserted {rows} rows.")
    return {RATE: rate}


VARIANTS = {
    "-baseline": Workload(partial(run, "insert_one")),
    "": Workload(partial(run, "insert_many"), (Target(RATE, at_least=5, against="chunk-baseline"),)),
}
