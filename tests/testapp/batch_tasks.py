from contextlib import nullcontext, suppress

from django.db import transaction

from django_eddyq import Fail, task
from django_eddyq.worker.maintenance import callback_relay
from tests.support.ledger import Ledger, record_event
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo


def get_batch_counts(batch):
    return [batch.total, batch.succeeded, batch.failed, batch.cancelled]


@task
def skip_callback_release():
    """Its process acts as if it died before it could release a callback."""
    callback_relay.release_pending_callbacks = lambda store: 0


@task(takes_context=True)
def summarise(context):
    return get_batch_counts(context.batch)


@task(takes_context=True)
async def asummarise(context):
    return get_batch_counts(context.batch)


@task(takes_context=True)
def report(context):
    record_event("callback", key=context.batch.id, counts=get_batch_counts(context.batch))


@task
def refuse():
    raise Fail("No.")


@task(takes_context=True)
def split(context, depth, in_transaction=False):
    if depth:
        with transaction.atomic() if in_transaction else nullcontext():
            context.batch.add(split.prepare(depth - 1, in_transaction) for _ in range(2))


@task(takes_context=True)
async def asplit(context, depth):
    if depth:
        await context.batch.aadd(asplit.prepare(depth - 1) for _ in range(2))


@task(takes_context=True)
def add_and_roll_back(context):
    with suppress(ZeroDivisionError), transaction.atomic():
        context.batch.add([echo.prepare(1)])
        raise ZeroDivisionError


@task(takes_context=True, max_attempts=1)
def add_one(context, cancel_first=False):
    if cancel_first:
        context.batch.cancel()
    context.batch.add([echo.prepare(1)])


@task(takes_context=True)
def enqueue_own_task(context, again=True):
    if again:
        context.task_result.task.enqueue(again=False)
    return context.batch and context.batch.id


def _results(parents):
    return [
        parent and (get_batch_counts(parent) if hasattr(parent, "total") else parent.return_value) for parent in parents
    ]


@task(takes_context=True)
def gather(context):
    return _results(context.parents)


@task(takes_context=True)
async def agather(context):
    return _results(context.parents)


@task(takes_context=True)
def read_total(context):
    return context.batch.total


@task(takes_context=True)
def meet(context):
    """Ends together with the other member of its pair."""
    ledger = Ledger.get_current()
    (ledger.directory / f"{context.batch.id}-{context.job_id}").touch()
    # Not for long: the other may be queued behind this one.
    with suppress(AssertionError):
        wait_until(lambda: len(list(ledger.directory.glob(f"{context.batch.id}-*"))) == 2, 0.1, interval=0.001)
    record_event("ended", key=context.batch.id)
