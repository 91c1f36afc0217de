"""Named like an app's module, but in no installed app: workers do not discover it."""

import django_tasks

from django_eddyq import Fail, Retry, Snooze, task
from tests.contract.frameworks import tasks as django
from tests.support.ledger import record_event

RESULTS = {"nan": float("nan"), "object": object(), "huge": "x" * 10**7}
snoozes = []


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@django.task
def add(a, b):
    return a + b


@django.task()
async def aadd(a, b):
    return a + b


@django.task(priority=5)
def explode():
    raise ValueError("boom")


@django.task(takes_context=True)
def introspect(context):
    result = context.task_result
    return [isinstance(context, django.TaskContext), context.attempt, result.id, result.status]


@django_tasks.task()
def from_package(value):
    return value


@task(name="billing.charge", aliases=["billing.old_charge"])
def charge(order, *extras, note=None):
    return order


@task
def ask(what, after=None):
    raise {"retry": Retry("busy", after=after), "fail": Fail("card declined"), "unprintable": Unprintable()}[what]


@task(max_attempts=1, takes_context=True)
def snooze(context):
    if snoozes:
        raise Snooze(after=snoozes.pop())
    return [context.attempt, context.scheduled_for]


@task(takes_context=True, backoff=0)
def due(context):
    if context.attempt == 1:
        raise Retry
    return context.scheduled_for


@task(max_attempts=1)
def shout(text, times):
    raise ValueError(text * times)


@task
def produce(kind):
    return RESULTS[kind]


def by_the_hour(attempt):
    return 3600 * attempt


def undeclared():
    record_event("ran")


def generator():
    yield


async def coroutine():
    pass


@task(takes_context=True, max_attempts=1)
def report(context, kind):
    context.set_progress(**({"done": RESULTS[kind]} if kind == "nan" else {"done": 1, "message": RESULTS[kind]}))
