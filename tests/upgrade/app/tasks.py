import asyncio
import os
import signal
import time
from pathlib import Path

import django_eddyq
from django_eddyq import Fail, Snooze, schedule, task
from tests.support.ledger import Ledger, async_wait_for_gate, record_event, wait_for_gate
from tests.upgrade.app.models import Payment

PACKAGE_DIRECTORY = str(Path(django_eddyq.__file__).parents[1])


def record_start(label):
    record_event("start", label=label, version=PACKAGE_DIRECTORY)


def get_two_hour_backoff(attempt):
    return 7200


@task
def echo(value, **keywords):
    return [value, keywords] if keywords else value


@task(name="shop.echo")
async def async_echo(value):
    return value


@task(max_attempts=1)
def raise_error(message):
    raise ConnectionError(message)


@task(takes_context=True, max_attempts=5, backoff=0)
def succeed_on_attempt(context, attempt):
    if context.attempt < attempt:
        raise ConnectionError(f"Attempt {context.attempt} failed.")
    return context.attempt


@task
def fail():
    raise Fail("The order was deleted.")


@task
def snooze_once(label, *, group=False):
    record_start(label)
    if Ledger.get_current().count_entries("start", label=label) == 1:
        raise Snooze(3600, group=group)


@task
def crash_once(label):
    record_start(label)
    if Ledger.get_current().count_entries("start", label=label) == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@task(max_attempts=1)
async def sleep_for_an_hour(label):
    record_start(label)
    await asyncio.sleep(3600)


@task
async def wait_at_gate(label):
    record_start(label)
    await async_wait_for_gate(label)
    return PACKAGE_DIRECTORY


@task
def record_run(label, seconds=0):
    record_start(label)
    time.sleep(seconds)
    record_event("end", label=label)
    return PACKAGE_DIRECTORY


@task(takes_context=True)
def stream_items(context, items, gate=None):
    context.set_progress(1, len(items), "Streaming é")
    yield from items
    if gate:
        wait_for_gate(gate)


@task(chunk_size=10)
def double_each(numbers):
    return [number * 2 for number in numbers]


# A broken connection or a locked SQLite file may cost it an attempt.
@task(atomic=True, queue_name="on-database", max_attempts=10, backoff=0.1)
def pay(label):
    Payment.objects.create(label=label)


@task(unique=True)
def unique_by_arguments(value, default=1):
    return value


@task(unique=lambda key, text: key, debounce=3600)
def debounced(key, text):
    return text


@task(takes_context=True)
def count_members(context):
    batch = context.batch
    return [batch.total, batch.succeeded, batch.failed, batch.cancelled]


@task(takes_context=True)
def add_member(context):
    context.batch.add([echo.prepare("added")])


@task(takes_context=True)
def read_parents(context):
    return [parent.id for parent in context.parents]


@task(takes_context=True)
def record_tick(context, name):
    tick = context.scheduled_for.timestamp()
    record_event("tick", name=name, scheduled_for=tick, job_id=context.job_id, version=PACKAGE_DIRECTORY)


schedule("in-code", echo.using(priority=10).prepare("code"), cron="0 3 1 1 *", timezone="Europe/Paris")
