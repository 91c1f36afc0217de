"""The faults. Each is recorded in the ledger before it is injected, and again when it ends."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1
from typing import NamedTuple

import psutil
from django.db import connection

from tests.soak import LAG, LEASE
from tests.support.ledger import record_event

FAULTS = {}
_numbers = itertools.count()


class FaultType(NamedTuple):
    share: int
    inject: Callable
    needs_redis: bool


def fault(share, *, needs_redis=False):
    def declare(function):
        FAULTS[function.__name__] = FaultType(share, function, needs_redis)
        return function

    return declare


class FaultInjection:
    """One injection of a fault."""

    def __init__(self, name, fleet, random):
        self.name = name
        self.fleet = fleet
        self.random = random
        self._number = next(_numbers)
        self._host = None

    def choose_worker(self):
        return self.fleet.choose_host(self.fleet.workers, self.random, spare_count=1)

    def choose_child(self, host):
        def started():
            with suppress(psutil.NoSuchProcess):
                return [psutil.Process(pid) for pid in host.process.get_child_pids()]

        return self.random.choice(self.fleet.wait(started, "a worker process"))

    def choose_any_host(self):
        return self.fleet.choose_host(self.fleet.workers + self.fleet.producers, self.random)

    def begin(self, host=None, child=None, *, takes_jobs, **details):
        """``takes_jobs`` says that the target may legitimately lose its jobs, and not just its connections."""
        target = {"host": host and host.name, "pid": child and child.pid}
        record_event("fault", number=self._number, name=self.name, takes_jobs=takes_jobs, **target, **details)
        self._host = host

    def end_after(self, seconds, undo_fault):
        def end():
            undo_fault()
            self._host.is_under_fault = False
            self.end()

        self._host.is_under_fault = True
        self.fleet.call_later(seconds, end)

    def end(self):
        record_event("healed", number=self._number)

    def end_data_loss(self):
        """End the fault now, and also record when the workers have restored the store."""
        self.end()

        def check_recovery():
            if _is_recovering():
                self.fleet.call_later(0.5, check_recovery)
            else:
                record_event("recovered", number=self._number)

        self.fleet.call_later(LAG, check_recovery)  # By then the workers have detected the loss.


def _is_recovering():
    from django_eddyq.models import OutboxCheckpoint  # The command line imports this module before django.setup().

    try:
        return OutboxCheckpoint.objects.filter(is_recovering=True).exists()
    finally:
        connection.close()  # It would not survive the server's restarts.


def _send(process, number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)


def _stop_host(injection, host, number, *, group):
    injection.begin(host, takes_jobs=True)
    host.expected_exit = 0 if number == SIGTERM else -number
    (host.process.send_group_signal if group else host.process.send_signal)(number)


def _signal_child(injection, number):
    child = injection.choose_child(host := injection.choose_worker())
    injection.begin(host, child, takes_jobs=True)
    _send(child, number)
    return child


@fault(16)
def kill_process(injection):
    _signal_child(injection, SIGKILL)


@fault(12)
def kill_host(injection):
    # Without the group it is the supervisor alone, whose processes must then end by themselves.
    _stop_host(injection, injection.choose_worker(), SIGKILL, group=injection.random.random() < 0.6)


@fault(8)
def kill_producer(injection):
    _stop_host(injection, injection.fleet.choose_host(injection.fleet.producers, injection.random), SIGKILL, group=True)


@fault(8)
def kill_before_push(injection):
    """The producer kills itself straight after its next commit, before any push or notification."""
    injection.begin(host := injection.fleet.choose_host(injection.fleet.producers, injection.random), takes_jobs=True)
    host.expected_exit = -SIGKILL
    host.process.send_signal(SIGUSR1)


@fault(5)
def terminate_process(injection):
    _signal_child(injection, SIGTERM)


@fault(10)
def terminate_host(injection):
    _stop_host(injection, injection.choose_worker(), SIGTERM, group=injection.random.random() < 0.5)


@fault(8)
def freeze_process(injection):
    child = _signal_child(injection, SIGSTOP)
    injection.end_after(injection.random.uniform(0.1, 1.5) * LEASE, lambda: _send(child, SIGCONT))


@fault(8)
def freeze_host(injection):
    """Until its jobs have been rescued. The supervisor resumes last, or it would kill its children before they send."""
    injection.begin(host := injection.choose_worker(), takes_jobs=True)
    host.process.send_group_signal(SIGSTOP)
    seconds = injection.random.uniform(1.8, 2.2) * LEASE

    def resume_children():
        for pid in host.process.get_child_pids():
            _send(psutil.Process(pid), SIGCONT)

    injection.fleet.call_later(seconds, resume_children)
    injection.end_after(seconds + 1, lambda: host.process.send_group_signal(SIGCONT))


@fault(12)
def drop_connections(injection):
    injection.begin(host := injection.choose_any_host(), takes_jobs=False)
    injection.random.choice(host.proxies).cut()
    injection.end()


@fault(10)
def lose_reply(injection):
    injection.begin(host := injection.choose_any_host(), takes_jobs=False)
    proxy, requests = injection.random.choice(list(zip(host.proxies, injection.fleet.setup.requests, strict=True)))
    proxy.drop_reply(injection.random.choice(requests))
    # Cleared afterwards, or it could trigger long after the ledger shows its end.
    injection.end_after(1, lambda: proxy.drop_reply(None))


@fault(5)
def partition_network(injection):
    injection.begin(host := injection.choose_worker(), takes_jobs=True)
    (proxy := injection.random.choice(host.proxies)).refuse_connections()
    injection.end_after(injection.random.uniform(0.2, 2) * LEASE, proxy.restore)


@fault(6)
def restart_server(injection):
    injection.begin(takes_jobs=False)
    injection.random.choice(injection.fleet.setup.servers).restart(crash=injection.random.random() < 0.5)
    injection.end()


@fault(6)
def step_clock(injection):
    """The servers' clock steps forward by several leases, and later back again."""
    clock, seconds = injection.fleet.setup.clock, injection.random.uniform(2, 4) * LEASE
    injection.begin(takes_jobs=False, clock_step=seconds)
    clock.step(seconds)

    def step_back():
        clock.step(-seconds)
        injection.fleet.call_later(1, injection.end)  # The servers see a step within a second.

    injection.fleet.call_later(injection.random.uniform(0.5, 2) * LEASE, step_back)


