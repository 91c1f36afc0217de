"""Stopping a worker loses no job and spends no attempt."""

import os
import signal

import pytest

from django_eddyq import enqueue_many
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.processes import is_alive
from tests.support.waiting import wait_until
from tests.worker import process_tasks as tasks
from tests.worker import stopping_tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state


def assert_requeued_with_nothing_counted(*jobs, errors=("WorkerStopped",)):
    for job in jobs:
        assert (get_error_names(job), job.state, job.attempts) == (list(errors), "ready", 0)


@on_sqlite_only
@pytest.mark.parametrize(
    ("send_method", "signal_number"),
    [("send_signal", signal.SIGTERM), ("send_group_signal", signal.SIGTERM), ("send_group_signal", signal.SIGINT)],
    ids=["parent", "group", "ctrl-c"],
)
def test_stop_lets_running_jobs_finish_and_claims_no_more(workers, ledger, send_method, signal_number):
    short_jobs = [tasks.gated.enqueue("thread"), tasks.agated.enqueue("async")]
    cooperative = tasks.wait_for_stop_or_gate.enqueue("cooperative")
    worker = workers.start("--grace", 120)
    ledger.wait_for_entries("start", 3)
    getattr(worker, send_method)(signal_number)
    ledger.wait_for_entries("end", key="cooperative", should_stop=True)
    late = tasks.quick.enqueue("late")
    ledger.open_gate()
    assert worker.wait() == 0
    assert [get_error_names(wait_for_job_state(job, "succeeded", 0)) for job in short_jobs] == [[], []]
    assert_requeued_with_nothing_counted(cooperative)
    assert_requeued_with_nothing_counted(late, errors=[])
    assert ledger.count_entries("start") == 3
    assert "Traceback" not in worker.output


@on_postgres_and_redis
def test_jobs_that_outlast_the_grace_are_requeued(workers, ledger):
    jobs = [tasks.gated.enqueue("thread"), tasks.agated.enqueue("async")]
    jobs.append(tasks.suppress_cancellation.enqueue("uncooperative"))
    worker = workers.start("--grace", 0.2)
    ledger.wait_for_entries("start", 3)
    child_pids = worker.get_child_pids()
    assert worker.stop() == 0
    assert_requeued_with_nothing_counted(*jobs)
    assert ledger.get_values("cleaned up") == ["async"]
    assert not any(map(is_alive, child_pids))


@on_sqlite_only
def test_every_member_of_a_stopped_chunk_has_the_stop_in_its_history(workers, ledger):
    chunk_tasks = stopping_tasks.wait_for_stop_in_chunk, stopping_tasks.ignore_stop_in_chunk
    jobs = enqueue_many(task.prepare(key) for task in chunk_tasks for key in range(2))
    worker = workers.start("--grace", 0.5)
    ledger.wait_for_entries("start", 2)
    assert worker.stop() == 0
    assert_requeued_with_nothing_counted(*jobs)


@on_sqlite_only
def test_second_signal_cuts_the_grace_short_even_while_a_job_holds_the_gil(workers, ledger):
    worker = workers.start("--grace", 600)
    job = tasks.hold_gil.enqueue("job")
    ledger.wait_for_entries("start")
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("1 running job(s) have 600 s")
    assert worker.stop() == 0
    assert_requeued_with_nothing_counted(job)


@on_sqlite_only
def test_signal_to_the_group_while_processes_are_starting_is_a_clean_stop(workers):
    worker = workers.start(wait=False)
    wait_until(worker.get_child_pids, interval=0.001)
    worker.send_group_signal(signal.SIGINT)
    assert worker.wait() == 0
    assert "died" not in worker.output
    assert "Traceback" not in worker.output


@pytest.mark.extended
@on_sqlite_only
def test_child_that_is_told_to_stop_is_replaced(workers):
    worker = workers.start()
    [first_pid] = worker.get_child_pids()
    os.kill(first_pid, signal.SIGTERM)
    wait_until(lambda: not is_alive(first_pid))
    assert [tasks.quick.enqueue("job").result(30)] == worker.get_child_pids()
    assert "died" not in worker.output
