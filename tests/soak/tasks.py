"""The kinds of job. Each task takes its job's key, and returns the name of the run."""

import asyncio
import itertools
import os
import random
import signal
import time
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import Error

from django_eddyq import Fail, StoreUnavailable, task
from django_eddyq.domain.values import to_micros
from tests.soak import ATOMIC_QUEUE, HOST_VARIABLE, LEASE
from tests.soak.evidence import CALLBACK, CHILD, TICK, JobKind, RunResult, build_tick_key
from tests.soak.models import Effect
from tests.support.ledger import Ledger, record_event

KINDS = {}
TASKS = {}
LIMITS = {}
UNSTOPPED_SECONDS = 12  # How long a job runs if its timeout or cancel does not stop it.
_numbers = itertools.count()


def kind(share, *, takes_context=False, **traits):
    def declare(function):
        name = function.__name__
        job_kind = KINDS[name] = JobKind(share, **traits)
        if job_kind.cap or job_kind.rate:
            LIMITS[f"{name}:*"] = {"CONCURRENCY": job_kind.cap, "RATE": job_kind.rate, "BURST": job_kind.burst}
        # Every broken connection may cost an atomic job an attempt.
        options = {"atomic": True, "queue_name": ATOMIC_QUEUE} if job_kind.atomic else {}
        options |= {"timeout": job_kind.timeout, "max_attempts": 1} if job_kind.timeout else {"max_attempts": 30}
        declared = task(backoff=0.2, takes_context=takes_context, **options)(function)
        TASKS[name] = declared.using(run_after=timedelta(seconds=job_kind.delay)) if job_kind.delay else declared
        return declared

    return declare


class PlannedFailure(Exception):
    """A failure that asks for another run."""


@contextmanager
def record_run(key):
    ledger, run = Ledger.get_current(), f"{os.getpid()}.{next(_numbers)}"
    ledger.record("start", key=key, run=run)
    ending = RunResult.INTERRUPTED
    try:
        yield run
        ending = RunResult.DONE
    except Fail:
        ending = RunResult.DONE
        raise
    except PlannedFailure:
        ending = RunResult.PLANNED
        raise
    except Error, StoreUnavailable:  # The second is a callback that could not read its batch.
        ending = RunResult.DATABASE_ERROR
        raise
    finally:
        ledger.record("end", run=run, ending=ending)


def get_short_duration(key):
    return random.Random(key).uniform(0.2, 0.8)


def get_long_duration(key):
    """Return seconds that outlast a lease, and the time in which a neighbouring job's timeout is enforced."""
    return random.Random(key).uniform(1, 2) * LEASE


def sleep_in_steps(seconds):
    """Sleep without checking should_stop, and return to the interpreter often, as a task that does work would."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.05)


@kind(565)
def plain(key):
    with record_run(key) as run:
        return run


@kind(200)
async def coroutine(key):
    with record_run(key) as run:
        await asyncio.sleep(0)
        return run


@kind(80, atomic=True)
def atomic(key):
    with record_run(key) as run:
        Effect.objects.create(key=key)
        return run


@kind(35, delay=1)
def delayed(key):
    with record_run(key) as run:
        return run


@kind(30, partitions=2, cap=2)
def capped(key):
    with record_run(key) as run:
        time.sleep(0.03)
        return run


@kind(15, partitions=1, rate=10, burst=2)
def throttled(key):
    with record_run(key) as run:
        return run


@kind(10, partitions=3, unique=True, takes_context=True)
def unique(context, key):
    """It fails once, so that the ledger shows it holding its key for a while."""
    with record_run(key) as run:
        if context.attempt == 1:
            raise PlannedFailure
        return run


@kind(15, role=CALLBACK, takes_context=True)
def callback(context, key):
    with record_run(key) as run:
        record_event("counts", key=key, counts=[context.batch.total, context.batch.succeeded, context.batch.failed])
        return run


@kind(25, role=CHILD)
def child(key):
    with record_run(key) as run:
        return run


@kind(0, role=TICK, takes_context=True)
def tick(context, schedule):
    with record_run(build_tick_key(schedule, to_micros(context.scheduled_for))) as run:
        return run


@kind(4)
def slow(key):
    with record_run(key) as run:
        time.sleep(get_short_duration(key))
        return run


@kind(8)
async def slow_coroutine(key):
    with record_run(key) as run:
        await asyncio.sleep(get_short_duration(key))
        return run


@kind(5, atomic=True)
def slow_atomic(key):
    with record_run(key) as run:
        Effect.objects.create(key=key)
        time.sleep(get_short_duration(key))
        return run


@kind(6, atomic=True, takes_context=True)
def second_try(context, key):
    with record_run(key) as run:
        Effect.objects.create(key=key)
        if context.attempt == 1:
            raise PlannedFailure
        return run


@kind(2, atomic=True, ends="failed")
def failing(key):
    with record_run(key):
        Effect.objects.create(key=key)
        raise Fail("As planned.")


@kind(0.5)
def long(key):
    with record_run(key) as run:
        time.sleep(get_long_duration(key))
        return run


@kind(2)
async def long_coroutine(key):
    with record_run(key) as run:
        await asyncio.sleep(get_long_duration(key))
        return run


@kind(0.5, timeout=0.5, ends="failed")
def timed_out(key):
    with record_run(key):
        sleep_in_steps(UNSTOPPED_SECONDS)


@kind(1, timeout=0.5, ends="failed")
async def timed_out_coroutine(key):
    with record_run(key):
        await asyncio.sleep(UNSTOPPED_SECONDS)


@kind(0.05, timeout=0.5, ends="failed")
def uninterruptible(key):
    """Only the death of its process stops it."""
    with record_run(key):
        while True:
            with suppress(BaseException):
                sleep_in_steps(3600)


@kind(0.4, is_cancelled=True)
def cancelled(key):
    with record_run(key) as run:
        sleep_in_steps(UNSTOPPED_SECONDS)
        return run


@kind(0.6, is_cancelled=True)
async def cancelled_coroutine(key):
    with record_run(key) as run:
        await asyncio.sleep(UNSTOPPED_SECONDS)
        return run


@kind(0.6, is_cancelled=True)
def cancelled_too_late(key):
    """It ends by itself, often while the transaction that cancelled it is still open."""
    with record_run(key) as run:
        time.sleep(get_short_duration(key))
        return run


@kind(0.04, crashes=True, ends="failed")
def crasher(key):
    with record_run(key) as run:
        record_event(
            "fault", number=run, name="crash", takes_jobs=True, host=os.environ[HOST_VARIABLE], pid=os.getpid()
        )
        os.kill(os.getpid(), signal.SIGKILL)
