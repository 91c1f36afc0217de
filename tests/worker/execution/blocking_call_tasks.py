"""Tasks that do not end because of a synchronous call on another thread."""

import asyncio
import ctypes
import signal

from asgiref.sync import sync_to_async
from django.db import transaction

from django_eddyq import task
from tests.support.ledger import async_wait_for_gate, record_event
from tests.testapp.models import Order
from tests.worker.cleanup_tasks import query_scalar
from tests.worker.connection_tasks import ASYNC_ROUTES


def run_slow_query():
    with transaction.atomic():
        Order.objects.create(customer="uncommitted", total=1)
        record_event("blocked")
        query_scalar("SELECT pg_sleep(120)")


def loop_forever():
    record_event("blocked")
    while True:
        sum(range(1000))


def block_in_c():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    with transaction.atomic():
        Order.objects.create(customer="uncommitted", total=1)
        record_event("blocked")
        ctypes.CDLL(None).sleep(120)


FUNCTIONS = {function.__name__: function for function in (run_slow_query, loop_forever, block_in_c)}


@task(max_attempts=1)
async def block_on_thread(route, name):
    await ASYNC_ROUTES[route](FUNCTIONS[name])


@task(max_attempts=1)
def block_under_asyncio_run(name):
    asyncio.run(sync_to_async(FUNCTIONS[name])())


@task(max_attempts=1)
async def count_orders_around_gate():
    await Order.objects.acount()
    record_event("waiting")
    await async_wait_for_gate()
    return await Order.objects.acount()


@task(max_attempts=1)
async def wait_at_gate(gate):
    """A healthy job, which keeps its process from being killed."""
    await async_wait_for_gate(gate)
