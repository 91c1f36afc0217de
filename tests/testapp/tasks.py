"""Tasks that many tests share. Those that take a ``key`` write to the ledger."""

from django.db import transaction

from django_eddyq import task
from tests.support.ledger import async_wait_for_gate, record_event, wait_for_gate
from tests.testapp.models import Order, Payment


@task
def noop():
    pass


@task
def echo(value):
    return value


@task
async def aecho(value):
    return value


@task
def note(key=None):
    record_event("ran", key=key)


@task
def gated(key=None, gate="gate"):
    record_event("started", key=key)
    wait_for_gate(gate)
    record_event("finished", key=key)


@task
async def agated(key=None, gate="gate"):
    record_event("started", key=key)
    await async_wait_for_gate(gate)
    record_event("finished", key=key)


@task(backoff=0)
def fail(message="boom"):
    raise ValueError(message)


@task(takes_context=True, backoff=0)
def flaky(context, failures=1, value=None):
    if context.attempt <= failures:
        raise ConnectionError(f"attempt {context.attempt} failed")
    return value


@task
def pay(order_id):
    order = Order.objects.get(pk=order_id)
    with transaction.atomic():
        Order.objects.filter(pk=order_id).update(paid=True)
        return Payment.objects.create(order=order, amount=order.total).pk
