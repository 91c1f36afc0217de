"""Tasks that use the database from other threads, or leave state on their thread's connection."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection, transaction
from django.db.backends.signals import connection_created

from django_eddyq import task
from tests.support.ledger import record_event, wait_for_gate
from tests.testapp.models import Order
from tests.worker.cleanup_tasks import query_scalar

shared_executor = ThreadPoolExecutor(1)


def call_on_new_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


SYNC_ROUTES = {
    "def": lambda function: function(),
    "asyncio.run": lambda function: asyncio.run(sync_to_async(function)()),
    "asyncio.run+to_thread": lambda function: asyncio.run(asyncio.to_thread(function)),
    "async_to_sync": lambda function: async_to_sync(sync_to_async(function))(),
    "new thread": call_on_new_thread,
    "shared executor": lambda function: shared_executor.submit(function).result(),
}
ASYNC_ROUTES = {"sync_to_async": lambda function: sync_to_async(function)(), "to_thread": asyncio.to_thread}


def hold_connection():
    query_scalar("SELECT 1")
    record_event("holding")
    wait_for_gate()
    return query_scalar("SELECT 1")


def leave_transaction_open():
    transaction.atomic().__enter__()
    Order.objects.create(customer="uncommitted", total=1)


def reject_query(execute, sql, params, many, context):
    raise PermissionError("An earlier job's execute wrapper ran.")


def leave_execute_wrapper(should_connect):
    if should_connect:
        query_scalar("SELECT 1")
    connection.execute_wrappers.append(reject_query)


def record_query(execute, sql, params, many, context):
    record_event("query", key=sql)
    return execute(sql, params, many, context)


def install_query_recorder(connection, **kwargs):
    if record_query not in connection.execute_wrappers and threading.current_thread().name.startswith("eddyq"):
        connection.execute_wrappers.append(record_query)


def connect_query_recorder():
    connection_created.connect(install_query_recorder)


FUNCTIONS = {
    function.__name__: function
    for function in (
        query_scalar,
        hold_connection,
        leave_transaction_open,
        leave_execute_wrapper,
        connect_query_recorder,
    )
}


@task(max_attempts=1)
def call_from_def(route, name, *args):
    return SYNC_ROUTES[route](lambda: FUNCTIONS[name](*args))


@task(max_attempts=1)
async def call_from_async(route, name, *args):
    return await ASYNC_ROUTES[route](lambda: FUNCTIONS[name](*args))


def enqueue_call(route, function, *args):
    """Enqueue a job that calls `function` by way of `route`."""
    return (call_from_def if route in SYNC_ROUTES else call_from_async).enqueue(route, function.__name__, *args)


@task(max_attempts=1)
def abandon_call_under_asyncio_run():
    async def call_with_timeout():
        await asyncio.wait([asyncio.ensure_future(sync_to_async(hold_connection)())], timeout=0.1)

    asyncio.run(call_with_timeout())


@task(max_attempts=1)
def nest_asyncio_run():
    run = SYNC_ROUTES["asyncio.run"]
    return run(lambda: run(lambda: 1))
