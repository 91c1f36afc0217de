"""drain() and enqueued(), inside a transaction as in a project's own tests."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection, transaction
from django.test import TestCase

from django_eddyq import Snooze, task
from django_eddyq.testing import drain, enqueued
from tests.support.marks import on_database_stores
from tests.testapp.factories import OrderFactory
from tests.testapp.models import Order
from tests.testapp.tasks import aecho, echo, fail, flaky, noop
from tests.worker import cleanup_tasks
from tests.worker.atomic_tasks import write_and_perform
from tests.worker.receiving_app import record_signal_with_orm, signals


@pytest.fixture(autouse=True)
def _in_a_transaction(store, ledger):
    block = transaction.atomic()
    block._from_testcase = True  # As TestCase and pytest-django mark theirs.
    with block:
        yield
        assert len(connection.atomic_blocks) == 1
        assert not Order.objects.filter(customer="uncommitted").exists()
        transaction.set_rollback(True)


@task(max_attempts=1)
def enqueue_on_commit(broken=False):
    transaction.on_commit(lambda: 1 / 0 if broken else echo.enqueue("followed"))


@task
async def count_orders():
    return await Order.objects.acount()


@task(timeout=0.05, max_attempts=1)
async def wait_forever():
    await asyncio.Event().wait()


@task
def snooze_forever():
    raise Snooze(after=0)


def test_values_go_through_the_real_codec(store):
    echo.enqueue((Decimal("1.10"), b"\0"))
    aecho.enqueue((1,))
    assert [job.return_value for job in drain()] == [[Decimal("1.10"), b"\0"], [1]]


def test_async_job_sees_the_tests_uncommitted_rows(store):
    OrderFactory()
    count_orders.enqueue()
    assert drain()[0].return_value == 1


def test_due_retries_run_and_failure_does_not_raise(store):
    flaky.enqueue(2)
    fail.enqueue()
    assert [(job.state, job.attempts) for job in drain()] == [("succeeded", 3), ("failed", 3)]


def test_advance_accumulates_and_runs_only_due_jobs(store):
    echo.using(run_after=timedelta(hours=2)).enqueue(1)
    assert drain() == drain(advance=timedelta(hours=1)) == []
    assert [job.return_value for job in drain(advance=3600)] == [1]


def test_advance_stops_at_each_retry(store):
    flaky.using(backoff=600).enqueue(2)
    assert [(job.state, job.attempts) for job in drain(advance=900)] == [("scheduled", 2)]
    assert [(job.state, job.attempts) for job in drain(advance=400)] == [("succeeded", 3)]


def test_delay_counts_from_the_advanced_clock(store):
    drain(advance=7200)
    noop.using(run_after=timedelta(hours=1)).enqueue()
    assert (len(drain()), len(drain(advance=3600))) == (0, 1)


def test_enqueued_lists_jobs_yet_to_run_oldest_first(store):
    echo.using(run_after=timedelta(hours=1)).enqueue(1)
    noop.enqueue()
    echo.enqueue(2)
    assert [job.args for job in enqueued(echo)] == [[1], [2]]
    assert len(enqueued()) == 3
    drain()
    assert [job.args for job in enqueued()] == [[1]]


def test_jobs_commit_hooks_run_once(store):
    with TestCase.captureOnCommitCallbacks(execute=True):
        enqueue_on_commit.enqueue()
        assert [job.return_value for job in drain()] == [None, "followed"]
    assert enqueued() == []


@on_database_stores
def test_broken_hook_has_the_same_outcome_as_in_a_worker(store):
    enqueue_on_commit.enqueue(broken=True)
    write_and_perform.enqueue("raise in a hook")
    assert [job.state for job in drain()] == ["failed", "succeeded"]


@on_database_stores
def test_atomic_job_commits_or_rolls_back(store, ledger):
    for action in ("raise", "leave a block open", "nothing"):
        write_and_perform.enqueue(action)
    assert [job.state for job in drain()] == ["failed", "failed", "succeeded"]
    assert (Order.objects.count(), ledger.count_entries("hook")) == (1, 1)


@pytest.mark.parametrize(
    ("faulty_task", "argument"),
    [
        (cleanup_tasks.run_sql, "SELECT nonsense"),
        (cleanup_tasks.arun_sql, "SELECT nonsense"),
        (cleanup_tasks.leak_thread_state, True),
        (cleanup_tasks.leak_thread_state, False),
        (cleanup_tasks.aleak_thread_state, False),
    ],
)
def test_job_that_corrupts_its_connection_fails_without_affecting_the_test(store, faulty_task, argument):
    OrderFactory()
    faulty_task.enqueue(argument)
    assert [job.state for job in drain()] == ["failed"]
    assert cleanup_tasks.get_thread_state.func() == ["nobody", "en-us", "UTC", False, 1]


def test_async_timeout_fires_and_receivers_see_the_tests_rows(store, ledger, request):
    signals.task_finished.connect(record_signal_with_orm)
    request.addfinalizer(lambda: signals.task_finished.disconnect(record_signal_with_orm))
    OrderFactory()
    job = wait_forever.enqueue()
    drain()
    assert [entry.data for entry in ledger.get_entries("signal")] == [
        {"job": job.id, "seen": ["finished", "FAILED", "JobTimeout"], "orders": 1}
    ]


def test_endless_work_is_reported(store):
    snooze_forever.enqueue()
    with pytest.raises(RuntimeError, match="max_jobs"):
        drain(max_jobs=5)


def test_exactly_max_jobs_is_not_endless(store):
    noop.enqueue()
    assert len(drain(max_jobs=1)) == 1


def test_drains_only_the_queues_named(store, configure):
    configure(QUEUES={"mail": {}})
    echo.enqueue(1)
    echo.using(queue_name="mail").enqueue(2)
    assert [job.return_value for job in drain(queues=["mail"])] == [2]
