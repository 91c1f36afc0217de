"""Separate from stopping_tasks.py, because an atomic task cannot be declared when the queue is on Redis."""

import time

from django_eddyq import task
from tests.support.ledger import record_event
from tests.testapp.models import Order


@task(max_attempts=1, atomic=True)
def write_atomically_forever(key):
    record_event("start", key=key)
    while True:
        Order.objects.create(customer=key, total=1)
        time.sleep(0.001)
