"""Tasks that stream, report progress or run in chunks."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal

from django.db import transaction

from django_eddyq import Fail, Retry, Snooze, task
from tests.support.ledger import async_wait_for_gate, record_event, wait_for_gate
from tests.support.waiting import wait_until
from tests.testapp.models import Order

ODD_VALUES = [
    "two\nlines\r\n\ndata: \u2028\x00\ud800",
    None,
    Decimal("1.10"),
    b"\xff",
    datetime(2027, 1, 2, 3, 4, 5, 678901, UTC),
    time(3, 4, tzinfo=UTC),
]


# Streams


@task
def numbers(count, pause_at=None, fail=False):
    for number in range(count):
        if number == pause_at:
            wait_for_gate()
        yield number
    if fail:
        raise ValueError("the secret cause")


@task
async def anumbers(count, pause_at=None, fail=False):
    for number in range(count):
        if number == pause_at:
            await async_wait_for_gate()
        yield number
    if fail:
        raise ValueError("the secret cause")


@task
def odd_values():
    yield from ODD_VALUES


@task
def yield_unencodable_item():
    yield "fine"
    yield {"order": object()}


@task
def yield_until_cancelled():
    try:
        for number in range(10_000):
            record_event("yielding", key=number)
            yield number
            with suppress(AssertionError):
                wait_for_gate(timeout=0.01)
    finally:
        record_event("closed")


@task
async def ayield_until_cancelled():
    try:
        for number in range(10_000):
            record_event("yielding", key=number)
            yield number
            await asyncio.sleep(0.01)
    finally:
        record_event("closed")


@task(takes_context=True, backoff=0)
def fails_once(context):
    """Its first attempt raises once the gate opens."""
    for number in range(3):
        yield [context.attempt, number]
    if context.attempt == 1:
        wait_for_gate()
        raise ConnectionError


@task(takes_context=True)
def yield_across_worker_loss(context):
    loss_count = len(context.task_result.history)
    for number in range(3):
        yield [loss_count, number]
    if not loss_count:
        wait_for_gate()


@task(stream_limit=5)
def yield_with_limit(count):
    yield from range(count)


@task
def yield_large_items(count, size):
    for number in range(count):
        yield str(number) * size


@task(stream_buffer=10)
def buffered(count):
    yield 0
    wait_for_gate()
    for number in range(1, count):
        record_event("yielding", key=number)
        yield number


@task(stream_buffer=10)
async def abuffered(count):
    yield 0
    await async_wait_for_gate()
    for number in range(1, count):
        record_event("yielding", key=number)
        yield number


@task(stream_buffer=10)
def yield_in_transaction(count):
    with transaction.atomic():
        Order.objects.create(customer="Ada", total=1)
        yield from range(count)


@task(stream_buffer=10)
def yield_from_cursor():
    for order in Order.objects.order_by("pk").iterator(chunk_size=5):
        yield order.customer


@task
def leave_transaction_open():
    transaction.atomic().__enter__()
    Order.objects.create(customer="Ada", total=1)
    yield 1


# Progress


@task(takes_context=True)
def report_progress(context, *reports, pause=False):
    for report in reports:
        context.set_progress(*report)
    if pause:
        wait_for_gate()
    return "done"


@task(takes_context=True)
async def areports(context, *reports):
    for report in reports:
        context.set_progress(*report)
    await async_wait_for_gate()


@task(takes_context=True)
def report_progress_in_transaction(context):
    with transaction.atomic():
        Order.objects.create(customer="Ada", total=1)
        context.set_progress(1, 2)
        record_event("reported")
        wait_for_gate()


@task(takes_context=True)
def report_progress_continuously(context):
    done = iter(range(1, 10**9))

    def report_next():
        context.set_progress(last := next(done))
        with suppress(AssertionError):
            wait_for_gate(timeout=0)
            return last

    return wait_until(report_next, interval=0.0005)


@task(takes_context=True)
def report_progress_after_gate(context):
    record_event("started")
    wait_for_gate()
    context.set_progress(1, 1)
    return "done"


@task(takes_context=True)
def reporting_stream(context):
    context.set_progress(0, 2, "Starting")
    yield "a"
    wait_for_gate()
    yield "b"
    context.set_progress(2, 2, "<b>Done</b>")


# Chunks


def get_item_outcome(item):
    errors = {"fail": Fail("no good"), "error": ValueError("again"), "retry": Retry(after=60), "snooze": Snooze(60)}
    return object() if item == "unencodable" else errors.get(item, item * 2)


@task(chunk_size=5, chunk_wait=0.2, backoff=0, max_attempts=2)
def double(items):
    record_event("chunk", items=items)
    if "raise" in items:
        raise ConnectionError("the whole call failed")
    return [] if "short" in items else [get_item_outcome(item) for item in items]


@task(chunk_size=5, chunk_wait=0.2, backoff=0, max_attempts=2)
async def adouble(items):
    return double.func(items)


@task(chunk_size=3, chunk_wait=600)
def wait_for_full_chunk(items):
    record_event("chunk", items=items)
    wait_for_gate()


@task(chunk_size=100)
def create_orders(customers):
    Order.objects.bulk_create(Order(customer=customer, total=1) for customer in customers)


@task(chunk_size=2, max_attempts=1)
def raise_with_items(logins):
    raise ValueError(f"Cannot log in with {[login['password'] for login in logins]}")
