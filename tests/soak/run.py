"""One soak, from starting the servers to collecting the evidence."""

import os
import random
import time
from contextlib import ExitStack
from signal import SIGKILL

from django.db import Error, connection
from django.test import override_settings

from django_eddyq import StoreUnavailable, control
from django_eddyq.domain.outbox import UNFINISHED_STATUSES
from django_eddyq.models import OutboxCheckpoint, OutboxEntry, RetainedEntry
from tests.soak import ATOMIC_QUEUE, LEASE, faults, final_state, schedules
from tests.soak.fleet import Fleet
from tests.soak.setups import SETUPS
from tests.soak.shared_counter import SharedCounter
from tests.soak.tasks import LIMITS
from tests.support.connections import use_databases
from tests.support.ledger import Ledger
from tests.support.overrides import merge_dicts

EDDYQ = {"LEASE": LEASE, "LIMITS": LIMITS, "QUEUES": {"other": {}, ATOMIC_QUEUE: {"STORE": "database"}}}
# Producers wait above this, or most jobs would run after the last fault. A job with an outbox entry counts twice.
MAX_BACKLOG = 4000
STUCK_AFTER = 75  # Seconds in which no job finishes. A job that is lost very often may be delayed by 60.


def soak(options, directory):
    os.environ[Ledger.DIRECTORY_VARIABLE] = str(directory)
    with ExitStack() as stack:
        setup = SETUPS[options.store](stack)
        stack.enter_context(use_databases({"default": setup.databases.get_settings(setup.databases.create())}))
        stack.enter_context(override_settings(EDDYQ=merge_dicts(EDDYQ, setup.eddyq)))
        fleet = Fleet(stack, setup, directory, options)
        fleet.wait(lambda: fleet.is_healthy, "the fleet to start")
        first_ticks = schedules.start()
        _inject_faults_while_producing(fleet, options)
        fleet.wait(lambda: fleet.is_healthy, "the fleet to recover")
        for host in fleet.producers:
            host.expected_exit = -SIGKILL
            host.kill()
            host.check_exit()
        fleet.producers = []
        connection.close()  # A fault may have broken it since the last count.
        schedules.stop(fleet, first_ticks)
        _drain(fleet)
        for host in fleet.workers:
            host.expected_exit = 0
            host.process.stop()
            host.check_exit()
        return final_state.collect_evidence(Ledger.get_current())


def _inject_faults_while_producing(fleet, options):
    """Each fault gets an equal share of the jobs, and is injected while they are being enqueued."""
    allowed, committed = SharedCounter("allowed"), SharedCounter("committed")
    generator = random.Random(options.seed)

    def produce(allow, wait_for):
        allowed.add(allow - allowed.value)
        fleet.wait(lambda: committed.value >= wait_for, "the producers", timeout=120 + allow / 100)

    names = [name for name in options.only if fleet.setup.redis or not faults.FAULTS[name].needs_redis]
    if not names:
        raise SystemExit(f"--only {' '.join(options.only)} needs a Redis store: pass --store redis or --store mixed.")
    for number, name in enumerate(faults.choose_faults(names, options.faults, generator), 1):
        share = options.jobs * number // options.faults
        _wait_for_backlog(fleet)
        produce(share, generator.uniform(allowed.value, share))
        fleet.pause(generator.uniform(0, 0.1))
        # Its own generator, because how often it draws depends on timing.
        faults.FAULTS[name].inject(faults.FaultInjection(name, fleet, random.Random(f"{options.seed} {number}")))
        fleet.pause(generator.uniform(0, 1))
        if number % 20 == 0:
            print(f"{number} faults, {committed.value:,} jobs", flush=True)
    produce(options.jobs, options.jobs)


def _wait_for_backlog(fleet):
    """Wait until at most MAX_BACKLOG jobs are unfinished, and raise if that takes more than STUCK_AFTER seconds."""
    deadline = time.monotonic() + STUCK_AFTER
    while time.monotonic() < deadline:
        try:
            if _count_unfinished_jobs() <= MAX_BACKLOG:
                return
        except Error, StoreUnavailable:  # A fault has restarted the server.
            connection.close()
        fleet.pause(0.5)
    raise AssertionError(f"More than {MAX_BACKLOG} jobs were unfinished for {STUCK_AFTER} s.")


def _count_unfinished_jobs():
    job_count = OutboxEntry.objects.count()  # First, since its jobs move on to the stores.
    # After a data loss, Redis does not count the jobs that are still to be restored.
    job_count += RetainedEntry.objects.filter(status__in=UNFINISHED_STATUSES).count()
    job_count += OutboxCheckpoint.objects.filter(is_recovering=True).count()
    stats = control.stats().values()
    return job_count + sum(each.scheduled + each.waiting + each.ready + each.running for each in stats)


def _drain(fleet):
    """Returns when no job is left, or none is finishing. The invariants tell which."""
    min_unfinished_count, since = float("inf"), time.monotonic()
    while min_unfinished_count and time.monotonic() < since + STUCK_AFTER:
        fleet.pause(0.5)
        if (unfinished_count := _count_unfinished_jobs()) < min_unfinished_count:
            min_unfinished_count, since = unfinished_count, time.monotonic()
