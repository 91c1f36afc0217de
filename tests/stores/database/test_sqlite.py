"""SQLite as startproject sets it up: one writer at a time, and no options."""

import sqlite3
import threading
from contextlib import closing

import pytest
from django.db import OperationalError, connection, transaction

from django_eddyq import BatchHandle, control, enqueue_batch
from tests.support.jobs import STORE_RECOVERED_MESSAGE, STORE_UNAVAILABLE_MESSAGE, wait_for_stored_state
from tests.support.waiting import wait_until
from tests.testapp.fault_tasks import gated_failure
from tests.testapp.tasks import gated, noop
from tests.testapp.unique_tasks import submit_to_thread

pytestmark = pytest.mark.stores("sqlite")

PRODUCER = """
import sys, django
django.setup()
from django.db import transaction
from tests.support.ledger import wait_for_gate, record_event
from tests.testapp.tasks import note
record_event("producing")
wait_for_gate()
for number in range(0, 60, 2):
    note.enqueue(f"{sys.argv[1]}-{number}")
    with transaction.atomic():
        note.enqueue(f"{sys.argv[1]}-{number + 1}")
"""


@pytest.mark.extended
def test_four_workers_and_four_producers_run_each_job_once(workers, ledger):
    producers = [workers.start_python("-c", PRODUCER, name) for name in "abcd"]
    worker = workers.start("--processes", 4)
    ledger.wait_for_entries("producing", 4)

    ledger.open_gate()

    assert [producer.wait() for producer in producers] == [0] * 4
    wait_until(lambda: control.stats()["default"].succeeded == 240, 60)
    assert sorted(ledger.get_values("ran")) == sorted(f"{name}-{number}" for name in "abcd" for number in range(60))
    assert worker.stop() == 0
    assert "Traceback" not in worker.output


CHANGES = {
    "a bounded enqueue": lambda job, batch: noop.using(queue_name="bounded").enqueue(),
    "a unique enqueue": lambda job, batch: noop.using(unique="key").enqueue(),
    "a child": lambda job, batch: noop.using(after=job).enqueue(),
    "a batch": lambda job, batch: enqueue_batch([noop.using(queue_name="bounded").prepare()]),
    "cancelling a job": lambda job, batch: job.cancel(),
    "cancelling by id": lambda job, batch: control.cancel(job.id),
    "cancelling a batch": lambda job, batch: batch.cancel(),
    "cancelling all": lambda job, batch: control.cancel_all(queue="default"),
    "a limit": lambda job, batch: control.set_limit("group", concurrency=1),
    "a schedule": lambda job, batch: control.add_schedule("daily", noop.prepare(), every=86_400),
    "pausing a schedule": lambda job, batch: control.pause(schedule="hourly"),
    "adding members": lambda job, batch: BatchHandle(batch.store, batch.id, job.id).add([noop.prepare()]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_begins_a_transaction_waits_for_another_writer(store, configure, change):
    configure(QUEUES={"bounded": {"CAPACITY": 10}})
    job, batch = noop.enqueue(), enqueue_batch([noop.prepare()])
    control.add_schedule("hourly", noop.prepare(), every=3600)
    verbs = []

    def record_statement(execute, sql, *rest):
        verbs.append(sql.split()[0])
        return execute(sql, *rest)

    with transaction.atomic(), connection.execute_wrapper(record_statement):
        CHANGES[change](job, batch)

    # Only a transaction that writes before it has read can wait.
    assert next(verb for verb in verbs if verb != "SAVEPOINT") in ("INSERT", "UPDATE", "DELETE")


def connect_other_writer():
    return closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=30))


def test_a_write_finds_the_short_gaps_that_a_busy_writer_leaves(store):
    held, done = threading.Event(), threading.Event()

    def write_repeatedly():
        # In phase with SQLite's own retries, which come every 100 ms.
        with connect_other_writer() as other:
            while not done.is_set():
                other.execute("BEGIN IMMEDIATE")
                held.set()
                done.wait(0.185)
                held.clear()
                other.rollback()
                done.wait(0.015)

    writer = submit_to_thread(write_repeatedly)
    try:
        for _ in range(3):
            assert held.wait(30)
            job = noop.enqueue()
            assert held.wait(30)
            assert job.cancel()
    finally:
        done.set()
        writer.result(30)


@pytest.mark.parametrize(("timeout", "has_read"), [(0.2, False), (120, True)])
def test_a_write_fails_at_the_projects_timeout_or_at_once_after_a_read(store, timeout, has_read):
    store.configure_database(OPTIONS={"timeout": timeout})
    job = noop.enqueue()

    def enqueue():
        with pytest.raises(OperationalError, match="locked"), transaction.atomic():
            if has_read:
                job.refresh()
            noop.enqueue()
        return connection.connection.execute("PRAGMA busy_timeout").fetchone()

    with connect_other_writer() as other:
        other.execute("BEGIN IMMEDIATE")
        assert submit_to_thread(enqueue).result(30) == (timeout * 1000,)


def test_a_lock_error_while_recording_outcomes_is_retried_without_a_rerun(workers, ledger):
    jobs = {"succeeded": gated.enqueue(), "failed": gated_failure.enqueue()}
    # Only shortens the wait for each lock error.
    worker = workers.start(database={"OPTIONS": {"timeout": 0.2}})
    ledger.wait_for_entries("started", 2)

    with connect_other_writer() as other:
        other.execute("BEGIN IMMEDIATE")
        ledger.open_gate()
        ledger.wait_for_entries("finished", 2)
        worker.wait_for_output(STORE_UNAVAILABLE_MESSAGE)

    assert [wait_for_stored_state(job, state).attempts for state, job in jobs.items()] == [1, 1]
    assert ledger.count_entries("started") == 2
    worker.wait_for_output(STORE_RECOVERED_MESSAGE)
