"""32 processes commit transactions of one row and one job, against the row alone. On Redis this is the outbox."""

import multiprocessing
import time
from functools import partial

from tests.benchmarks.job import TEXT
from tests.benchmarks.workload import Target, Workload

CONNECTIONS = 32
COMMITS = "transactions/s"


def commit_concurrently(queue, each, with_job):
    """Returns the seconds from when all had connected until the last had finished."""
    from django.contrib.contenttypes.models import ContentType
    from django.db import transaction

    forking = multiprocessing.get_context("fork")
    together = forking.Barrier(CONNECTIONS + 1, timeout=300)

    def commit(number):
        with transaction.atomic():
            ContentType.objects.create(app_label="orders", model=str(number))
            if with_job:
                queue.enqueue("def", number, TEXT)

    def work(first):
        try:
            commit(first)
            together.wait()
            for number in range(first + 1, first + 1 + each):
                commit(number)
            together.wait()
        except Exception:
            together.abort()
            raise

    for index in range(CONNECTIONS):
        yield forking.Process(target=work, args=[index * (each + 1)]).start()
    together.wait()
    began = time.monotonic()
    together.wait()
    return time.monotonic() - began


def run(trial, with_job):
    each = trial.scaled(100)
    return {COMMITS: CONNECTIONS * each / trial.call(commit_concurrently, each=each, with_job=with_job)}


VARIANTS = {
    "-baseline": Workload(partial(run, with_job=False)),
    "": Workload(partial(run, with_job=True), (Target(COMMITS, against="path-transactions-baseline"),)),
}
