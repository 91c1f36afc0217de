"""Tasks with `atomic=True`, and the ways in which their transactions can end."""

from contextlib import suppress

from django.db import IntegrityError, transaction

from django_eddyq import Snooze, task
from tests.support.ledger import record_event, wait_for_gate
from tests.testapp.models import Order, Payment
from tests.testapp.tasks import note


def create_order(using="default"):
    return Order.objects.using(using).create(customer="effect", total=1)


@task(atomic=True, backoff=0)
def write_then_wait():
    order = create_order()
    note.enqueue("follow-up")
    transaction.on_commit(lambda: record_event("hook"))
    record_event("written")
    wait_for_gate()
    return order.pk


@task(atomic=True)
def wait_in_commit_hook():
    create_order()
    transaction.on_commit(lambda: (record_event("hook"), wait_for_gate()))


@task(atomic=True, max_attempts=1)
def write_and_perform(action):
    order = create_order()
    transaction.on_commit(lambda: record_event("hook"))
    match action:
        case "raise":
            raise ValueError("boom")
        case "snooze":
            raise Snooze(after=3600)
        case "return an object":
            return object()
        case "leave a block open":
            transaction.atomic().__enter__()
        case "ask for a rollback":
            transaction.set_rollback(True)
        case "swallow a database error":
            with suppress(IntegrityError):
                Order.objects.create(pk=order.pk, customer="duplicate", total=1)
        case "break a deferred constraint":
            Payment.objects.create(order_id=order.pk + 1, amount=1)
        case "commit manually":
            transaction.commit()
        case "write elsewhere":
            create_order("other")
        case "read elsewhere":
            return Order.objects.using("other").count()
        case "write elsewhere in a hook":
            transaction.on_commit(lambda: create_order("other"))
        case "raise in a hook":
            transaction.on_commit(lambda: 1 / 0)
    return None
