"""Tasks that leave state on their thread or connection, and tasks that read that state."""

from contextvars import ContextVar

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.utils import timezone, translation

from django_eddyq import task
from tests.support.ledger import async_wait_for_gate, record_event, wait_for_gate
from tests.testapp.models import Order
from tests.testapp.tasks import noop

tenant = ContextVar("tenant", default="nobody")


def query_scalar(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def create_sync_and_async_tasks(function):
    """Return `function` as a `def` task, and as an `async def` task, named with an "a" prefix, that calls it."""

    async def call_on_thread(*args):
        return await sync_to_async(function)(*args)

    call_on_thread.__name__ = call_on_thread.__qualname__ = f"a{function.__name__}"
    return task(max_attempts=1)(function), task(max_attempts=1)(call_on_thread)


def run_sql(sql):
    return query_scalar(sql)


def leak_thread_state(should_raise):
    tenant.set("acme")
    translation.activate("fr")
    timezone.activate("Asia/Tokyo")
    transaction.atomic().__enter__()
    Order.objects.create(customer="uncommitted", total=1)
    if should_raise:
        raise ValueError("boom")


def leave_autocommit_off():
    transaction.set_autocommit(False)
    Order.objects.create(customer="uncommitted", total=1)


def get_thread_state():
    state = [tenant.get(), translation.get_language(), timezone.get_current_timezone_name()]
    return [*state, transaction.get_autocommit(), Order.objects.count()]


def write_and_enqueue():
    with transaction.atomic():
        Order.objects.create(customer="a", total=1)
        noop.enqueue()
    return query_scalar("SELECT pg_backend_pid()")


def hold_session():
    record_event("session", key=query_scalar("SELECT pg_backend_pid()"))
    wait_for_gate()


run_sql, arun_sql = create_sync_and_async_tasks(run_sql)
leak_thread_state, aleak_thread_state = create_sync_and_async_tasks(leak_thread_state)
leave_autocommit_off, aleave_autocommit_off = create_sync_and_async_tasks(leave_autocommit_off)
get_thread_state, aget_thread_state = create_sync_and_async_tasks(get_thread_state)
write_and_enqueue, awrite_and_enqueue = create_sync_and_async_tasks(write_and_enqueue)
hold_session, ahold_session = create_sync_and_async_tasks(hold_session)


@task(max_attempts=1)
async def query_around_gate(first_sql, second_sql, gate="gate"):
    before = await sync_to_async(query_scalar)(first_sql)
    record_event("waiting", key=gate)
    await async_wait_for_gate(gate)
    return [before, await sync_to_async(query_scalar)(second_sql)]


@task(max_attempts=1)
async def iterate_orders():
    return [order.customer async for order in Order.objects.order_by("pk").aiterator(chunk_size=2)]
