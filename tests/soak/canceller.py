"""Cancels a producer's jobs: before or while they run, and with or without a transaction that then stays open."""

import random
import threading
import time
from contextlib import nullcontext

from django.db import Error, connection, transaction

from django_eddyq import BatchHandle, JobNotFound, StoreUnavailable
from tests.soak import LEASE
from tests.support.ledger import record_event

START_TIMEOUT = 60  # Seconds to wait for a job to start. It is then cancelled in whatever state it has.


def start_cancellation(key, handle):
    """Cancel the job ``key`` from a new thread. ``handle`` is its own handle, or that of its batch."""
    threading.Thread(target=_run_cancellation, args=(key, handle), daemon=True).start()


def _run_cancellation(key, handle):
    generator = random.Random(key)
    try:
        members = handle.jobs() if isinstance(handle, BatchHandle) else [handle]
        for job in members:
            if job.args == [key]:
                if generator.random() < 0.7:
                    _wait_until_started(job)
                _cancel_job(key, job, generator.uniform(0.5, 2) * LEASE if generator.random() < 0.3 else 0)
    except Error, StoreUnavailable, JobNotFound:
        pass  # A fault got in the way. Unless the cancel was stored, the job ends by itself.
    finally:
        connection.close()


def _wait_until_started(job):
    deadline = time.monotonic() + START_TIMEOUT
    while job.state != "running" and not job.is_finished and time.monotonic() < deadline:
        time.sleep(0.2)
        job.refresh()


def _cancel_job(key, job, transaction_seconds):
    record_event("cancel", key=key, in_transaction=bool(transaction_seconds))
    is_accepted = False
    try:
        with transaction.atomic() if transaction_seconds else nullcontext():
            is_changed = job.cancel()
            time.sleep(transaction_seconds)
        is_accepted = is_changed
    finally:
        record_event("cancel ended", key=key, is_accepted=is_accepted)
