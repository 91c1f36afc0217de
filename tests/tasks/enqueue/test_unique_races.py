"""Unique and debounce keys under concurrent transactions, processes and workers."""

import random
import threading
import time
from itertools import pairwise

import pytest
from django.db import OperationalError, connection, transaction

from django_eddyq import Workers, control, enqueue_many, get_job
from django_eddyq.testing import drain, enqueued
from tests.testapp.unique_tasks import by_order, call_concurrently, echo, step, submit_to_thread, wait_until_blocked

unique_echo = echo.using(unique="key")
on_databases = pytest.mark.stores("sqlite", "postgres", "mariadb")
with_row_locks = pytest.mark.stores("postgres", "mariadb")

ENQUEUER = """
from tests.testapp.unique_tasks import by_order
from tests.support.ledger import wait_for_gate, record_event
record_event("waiting")
wait_for_gate()
jobs = [by_order.enqueue(n) for n in range(30)]
record_event("enqueued", ids=[job.id for job in jobs], created_count=sum(not job.duplicate for job in jobs))
"""


def enqueue_then_query(calls):
    with transaction.atomic():
        jobs = enqueue_many(calls)
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    return jobs


def test_twenty_enqueuers_get_one_job(store):
    jobs = call_concurrently(20, unique_echo.enqueue)
    assert {job.id for job in jobs} == {job.id for job in enqueued()} == {jobs[0].id}
    assert sum(not job.duplicate for job in jobs) == 1


def test_twenty_transactions_get_one_job_and_stay_usable(store):
    jobs = call_concurrently(
        20, lambda n: enqueue_then_query([unique_echo.prepare(n), echo.prepare(n)][: 1 + n % 2])[0]
    )
    assert len({get_job(job.id).id for job in jobs}) == 1
    assert len(enqueued()) == 11


def test_processes_agree_on_the_job_of_each_key(workers, ledger):
    for _ in range(2):
        workers.start_command("shell", "-c", ENQUEUER)
    ledger.wait_for_entries("waiting", 2)
    ledger.open_gate()
    first, second = ledger.wait_for_entries("enqueued", 2)
    assert first.data["ids"] == second.data["ids"]
    assert first.data["created_count"] + second.data["created_count"] == len(enqueued()) == 30


@with_row_locks
@pytest.mark.parametrize("size", [1, 3])
def test_when_the_first_rolls_back_one_of_those_waiting_makes_the_job(store, size):
    calls = [by_order.prepare(n, "waiter") for n in range(size)]
    with transaction.atomic():
        enqueue_many(by_order.prepare(n, "rolled back") for n in range(size))
        waiters = [submit_to_thread(enqueue_then_query, calls) for _ in range(4)]
        wait_until_blocked(4)
        transaction.set_rollback(True)
    assert len({tuple(job.id for job in waiter.result(60)) for waiter in waiters}) == 1
    assert [job.return_value for job in drain()] == ["waiter"] * size


def test_a_rolled_back_job_does_not_keep_its_key(store):
    with transaction.atomic():
        unique_echo.enqueue("rolled back")
        transaction.set_rollback(True)
    assert not unique_echo.enqueue("kept").duplicate
    assert [job.return_value for job in drain()] == ["kept"]


def test_bulk_enqueues_with_keys_in_opposite_order_do_not_deadlock(store):
    calls = [by_order.prepare(n) for n in range(200)]
    bulk_results = call_concurrently(4, lambda n: enqueue_then_query(calls[:: -1 if n % 2 else 1]))
    assert len({get_job(bulk[-(n % 2)].id).id for n, bulk in enumerate(bulk_results)}) == 1
    assert control.stats()["default"].ready == 200


def enqueue_in_opposite_orders_beside_workers(debounce):
    calls = [by_order.using(debounce=debounce).prepare(n, "done") for n in range(10)]
    with Workers(threads=4):
        bulk_results = call_concurrently(
            4, lambda n: [enqueue_then_query(calls[:: -1 if n % 2 else 1]) for _ in range(6)][-1]
        )
        return {job.result(30) for bulk in bulk_results for job in bulk}


@with_row_locks
def test_bulk_enqueues_do_not_deadlock_while_workers_free_their_keys(store):
    assert enqueue_in_opposite_orders_beside_workers(debounce=False) == {"done"}


@with_row_locks
def test_debounced_bulk_enqueues_do_not_deadlock_while_workers_start_their_jobs(store):
    assert enqueue_in_opposite_orders_beside_workers(debounce=True) == {"done"}


@pytest.mark.extended
@with_row_locks
def test_bulk_enqueues_of_overlapping_keys_that_were_just_freed_do_not_deadlock(store):
    calls = [by_order.using(debounce=True).prepare(n, "done") for n in range(10)]

    def enqueue_random_keys(seed):
        rng = random.Random(seed)
        return [enqueue_then_query(rng.sample(calls, 4)) for _ in range(20)][-1]

    with Workers(threads=4), Workers(threads=4):
        assert {job.result(30) for bulk in call_concurrently(4, enqueue_random_keys) for job in bulk} == {"done"}


