"""Separate, because a worker whose default queue is on Redis cannot import an atomic task."""

from django_eddyq import task
from tests.support.ledger import wait_for_gate
from tests.testapp.models import Order


@task(takes_context=True, atomic=True)
def report_progress_atomically(context):
    Order.objects.create(customer="Ada", total=1)
    context.set_progress(1, 2)
    wait_for_gate()
    context.set_progress(2, 2)
