"""Workers(...) runs jobs inside the caller's process."""

import os
import threading

import pytest

from django_eddyq import JobCancelled, JobFailed, Workers, task
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.maintenance import rescue
from tests.support.ledger import record_event
from tests.support.waiting import wait_until
from tests.tasks.test_resources import ause
from tests.testapp.tasks import aecho, agated, echo, flaky, gated, note
from tests.worker.process_tasks import wait_for_stop_or_gate


@task(takes_context=True, max_attempts=1)
def wait_for_should_stop(context):
    record_event("started")
    wait_until(lambda: context.should_stop, 90)


def get_job_threads():
    prefixes = ("eddyq-task", "eddyq-loop", "eddyq-sync")
    return {thread for thread in threading.enumerate() if thread.name.startswith(prefixes)}


def test_runs_plain_async_and_retried_jobs_in_this_process(store, ledger):
    with Workers(threads=2):
        jobs = [echo.enqueue(1), aecho.enqueue(2), flaky.enqueue(1, 3), note.enqueue()]
        assert [job.result(60) for job in jobs] == [1, 2, 3, None]
    assert ledger.get_entries("ran")[0].pid == os.getpid()


def test_leaves_no_thread_or_resource_behind_and_can_be_entered_again(store, ledger):
    before, workers = get_job_threads(), Workers(threads=2)
    for _ in range(2):
        with workers:
            ause.enqueue("process", "async process").result(60)
    assert sorted(ledger.get_values("closed")) == ["async process"] * 2 + ["process"] * 2
    assert wait_until(lambda: get_job_threads() <= before)


def test_serves_only_the_queues_named(store, configure):
    configure(QUEUES={"mail": {}})
    ignored, served = echo.enqueue(1), echo.using(queue_name="mail").enqueue(2)
    with Workers(queues=["mail"]):
        assert served.result(60) == 2
    ignored.refresh()
    assert ignored.state == "ready"


def test_exit_requeues_cooperative_jobs_without_spending_an_attempt(store, ledger):
    jobs = [wait_for_should_stop.enqueue(), agated.enqueue()]
    with Workers(grace=0.5):
        ledger.wait_for_entries("started", 2)
    for job in jobs:
        wait_until(lambda job=job: job.refresh() or job.state == "ready")
        assert job.attempts == 0


def test_job_that_outlasts_the_grace_still_has_its_outcome_stored(store, ledger):
    job, before = gated.enqueue(), set(threading.enumerate())
    with Workers(grace=0):
        ledger.wait_for_entries("started")
    remaining_threads = set(threading.enumerate()) - before
    ledger.open_gate()
    job.result(60)
    wait_until(lambda: not any(thread.is_alive() for thread in remaining_threads))
    assert ledger.count_entries("started") == 1


@pytest.mark.parametrize("waiting_task", [wait_for_should_stop, agated], ids=["thread", "async"])
def test_timeout_and_cancel_reach_a_running_job(store, ledger, waiting_task):
    with Workers():
        job = waiting_task.enqueue()
        ledger.wait_for_entries("started")
        job.cancel()
        with pytest.raises(JobCancelled):
            job.result(60)
        with pytest.raises(JobFailed, match="timeout"):
            waiting_task.using(timeout=0.1, max_attempts=1).enqueue().result(60)


@pytest.mark.parametrize(("option", "value"), [("queues", ["nowhere"]), ("queues", []), ("threads", 0), ("grace", -1)])
def test_bad_option_is_refused(option, value):
    with pytest.raises(ValueError, match=f"(?i){option}"):
        Workers(**{option: value})


@pytest.mark.parametrize("waiting_task", [wait_for_stop_or_gate, agated], ids=["thread", "async"])
def test_a_job_that_is_stopped_after_a_lease_loss_is_requeued_and_not_cancelled(
    store, ledger, configure, monkeypatch, waiting_task
):
    configure(LEASE=2)
    # As if the rescuer had died between deleting the lease and requeuing the job.
    monkeypatch.setattr(rescue, "rescue_lost_jobs", lambda *args: False)
    with Workers() as workers:
        job = waiting_task.enqueue("key")
        wait_until(ledger.get_entries)
        get_store_for_queue("default").leases.delete_lease(workers.info.id)
        wait_until(lambda: job.refresh() or job.history)
        ledger.open_gate()
        job.result(60)
    assert [entry.exception_class_path for entry in job.history] == ["django_eddyq.domain.errors.WorkerLost"]
    assert job.attempts == 1
