"""Tasks and helpers for the tests of unique keys, debouncing and capacity."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection, connections

from django_eddyq import Fail, Retry, Snooze, task
from tests.support.ledger import Ledger, record_event, wait_for_gate
from tests.support.waiting import wait_until


@task
def echo(value=None):
    return value


@task
def other(value=None):
    return value


@task(unique=True)
def same_call(first, second=2, *rest, flag=False, **more):
    pass


@task(unique=True, takes_context=True)
def same_call_with_context(context, value, marker=object):
    pass


@task(unique=lambda order, note="": order)
def by_order(order, note=""):
    return note


@task
def step(value, then="return", gate=None):
    """Its first run ends as `then` says, and later ones succeed."""
    record_event("start", key=value)
    if gate:
        wait_for_gate(gate)
    record_event("end", key=value)
    if then != "return" and Ledger.get_current().count_entries("start", key=value) == 1:
        raise {
            "fail": Fail("No."),
            "retry": Retry(after=0.05),
            "snooze": Snooze(after=0.05),
            "postpone": Retry(after=3600),
        }[then]
    return value


def submit_to_thread(function, *args):
    """Call it on a connection of its own, and return a future."""

    def call():
        try:
            return function(*args)
        finally:
            connections.close_all()

    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(call)
    finally:
        pool.shutdown(wait=False)


def call_concurrently(count, function):
    """The results of `function(n)`, called at the same moment on `count` connections."""
    barrier = threading.Barrier(count)

    def call(n):
        connection.ensure_connection()
        barrier.wait(30)
        return function(n)

    return [future.result(60) for future in [submit_to_thread(call, n) for n in range(count)]]


def wait_until_blocked(count):
    """Until this many other connections are waiting for a key."""

    def blocked():
        with connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            else:
                cursor.execute("SELECT count(*) - 1 FROM information_schema.innodb_trx")
            return cursor.fetchone()[0] >= count

    # InnoDB refreshes its list only when nobody has read it for a tenth of a second.
    wait_until(blocked, interval=0.15)
