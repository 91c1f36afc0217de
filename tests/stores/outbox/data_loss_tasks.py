"""Tasks for test_redis_data_loss.py."""

from django.db import transaction

from django_eddyq import task
from tests.support.ledger import record_event
from tests.testapp.tasks import echo, gated


@task
def record_index(index, padding):
    record_event("ran", key=index)


@task
def return_after_gate(value):
    gated.call()
    return value


@task(max_attempts=1)
def fail_after_gate():
    gated.call()
    raise ValueError("Expected failure.")


@task(takes_context=True)
def add_member(context, queue_name):
    record_event("adder")
    with transaction.atomic():
        context.batch.add([echo.using(queue_name=queue_name).prepare("added")])
    return "adder"


@task(takes_context=True)
def record_results(context):
    batch = context.batch
    results = sorted(job.return_value for job in batch.jobs("succeeded"))
    record_event("callback", counts=[batch.total, batch.succeeded, batch.failed], results=results)