@fault(2, needs_redis=True)
def lose_recent_redis_writes(injection):
    """As after a failover to a replica that lags, or a restart from a snapshot."""
    setup = injection.fleet.setup
    injection.begin(takes_jobs=True, lost_queues=setup.redis_queues)
    with setup.redis.discard_writes():
        injection.fleet.pause(injection.random.uniform(0.3, 1.5))
    injection.end_data_loss()


@fault(0, needs_redis=True)
def lose_all_redis_data(injection):
    """As after a restart without persistence. Only once in a run, because it also erases the finished jobs' records."""
    setup = injection.fleet.setup
    injection.begin(takes_jobs=True, lost_queues=setup.redis_queues, is_total_loss=True)
    setup.redis.restart_empty()
    injection.end_data_loss()


def choose_faults(names, count, random):
    """Every fault once, as far as ``count`` allows, and the rest by their shares."""
    chosen = random.sample(names, min(count, len(names)))
    shares = [FAULTS[name].share for name in names]
    chosen += random.choices(names, shares if any(shares) else None, k=count - len(chosen))
    random.shuffle(chosen)
    # Early, so that the records of most jobs are still there to be checked at the end.
    if (name := lose_all_redis_data.__name__) in chosen:
        chosen.remove(name)
        chosen.insert(count // 10, name)
    return chosen
