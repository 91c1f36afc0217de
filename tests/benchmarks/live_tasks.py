"""The tasks of the scenarios for results, streams and chunks. Only a process that has set Django up imports this."""

import time

from django.contrib.contenttypes.models import ContentType

from django_eddyq import task
from tests.benchmarks.job import BULK_SIZE, TEXT
from tests.benchmarks.ledger import record


@task
def yield_burst(number, count):
    record(number)
    for index in range(count):
        yield [index, TEXT]


@task
def yield_slowly(number, count, interval):
    record(number)
    for _ in range(count):
        time.sleep(interval)
        yield time.monotonic()


def new_row(number):
    record(number)
    return ContentType(app_label="benchmark", model=str(number))


@task
def insert_one(number):
    new_row(number).save()


@task(chunk_size=BULK_SIZE)
def insert_many(numbers):
    ContentType.objects.bulk_create(map(new_row, numbers))
