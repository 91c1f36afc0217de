from django_eddyq import Fail, task
from tests.support.ledger import record_event, wait_for_gate
from tests.support.waiting import wait_until


@task
def gated_failure(key=None):
    record_event("started", key=key)
    wait_for_gate()
    record_event("finished", key=key)
    raise Fail("declined")


@task(takes_context=True)
def until_stopped(context):
    record_event("started")
    wait_until(lambda: context.should_stop, 120)
    raise RuntimeError("stopped")


@task(takes_context=True)
def reports_and_waits(context):
    context.set_progress(1)
    wait_for_gate()
