"""Cancelling a job that is running."""

import os
import signal

import pytest

from tests.support.marks import on_postgres_and_redis
from tests.support.processes import is_alive
from tests.worker import process_tasks as tasks
from tests.worker import stopping_tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state


@on_postgres_and_redis
def test_jobs_that_stop_when_asked_are_cancelled_and_keep_their_process(workers, ledger):
    jobs = [
        task.enqueue(task.name) for task in (tasks.wait_for_stop_or_gate, tasks.agated, tasks.suppress_cancellation)
    ]
    neighbour = tasks.wait_for_stop_or_gate.enqueue("neighbour")
    worker = workers.start()
    pid = ledger.wait_for_entries("start", 4)[0].pid
    for job in jobs:
        assert job.cancel()
    for job in jobs:
        assert get_error_names(wait_for_job_state(job, "cancelled")) == ["JobCancelled"]
    ledger.open_gate()
    wait_for_job_state(neighbour, "succeeded")
    assert (ledger.count_entries("start"), ledger.count_entries("cleaned up")) == (4, 1)
    assert worker.get_child_pids() == [pid]


@pytest.mark.extended
@on_postgres_and_redis
@pytest.mark.parametrize("unstoppable_task", [stopping_tasks.catch_everything, tasks.hold_gil], ids=["catches", "gil"])
def test_job_that_ignores_interruptions_is_cancelled_by_replacing_its_process(workers, ledger, unstoppable_task):
    workers.start("--grace", 600)
    job = unstoppable_task.enqueue("job")
    pid = ledger.wait_for_entries("start")[0].pid
    assert job.cancel()
    assert get_error_names(wait_for_job_state(job, "cancelled")) == ["JobCancelled"]
    assert not is_alive(pid)
    assert tasks.quick.enqueue("next").result(30) != pid


@on_postgres_and_redis
def test_cancelled_job_is_not_rerun_when_its_process_dies_first(workers, ledger):
    job = tasks.gated.enqueue("job")
    workers.start()
    pid = ledger.wait_for_entries("start")[0].pid
    assert job.cancel()
    os.kill(pid, signal.SIGKILL)
    wait_for_job_state(job, "cancelled")
    assert ledger.count_entries("start") == 1
