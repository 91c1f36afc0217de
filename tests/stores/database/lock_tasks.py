"""Tasks that hold locks or snapshots until the test releases them."""

from django_eddyq import control, task
from tests.support.ledger import record_event, wait_for_gate
from tests.testapp.models import Order


@task(atomic=True, max_attempts=1)
def create_order(key=None):
    """Takes its snapshot before it blocks in wait_for_gate()."""
    Order.objects.create(total=1)
    record_event("started", key=key)
    wait_for_gate()


@task(atomic=True, max_attempts=1)
def cancel_and_wait(job_id):
    control.cancel(job_id)
    record_event("cancelled")
    wait_for_gate("commit")


@task(max_attempts=1)
def fail_with(message):
    record_event("started", key="failure")
    wait_for_gate()
    raise ValueError(message)
