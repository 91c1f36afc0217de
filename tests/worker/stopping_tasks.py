"""Tasks that ignore a request to stop, in ways that an interruption can and cannot end."""

import ctypes
import threading
import time
from contextlib import suppress

from django.db import connection, transaction

from django_eddyq import task
from tests.support.ledger import Ledger, record_event, wait_for_gate
from tests.support.waiting import wait_until
from tests.testapp.models import Order

shared_lock = threading.Lock()
shared_condition = threading.Condition()

SLOW_QUERIES = {
    "postgresql": "SELECT pg_sleep(300)",
    "mysql": "SELECT SLEEP(300)",
    "sqlite": "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers) SELECT max(n) FROM numbers",
}


def block_in_c(seconds):
    """Block in one C call that releases the GIL and that no signal ends."""
    lock = threading.Lock()
    lock.acquire()
    lock.acquire(timeout=seconds)


@task(max_attempts=1)
def compute_forever(key):
    record_event("start", key=key)
    try:
        while True:
            with suppress(Exception):
                time.sleep(0.01)
    finally:
        record_event("finally", key=key)


@task(max_attempts=1)
def run_slow_query(key):
    with transaction.atomic():
        Order.objects.create(customer=key, total=1)
        record_event("start", key=key)
        with connection.cursor() as cursor:
            cursor.execute(SLOW_QUERIES[connection.vendor])
        while True:
            time.sleep(0.01)


@task(max_attempts=1)
def block_then_work(key, seconds):
    record_event("start", key=key)
    block_in_c(seconds)
    record_event("worked", key=key)


@task(max_attempts=1)
def catch_everything(key, order_id=None):
    record_event("start", key=key)
    with transaction.atomic():
        if order_id:
            Order.objects.filter(pk=order_id).update(total=99)
            record_event("locked")
        is_released = False
        while not is_released:
            with suppress(BaseException):
                while not Ledger.get_current().is_gate_open("release"):
                    time.sleep(0.05)
                is_released = True


@task
def hold_gil_then_succeed(key, seconds):
    record_event("start", key=key)
    ctypes.PyDLL(None).sleep(seconds)


@task(max_attempts=1)
def contend_for_locks(key):
    record_event("start", key=key)
    while True:
        with shared_lock, shared_condition:
            time.sleep(0.002)


@task
def acquire_locks():
    with shared_lock, shared_condition:
        return Order.objects.count()


@task(max_attempts=1)
async def block_loop_in_c():
    block_in_c(300)


@task(chunk_size=2, chunk_wait=5, takes_context=True)
def wait_for_stop_in_chunk(context, keys):
    record_event("start", key="chunk")
    wait_until(lambda: context.should_stop, 120)


@task(chunk_size=2, chunk_wait=5)
def ignore_stop_in_chunk(keys):
    record_event("start", key="chunk")
    wait_for_gate()


@task(chunk_size=3, chunk_wait=0.5, timeout=0.2, max_attempts=1)
def block_chunk(keys):
    block_in_c(300)
