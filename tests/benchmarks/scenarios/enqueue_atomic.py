"""A transaction that writes one row and enqueues one job. On Redis the job goes through the outbox."""

import time
from statistics import median

from tests.benchmarks.job import TEXT
from tests.benchmarks.workload import Workload


def time_transactions(queue, count):
    """Returns the seconds each took, commit and push included: those without a job, and those with one."""
    from django.contrib.contenttypes.models import ContentType
    from django.db import transaction

    seconds = [], []
    for number in range(2 * count):
        began = time.monotonic()
        with transaction.atomic():
            ContentType.objects.create(app_label="orders", model=str(number))
            if number % 2:
                yield queue.enqueue("def", number // 2, TEXT)
        seconds[number % 2].append(time.monotonic() - began)
    return seconds


def run(trial):
    bare, with_job = (median(each) * 1e6 for each in trial.call(time_transactions, count=trial.scaled(500)))
    return {"µs": with_job, "µs added by the job": with_job - bare}


WORKLOAD = Workload(run)
