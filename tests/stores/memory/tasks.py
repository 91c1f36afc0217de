"""Tasks for test_pool.py."""

import time

from django_eddyq import task
from tests.support.ledger import record_event


@task
def record_slowly(key):
    time.sleep(0.2)  # Long enough for the process to have begun its exit.
    record_event("ran", key=key)


@task(backoff=0.2, takes_context=True)
def record_on_second_attempt(context, key):
    if context.attempt == 1:
        raise ConnectionError("Not yet.")
    record_event("ran", key=key)
