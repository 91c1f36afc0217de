"""An internal error in one of the worker's loops is logged, and the loop continues."""

import threading

import pytest

from django_eddyq import Workers, enqueue_batch
from django_eddyq.worker.fetching.fetcher import Fetcher
from django_eddyq.worker.fetching.rule_cache import RuleCache
from django_eddyq.worker.maintenance.callback_relay import CallbackRelay
from django_eddyq.worker.maintenance.heartbeats import HeartbeatSender
from django_eddyq.worker.maintenance.outbox_relay import OutboxRelay
from django_eddyq.worker.maintenance.scheduler import Scheduler
from django_eddyq.worker.maintenance.store_maintenance import StoreMaintenance
from django_eddyq.worker.reporting.completer import Completer
from django_eddyq.worker.reporting.stream_writer import StreamWriter
from django_eddyq.worker.runtime.worker import Worker
from django_eddyq.worker.supervision.burst_monitor import BurstMonitor
from tests.support.jobs import get_default_store, wait_for_stored_state
from tests.support.waiting import wait_until
from tests.testapp.fault_tasks import reports_and_waits
from tests.testapp.tasks import note


def raise_once_for_default_store(monkeypatch, loop, method):
    """Make `method` raise once in the default store's `loop`. Return an event that is set when it is called again."""
    original, raised, resumed = getattr(loop, method), threading.Event(), threading.Event()

    def broken(self):
        if self.store is not get_default_store():
            return original(self)
        if not raised.is_set():
            raised.set()
            raise ZeroDivisionError(f"bug in {loop.__name__}.{method}")
        resumed.set()
        return original(self)

    monkeypatch.setattr(loop, method, broken)
    return resumed


def test_every_per_store_loop_logs_its_bug_and_starts_again(store, ledger, monkeypatch, caplog):
    loops = [Fetcher, Completer, HeartbeatSender, StoreMaintenance]
    resumed = [raise_once_for_default_store(monkeypatch, loop, "run_iteration") for loop in loops]
    raise_once_for_default_store(monkeypatch, Fetcher, "reset_state")

    with Workers():
        wait_for_stored_state(note.enqueue(), "succeeded")
        wait_until(lambda: all(event.is_set() for event in resumed))

    assert ledger.count_entries("ran") == 1
    for bug in ["Fetcher.reset_state", *(f"{loop.__name__}.run_iteration" for loop in loops)]:
        assert f"bug in {bug}" in caplog.text


def raise_once(monkeypatch, owner, method):
    """Make `method` raise once. Return an event that is set when the same thread calls it again."""
    original, failed_threads, resumed = getattr(owner, method), [], threading.Event()

    def broken(self):
        if not failed_threads:
            failed_threads.append(threading.current_thread())
            raise ZeroDivisionError(f"bug in {owner.__name__}.{method}")
        if threading.current_thread() is failed_threads[0]:
            resumed.set()
        return original(self)

    monkeypatch.setattr(owner, method, broken)
    return resumed


@pytest.mark.stores("redis")
def test_every_other_loop_logs_its_bug_and_starts_again(store, configure, ledger, monkeypatch, caplog):
    configure(QUEUES={"elsewhere": {"STORE": "database"}})
    targets = [(loop, "run_iteration") for loop in (CallbackRelay, StreamWriter, OutboxRelay, RuleCache, Scheduler)]
    targets += [(Worker, "run_periodic_tasks"), (BurstMonitor, "_are_queues_empty")]
    resumed = [raise_once(monkeypatch, *target) for target in targets]
    emptied = threading.Event()

    with Workers():
        enqueue_batch([note.prepare("member")], on_complete=note.using(queue_name="elsewhere").prepare("callback"))
        job = reports_and_waits.enqueue()
        burst_monitor = BurstMonitor(["default"], list, emptied.set)
        burst_monitor.start()
        wait_until(lambda: all(event.is_set() for event in resumed))
        ledger.open_gate()
        wait_for_stored_state(job, "succeeded")
        assert emptied.wait(30)
        burst_monitor.join()

    for owner, method in targets:
        assert f"bug in {owner.__name__}.{method}" in caplog.text
