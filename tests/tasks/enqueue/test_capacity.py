"""A queue's CAPACITY and CAPACITY_WAIT."""

import time
from datetime import timedelta

import pytest
from django.core import checks
from django.db import transaction

from django_eddyq import QueueFull, Workers, control, enqueue_many
from django_eddyq.testing import drain, enqueued
from tests.testapp.unique_tasks import by_order, call_concurrently, echo, step, submit_to_thread

on_memory_store = pytest.mark.stores("memory")


@pytest.fixture
def set_capacity(store, configure):
    def set_capacity(capacity, **keys):
        configure(QUEUES={"default": {"CAPACITY": capacity, **keys}, "open": {}})

    return set_capacity


def try_enqueue(value):
    try:
        return bool(echo.enqueue(value))
    except QueueFull:
        return False


def test_a_full_queue_refuses_until_a_job_leaves(set_capacity):
    set_capacity(2)
    echo.enqueue()
    scheduled = echo.using(run_after=timedelta(hours=1)).enqueue()
    with pytest.raises(QueueFull, match=r"'default' has room for 0 more.*CAPACITY.*which is 2"):
        echo.enqueue()
    assert echo.using(queue_name="open").enqueue().state == "ready"
    drain()
    assert [try_enqueue(n) for n in range(2)] == [True, False]
    scheduled.cancel()
    assert [try_enqueue(n) for n in range(2)] == [True, False]


def test_a_running_job_uses_no_capacity(set_capacity, ledger):
    set_capacity(1)
    step.enqueue("running", gate="gate")
    with Workers(threads=1):
        ledger.wait_for_entries("start")
        was_accepted = try_enqueue(1)
        ledger.open_gate()
    assert was_accepted


def test_a_bulk_enqueue_that_does_not_fit_enqueues_nothing(set_capacity):
    set_capacity(2)
    with pytest.raises(QueueFull, match=r"room for 2 more job\(s\), not 3"):
        enqueue_many([echo.using(queue_name="open").prepare(), *(echo.prepare(n) for n in range(3))])
    assert enqueued() == []


def test_duplicates_use_no_capacity(set_capacity):
    set_capacity(2)
    debounced = by_order.using(debounce=True)
    by_order.enqueue("a", "a")
    enqueue_many([by_order.prepare("a"), debounced.prepare("b"), debounced.prepare("b")])
    assert by_order.enqueue("a").duplicate
    assert debounced.enqueue("b", "latest").duplicate
    with pytest.raises(QueueFull):
        by_order.enqueue("c")
    assert [job.return_value for job in drain()] == ["a", "latest"]


def test_a_transaction_counts_its_own_jobs_and_survives_the_refusal(set_capacity):
    set_capacity(2)
    with transaction.atomic():
        assert [try_enqueue(n) for n in range(3)] == [True, True, False]
    assert len(enqueued()) == 2


def test_duplicates_and_cancelled_jobs_use_no_capacity_within_a_transaction(set_capacity):
    set_capacity(3)
    by_order.enqueue("before")
    with transaction.atomic():
        echo.enqueue().cancel()
        for key in ("before", "a", "a", "before", "b", "a", "b"):
            by_order.enqueue(key)
        assert not try_enqueue(1)
    assert len(enqueued()) == 3


@pytest.mark.stores("postgres", "mariadb", "memory")
def test_open_transactions_do_not_wait_for_each_other_and_all_keep_their_jobs(set_capacity):
    set_capacity(1)
    with transaction.atomic():
        echo.enqueue("first")
        submit_to_thread(transaction.atomic(lambda: echo.enqueue("second"))).result(20)
    assert sorted(job.return_value for job in drain()) == ["first", "second"]


@pytest.mark.stores("redis")
def test_a_committed_job_is_never_dropped_for_lack_of_capacity(set_capacity):
    set_capacity(1)
    with transaction.atomic():
        echo.enqueue("committed")
        submit_to_thread(echo.enqueue, "quicker").result(20)
    assert sorted(job.return_value for job in drain()) == ["committed", "quicker"]


def test_racing_enqueuers_overshoot_by_at_most_one_each_and_in_memory_not_at_all(store, set_capacity):
    set_capacity(20)
    accepted_count = sum(call_concurrently(6, lambda _: sum(try_enqueue(n) for n in range(10))))
    assert accepted_count == control.stats()["default"].ready
    assert 20 <= accepted_count <= (20 if store.name == "memory" else 25)


@on_memory_store
def test_an_enqueue_waits_for_capacity(set_capacity, configure):
    configure(STORES={"memory": {"AUTOSTART": True}})
    set_capacity(1, CAPACITY_WAIT=30)
    jobs = [echo.enqueue(n) for n in range(20)]
    assert [job.result(30) for job in jobs] == list(range(20))


@on_memory_store
def test_the_capacity_wait_times_out_with_queue_full(set_capacity):
    set_capacity(1, CAPACITY_WAIT=0.1)
    echo.enqueue()
    started_at = time.monotonic()
    assert not try_enqueue(1)
    assert time.monotonic() - started_at >= 0.1


@on_memory_store
def test_a_bulk_enqueue_that_can_never_fit_does_not_wait(set_capacity):
    set_capacity(1, CAPACITY_WAIT=60)
    with pytest.raises(QueueFull):
        submit_to_thread(enqueue_many, [echo.prepare(1), echo.prepare(2)]).result(20)


@pytest.mark.parametrize(
    ("keys", "setting_name"),
    [
        ({"CAPACITY": 0}, "CAPACITY"),
        ({"CAPACITY": "many"}, "CAPACITY"),
        ({"CAPACITY": 1, "CAPACITY_WAIT": 1}, "CAPACITY_WAIT"),
        ({"STORE": "memory", "CAPACITY_WAIT": 1}, "CAPACITY_WAIT"),
        ({"STORE": "memory", "CAPACITY": 1, "CAPACITY_WAIT": -1}, "CAPACITY_WAIT"),
    ],
)
def test_a_bad_setting_is_a_check_error_that_names_it(configure, keys, setting_name):
    configure(QUEUES={"mail": keys})
    assert any(f'["mail"]["{setting_name}"]' in error.msg for error in checks.run_checks() if error.is_serious())
