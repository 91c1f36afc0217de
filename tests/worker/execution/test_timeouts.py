"""A timeout stops the work, and always counts against the attempt."""

import os
import signal

import pytest

from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.worker import process_tasks as tasks
from tests.worker import stopping_tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state


@on_postgres_and_redis
def test_jobs_that_stop_at_their_timeout_are_retried_and_keep_their_process(workers, ledger, configure):
    configure(QUEUES={"brief": {"TIMEOUT": 0.2}})
    worker = workers.start()
    children = worker.get_child_pids()
    retry_options = {"max_attempts": 2, "backoff": 0}
    jobs = [
        task.using(**retry_options, **timeout_options).enqueue(task.name)
        for task in (tasks.wait_for_stop_or_gate, tasks.agated, tasks.suppress_cancellation)
        for timeout_options in ({"timeout": 0.2}, {"queue_name": "brief"})
    ]
    jobs.append(tasks.sleeps.using(**retry_options, timeout=0.05).enqueue("returns late", 0.1))
    own_timeout = tasks.sleeps.using(queue_name="brief", timeout=60).enqueue("own timeout", 0.4)
    for job in jobs:
        assert get_error_names(wait_for_job_state(job, "failed")) == ["JobTimeout"] * 2
    assert get_error_names(wait_for_job_state(own_timeout, "succeeded")) == []
    assert ledger.count_entries("cleaned up") == 4
    assert worker.get_child_pids() == children


@pytest.mark.extended
@pytest.mark.stores("sqlite", "postgres", "redis")  # On SQLite the blocked attempt holds the only write lock.
def test_blocked_attempt_is_dead_and_rolled_back_before_its_retry_starts(workers, ledger):
    job = tasks.hang_once_in_transaction.using(timeout=1, backoff=0).enqueue("job")
    workers.start("--threads", 1, "--grace", 600)
    assert wait_for_job_state(job, "succeeded").return_value == []
    assert get_error_names(job) == ["JobTimeout"]
    assert Order.objects.count() == 0


@pytest.mark.extended
@on_sqlite_only
def test_neighbours_of_a_stuck_job_finish_while_a_new_process_takes_new_jobs(workers, ledger):
    neighbour = tasks.wait_for_stop_or_gate.enqueue("neighbour")
    stuck = stopping_tasks.block_then_work.using(timeout=0.2).enqueue("stuck", 120)
    worker = workers.start("--grace", 600)
    old_pid = ledger.wait_for_entries("start", 2)[0].pid
    wait_until(lambda: tasks.quick.enqueue("new").result(30) != old_pid, interval=0.3)
    assert f"Job {stuck.id} does not stop" in worker.output
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(stuck, "failed")) == ["JobTimeout"]
    assert get_error_names(wait_for_job_state(neighbour, "succeeded")) == []
    assert ledger.count_entries("start", key="neighbour") == 1


@pytest.mark.extended
@on_sqlite_only
def test_unresponsive_process_is_killed_and_its_other_jobs_requeued_with_nothing_counted(workers, ledger):
    neighbours = [task.using(max_attempts=1).enqueue(task.name) for task in (tasks.gated, tasks.agated)]
    workers.start("--grace", 0)
    ledger.wait_for_entries("start", 2)
    stuck = tasks.hold_gil.using(timeout=0.2, max_attempts=1).enqueue("stuck")
    assert get_error_names(wait_for_job_state(stuck, "failed")) == ["JobTimeout"]
    ledger.wait_for_entries("start", 5)
    ledger.open_gate()
    for job in neighbours:
        assert (get_error_names(wait_for_job_state(job, "succeeded")), job.attempts) == (["WorkerStopped"], 1)


@pytest.mark.extended
@on_sqlite_only
def test_job_that_blocks_the_event_loop_forever_stops_only_the_other_async_jobs(workers, ledger):
    thread_job, async_job = (task.using(max_attempts=1).enqueue(task.name) for task in (tasks.gated, tasks.agated))
    worker = workers.start("--grace", 0)
    ledger.wait_for_entries("start", 2)
    stuck = stopping_tasks.block_loop_in_c.using(timeout=0.2).enqueue()
    worker.wait_for_output("does not stop")
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(stuck, "failed")) == ["JobTimeout"]
    assert get_error_names(wait_for_job_state(thread_job, "succeeded")) == []
    assert (get_error_names(wait_for_job_state(async_job, "succeeded")), async_job.attempts) == (["WorkerStopped"], 1)


@on_sqlite_only
def test_job_that_computes_on_the_event_loop_is_interrupted_and_its_neighbours_run_once(workers, ledger):
    neighbour = tasks.agated.using(max_attempts=1).enqueue("neighbour")
    workers.start("--grace", 0)
    ledger.wait_for_entries("start")
    stuck = tasks.block_event_loop.using(timeout=0.2, max_attempts=1).enqueue("stuck")
    assert get_error_names(wait_for_job_state(stuck, "failed")) == ["JobTimeout"]
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(neighbour, "succeeded")) == []


@pytest.mark.extended
@on_sqlite_only
def test_exceeded_deadline_counts_as_a_timeout_even_if_the_process_then_dies(workers, ledger):
    neighbour = tasks.gated.enqueue("neighbour")
    stuck = stopping_tasks.block_then_work.using(timeout=0.2).enqueue("stuck", 120)
    workers.start("--grace", 600).wait_for_output("does not stop")
    os.kill(ledger.get_entries("start")[0].pid, signal.SIGKILL)
    assert get_error_names(wait_for_job_state(stuck, "failed")) == ["JobTimeout"]
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(neighbour, "succeeded")) == ["WorkerLost"]