@pytest.mark.stores("mariadb")
def test_bulk_enqueues_stay_serialized_when_many_wait(store):
    inserts = []

    def insert_slowly(execute, sql, *rest):
        if sql.startswith("INSERT"):
            started_at = time.monotonic()
            time.sleep(0.6)
            inserts.append((started_at, time.monotonic()))
        return execute(sql, *rest)

    def enqueue_slowly(n):
        with connection.execute_wrapper(insert_slowly):
            enqueue_many([by_order.prepare(2 * n), by_order.prepare(2 * n + 1)])

    call_concurrently(8, enqueue_slowly)
    assert len(inserts) == 8
    assert all(ended <= started_at for (_, ended), (started_at, _) in pairwise(sorted(inserts)))


@with_row_locks
def test_a_transaction_can_enqueue_more_while_a_bulk_waits_for_its_keys(store):
    calls = [by_order.prepare(n) for n in range(20)]
    with transaction.atomic():
        first = enqueue_many(calls[:2])
        waiter = submit_to_thread(enqueue_then_query, calls[:2])
        wait_until_blocked(1)
        enqueue_many(calls[2:])
    assert [job.id for job in waiter.result(60)] == [job.id for job in first]
    assert len(enqueued()) == 20


@with_row_locks
def test_a_duplicate_in_an_open_transaction_does_not_block_the_running_job(store, ledger):
    keyed = step.using(unique="key")
    job = keyed.enqueue("owner", gate="gate")
    with Workers(threads=1):
        ledger.wait_for_entries("start")
        with transaction.atomic():
            assert keyed.enqueue("single").id == enqueue_many([keyed.prepare("bulk"), echo.prepare()])[0].id == job.id
            ledger.open_gate()
            assert submit_to_thread(job.result, 20).result() == "owner"
            successor = keyed.enqueue("successor")
        assert (successor.duplicate, successor.result(30)) == (False, "successor")


@with_row_locks
def test_a_duplicate_that_waited_for_the_commit_does_not_block_the_job(store):
    refused, committed, matched, finished = (threading.Event() for _ in range(4))

    def pause_between_attempts(execute, *statement):
        # On MariaDB, a commit between the read and the insert of one try does leave the key's owner locked.
        try:
            return execute(*statement)
        except OperationalError:
            refused.set()
            committed.wait(60)
            raise

    def duplicate():
        with connection.execute_wrapper(pause_between_attempts), transaction.atomic():
            job = unique_echo.enqueue("duplicate")
            matched.set()
            finished.wait(60)
        return job.id

    with transaction.atomic():
        job = unique_echo.enqueue("owner")
        waiter = submit_to_thread(duplicate)
        if store.name == "mariadb":
            assert refused.wait(30)
        else:
            wait_until_blocked(1)
    committed.set()
    try:
        assert matched.wait(30)
        assert [ran.id for ran in drain()] == [job.id]
    finally:
        finished.set()
    assert waiter.result(30) == job.id


@pytest.mark.stores("mariadb")
@pytest.mark.parametrize("debounce", [False, True])
def test_an_old_snapshot_neither_hides_a_key_owner_nor_revives_one(store, debounce):
    store.configure_database(OPTIONS={"isolation_level": "repeatable read"})
    keyed = by_order.using(debounce=debounce)
    ended = keyed.enqueue("ended")

    def enqueue_with_old_snapshot():
        with transaction.atomic():
            get_job(ended.id)
            submit_to_thread(control.cancel, ended.id).result(30)
            existing = submit_to_thread(keyed.enqueue, "existing").result(30)
            return keyed.enqueue("ended").id == ended.id, keyed.enqueue("existing").id == existing.id

    assert enqueue_with_old_snapshot() == (False, True)


@pytest.mark.parametrize("then", ["retry", "snooze"])
def test_a_job_keeps_its_key_while_it_runs_and_until_its_next_run(store, ledger, then):
    keyed = step.using(unique="key")
    job = keyed.enqueue("owner", then, "gate")
    with Workers(threads=2):
        ledger.wait_for_entries("start")
        running = keyed.enqueue("duplicate")
        assert (running.id, running.state) == (job.id, "running")
        ledger.open_gate()
        assert job.result(30) == "owner"
    assert ledger.get_values("start") == ["owner", "owner"]
    assert not keyed.enqueue("next").duplicate


def test_rescued_jobs_keep_their_keys_and_run_before_their_successors(workers, ledger, configure):
    configure(LEASE=1)
    unique, debounced = step.using(unique="unique"), step.using(debounce=True)
    existing = unique.enqueue("unique", gate="gate")
    debounced.enqueue("first", gate="gate")
    worker = workers.start("--threads", 2)
    ledger.wait_for_entries("start", 2)
    worker.kill()
    successor = debounced.enqueue("successor")
    assert (unique.enqueue("duplicate").id, successor.duplicate) == (existing.id, False)
    ledger.open_gate()
    with Workers(threads=2):
        assert (existing.result(60), successor.result(60)) == ("unique", "successor")
    assert [key for key in ledger.get_values("start") if key != "unique"] == ["first", "first", "successor"]


@on_databases
def test_a_duplicate_within_one_transaction_is_known_at_once(store):
    with transaction.atomic():
        first, second = unique_echo.enqueue(1), unique_echo.enqueue(2)
        assert (second.id, second.duplicate) == (first.id, True)
