"""Tasks that wait, hang, crash or leak memory. Those with a `key` record a "start" event, and some an "end" event."""

import asyncio
import ctypes
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress

from django.db import connection, transaction

from django_eddyq import control, task
from tests.support.ledger import Ledger, async_wait_for_gate, record_event, wait_for_gate
from tests.support.processes import is_alive
from tests.support.waiting import wait_until
from tests.testapp.models import Order

# Calls through PyDLL keep the GIL, as a long regular expression does, but use no CPU.
libc_with_gil = ctypes.PyDLL(None)
leaked_buffers = []


def wait_for_job_state(job, state, timeout=45):
    __tracebackhide__ = True
    wait_until(lambda: job.refresh() or job.state == state, timeout, message=f"{job.task_name} to be {state}")
    return job


def get_error_names(job):
    job.refresh()
    return [entry.exception_class_path.rpartition(".")[2] for entry in job.history]


def get_health_codes():
    return {reason.code for reason in control.health().reasons}


def is_first_start(key):
    record_event("start", key=key)
    return Ledger.get_current().count_entries("start", key=key) == 1


@task
def quick(key):
    record_event("start", key=key)
    return os.getpid()


@task
async def aquick(key):
    record_event("start", key=key)


@task
def noop():
    pass


@task
def gated(key, gate="gate"):
    record_event("start", key=key)
    wait_for_gate(gate)
    record_event("end", key=key)


@task
async def agated(key, gate="gate"):
    record_event("start", key=key)
    try:
        await async_wait_for_gate(gate)
    except asyncio.CancelledError:
        await asyncio.sleep(0)
        record_event("cleaned up", key=key)
        raise
    record_event("end", key=key)


@task(takes_context=True)
def wait_for_stop_or_gate(context, key):
    """Run until `should_stop` is set or the gate opens."""
    record_event("start", key=key)
    wait_until(lambda: context.should_stop or Ledger.get_current().is_gate_open(), 120)
    record_event("end", key=key, should_stop=context.should_stop)


@task
def sleeps(key, seconds):
    record_event("start", key=key)
    time.sleep(seconds)


@task
async def async_sleep(key, seconds):
    record_event("start", key=key)
    await asyncio.sleep(seconds)


@task
def hold_gil(key, seconds=120):
    record_event("start", key=key)
    libc_with_gil.sleep(seconds)


@task
async def block_event_loop(key):
    record_event("start", key=key)
    wait_for_gate("never")


@task
async def suppress_cancellation(key):
    record_event("start", key=key)
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(120)
    return "done"


@task
def sleep_in_transaction(key, seconds):
    record_event("start", key=key)
    with transaction.atomic():
        Order.objects.create(customer=key, total=1)
        time.sleep(seconds)


@task
def hang_once_in_transaction(key):
    """The second attempt returns which of the first one's processes are still alive."""
    if not is_first_start(key):
        return [pid for pid in Ledger.get_current().get_entries("hanging")[0].data["pids"] if is_alive(pid)]
    with transaction.atomic():
        Order.objects.create(customer=key, total=1)
        sleep_process = subprocess.Popen(["sleep", "120"])
        record_event("hanging", pids=[os.getpid(), sleep_process.pid])
        while True:
            with suppress(BaseException):
                sleep_process.wait()
                time.sleep(1)


@task
def return_start_ordinal(key):
    """Return "first" or "second". Each start waits for its own gate."""
    if is_first_start(key):
        wait_for_gate()
        return "first"
    wait_for_gate("second")
    return "second"


@task
def crash_process(key, mode):
    """`mode` is "segfault" or an exit code."""
    record_event("start", key=key)
    if mode == "segfault":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    os._exit(int(mode))


@task(max_attempts=1)
def call_sys_exit():
    sys.exit(3)


@task(max_attempts=1)
async def async_call_sys_exit():
    sys.exit(3)


@task(max_attempts=2, backoff=0)
def raise_multiline_error():
    raise ValueError("card\ndeclined")


@task
def leak_memory(key, megabytes):
    record_event("start", key=key)
    leaked_buffers.append(b"x" * megabytes * 2**20)


@task
def count_logged_queries():
    Order.objects.count()
    return len(connection.queries)


def format_model_name(number):
    return f"{Order.__name__} {number}"


@task(max_attempts=1, timeout=30)
def use_process_pool(method):
    context = multiprocessing.get_context(method)
    with context.Pool(1) as pool:
        return context.get_start_method(), pool.map(format_model_name if method == "fork" else str, [1, 2])


@task
def leave_orphan_process():
    subprocess.run("sleep 120 &", shell=True, check=True)
