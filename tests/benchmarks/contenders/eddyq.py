"""eddyq on PostgreSQL, at its default settings and through its public API."""

import asyncio
import time
from importlib import import_module

import django
from django.conf import settings

from django_eddyq import enqueue_batch, enqueue_many, task  # noqa: F401  Scenarios reach the API through this module.
from tests.benchmarks.job import SLEEP_SECONDS
from tests.benchmarks.ledger import record, sign
from tests.benchmarks.project.queries import run_one_query

SPEC = {
    "store": "postgres",
    "django": {"INSTALLED_APPS": ["django_eddyq"]},
    "worker": ["runworkers", "--processes", "1"],
    "unfinished": """
        SELECT EXISTS (SELECT 1 FROM eddyq_job WHERE state = 'running')
            OR EXISTS (SELECT 1 FROM eddyq_job WHERE state = 'ready')
    """,
    "succeeded": "SELECT count(*) FROM eddyq_job WHERE state = 'succeeded'",
    "kinds": ("def", "async", "orm", "sleep", "async-sleep"),
}


@task
def plain(number, text):
    record(number)


@task
async def coroutine(number, text):
    record(number)


@task
def query(number, text):
    record(number)
    run_one_query(number)


@task
def sleep_once(number, text):
    record(number)
    time.sleep(SLEEP_SECONDS)


@task
async def async_sleep(number, text):
    record(number)
    await asyncio.sleep(SLEEP_SECONDS)


@task
def signed_sleep(number, text):
    sign(number)
    sleep_once.func(number, text)


@task
def unrecorded_sleep(number, text):
    time.sleep(SLEEP_SECONDS)


@task(takes_context=True, backoff=SLEEP_SECONDS)
def fail_once(context, number, text):
    record(2 * number + context.attempt - 1)
    if context.attempt == 1:
        raise ConnectionError("The gateway did not answer.")


def django_task(number, text):
    record(number)


TASKS = {
    "def": plain,
    "async": coroutine,
    "orm": query,
    "sleep": sleep_once,
    "async-sleep": async_sleep,
    "signed-sleep": signed_sleep,
    "unrecorded-sleep": unrecorded_sleep,
    "failing-once": fail_once,
}
if settings.is_overridden("TASKS"):
    _framework = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks")
    TASKS["django"] = django_task = _framework.task(django_task)


def enqueue(kind, number, text):
    TASKS[kind].enqueue(number, text)


def enqueue_bulk(kind, numbers, text):
    chosen = TASKS[kind]
    enqueue_many(chosen.prepare(number, text) for number in numbers)
