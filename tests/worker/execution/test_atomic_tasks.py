"""An atomic task's writes and its job's completion commit together, or not at all."""

import os
import signal

import pytest
from django.db.models import F

from django_eddyq import InvalidTask, JobFailed, Workers, task
from django_eddyq.models import Job
from django_eddyq.testing import drain
from tests.support.marks import on_database_stores
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.testapp.tasks import echo
from tests.worker import atomic_tasks as tasks

pytestmark = on_database_stores


def test_effects_happen_once_when_the_process_is_killed_before_the_commit(workers, ledger):
    job = tasks.write_then_wait.enqueue()
    workers.start()
    os.kill(ledger.wait_for_entries("written")[0].pid, signal.SIGKILL)
    ledger.wait_for_entries("written", 2, timeout=90)
    ledger.open_gate()
    assert job.result(60) == Order.objects.get().pk
    ledger.wait_for_entries("ran")
    assert (len(ledger.wait_for_entries("hook")), Job.objects.count()) == (1, 2)


def test_job_is_not_rerun_when_the_process_is_killed_after_the_commit(workers, ledger):
    job = tasks.wait_in_commit_hook.enqueue()
    workers.start()
    os.kill(ledger.wait_for_entries("hook")[0].pid, signal.SIGKILL)
    assert echo.enqueue("after").result(60) == "after"
    job.refresh()
    assert (job.state, job.attempts, job.errors, Order.objects.count()) == ("succeeded", 1, [], 1)


@pytest.mark.stores(exclude="sqlite")  # There the task holds the only write lock, so nothing can take its claim.
def test_lost_claim_rolls_the_writes_back(ledger, store, caplog):
    tasks.write_then_wait.enqueue()
    with Workers(threads=1):
        ledger.wait_for_entries("written")
        Job.objects.update(claim=F("claim") - 1, state="cancelled")
        ledger.open_gate()
        wait_until(lambda: "lost its claim" in caplog.text)
    assert (Order.objects.count(), ledger.count_entries("hook"), Job.objects.get().state) == (0, 0, "cancelled")


@pytest.mark.parametrize(
    ("action", "error"),
    [
        ("raise", "boom"),
        ("return an object", "result"),
        ("leave a block open", "still open"),
        ("ask for a rollback", "marked for rollback"),
        ("swallow a database error", "marked for rollback"),
        ("break a deferred constraint", "IntegrityError"),
        ("commit manually", "forbidden"),
        ("write elsewhere", "wrote to the database 'other'"),
    ],
)
def test_attempt_that_cannot_commit_fails_and_leaves_nothing(store, ledger, action, error):
    store.add_database("other")
    job = tasks.write_and_perform.enqueue(action)
    drain()
    with pytest.raises(JobFailed, match=error):
        job.result(0)
    assert (Order.objects.count(), Order.objects.using("other").count(), ledger.count_entries("hook")) == (0, 0, 0)


def test_snooze_rolls_the_writes_back(store, ledger):
    tasks.write_and_perform.enqueue("snooze")
    assert [job.state for job in drain()] == ["scheduled"]
    assert not Order.objects.exists()


def test_other_databases_may_be_read_and_hooks_may_write_to_them(store, ledger):
    store.add_database("other")
    tasks.write_and_perform.enqueue("write elsewhere in a hook")
    tasks.write_and_perform.enqueue("read elsewhere")
    assert [job.return_value for job in drain()] == [None, 1]


def test_failing_hook_is_logged_and_does_not_rerun_the_job(store, ledger, caplog):
    job = tasks.write_and_perform.using(max_attempts=3, backoff=0).enqueue("raise in a hook")
    with Workers(threads=1):
        job.result(60)
    assert (job.attempts, Order.objects.count()) == (1, 1)
    assert "raised after its transaction committed" in caplog.text


async def do_nothing():
    pass


def test_async_task_cannot_be_atomic():
    with pytest.raises(InvalidTask, match="atomic"):
        task(atomic=True)(do_nothing)


def test_atomic_cannot_be_changed_for_one_job():
    with pytest.raises((InvalidTask, TypeError), match="atomic"):
        tasks.write_and_perform.using(atomic=False)
