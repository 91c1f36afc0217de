"""A crashed worker process is replaced, and its jobs are requeued unless they keep causing the crash."""

import os
import signal
import time
from itertools import pairwise

import pytest

from django_eddyq import enqueue_many
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.processes import is_alive
from tests.support.waiting import wait_until
from tests.worker import process_tasks as tasks
from tests.worker.host_app.apps import build_host_settings
from tests.worker.process_tasks import get_error_names, wait_for_job_state


def test_killed_child_is_replaced_and_its_job_rerun_without_waiting_for_the_lease(workers, ledger, configure):
    configure(LEASE=600)
    job = tasks.gated.using(max_attempts=1).enqueue("job")
    worker = workers.start()
    os.kill(ledger.wait_for_entries("start")[0].pid, signal.SIGKILL)
    ledger.wait_for_entries("start", 2)
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(job, "succeeded")) == ["WorkerLost"]
    assert "died with 1 job(s) running" in worker.output


@pytest.mark.extended
@on_sqlite_only
def test_crash_that_is_noticed_after_the_deadline_of_a_job_is_not_a_timeout(workers, ledger, configure):
    configure(LEASE=600)
    timeout = 3
    worker = workers.start()
    worker.send_signal(signal.SIGSTOP)
    job = tasks.gated.using(max_attempts=1, timeout=timeout).enqueue("job")
    pid = ledger.wait_for_entries("start")[0].pid
    os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + timeout
    wait_until(lambda: not is_alive(pid) and time.monotonic() > deadline)
    ledger.open_gate()
    worker.send_signal(signal.SIGCONT)
    assert get_error_names(wait_for_job_state(job, "succeeded")) == ["WorkerLost"]


@pytest.mark.extended
@pytest.mark.stores("postgres")
def test_crash_before_the_outcome_is_stored_is_in_the_history(store, workers, ledger, proxy, configure):
    configure(LEASE=600)
    job = tasks.gated.enqueue("job")
    workers.start("--threads", 1, **store.get_proxy_options(proxy))
    pid = ledger.wait_for_entries("start")[0].pid
    proxy.refuse_connections()
    ledger.open_gate()
    ledger.wait_for_entries("end")
    # The outage is reported only after the completer has failed twice, so the job has left its slot.
    workers.processes[0].wait_for_output("is unavailable")
    os.kill(pid, signal.SIGKILL)
    proxy.restore()
    assert get_error_names(wait_for_job_state(job, "succeeded")) == ["WorkerLost"]
    assert ledger.count_entries("start") == 2


@pytest.mark.extended
@on_sqlite_only
def test_killing_only_the_supervisor_ends_its_children(workers, ledger):
    worker = workers.start("--processes", 2)
    tasks.gated.enqueue("job")
    ledger.wait_for_entries("start")
    child_pids = worker.get_child_pids()
    worker.send_signal(signal.SIGKILL)
    assert len(child_pids) == 2
    wait_until(lambda: not any(map(is_alive, child_pids)))


@pytest.mark.extended
@on_postgres_and_redis
def test_poison_jobs_fail_after_five_starts_and_the_other_jobs_succeed(store, workers, ledger):
    # Each crash mode costs five new processes and is independent of the store, so the stores divide them.
    crash_modes = {"postgres": ["0", "segfault"], "redis": ["1"]}[store.name]
    healthy_jobs = [
        *enqueue_many(tasks.sleeps.using(max_attempts=1).prepare(f"slow {key}", 0.5) for key in range(2)),
        *enqueue_many(tasks.aquick.using(max_attempts=1).prepare(key) for key in range(3)),
    ]
    poison_jobs = {mode: tasks.crash_process.enqueue(mode, mode) for mode in crash_modes}
    healthy_jobs += enqueue_many(tasks.quick.using(max_attempts=1).prepare(key) for key in range(20))
    workers.run_burst(timeout=150)
    for mode, job in poison_jobs.items():
        assert get_error_names(job) == ["WorkerLost"] * 5
        assert job.state == "failed"
        assert ledger.count_entries("start", key=mode) <= 5
    for job in healthy_jobs:
        job.refresh()
    assert {job.state for job in healthy_jobs} == {"succeeded"}


@on_sqlite_only
def test_sys_exit_fails_the_job_and_not_the_worker(workers):
    worker = workers.start()
    child_pids = worker.get_child_pids()
    for task in (tasks.call_sys_exit, tasks.async_call_sys_exit):
        assert get_error_names(wait_for_job_state(task.enqueue(), "failed")) == ["SystemExit"]
    wait_for_job_state(tasks.aquick.enqueue("after"), "succeeded")
    assert [tasks.quick.enqueue("after").result(30)] == child_pids


@pytest.mark.extended
@on_sqlite_only
def test_process_that_cannot_start_is_retried_with_backoff_until_it_can(workers, ledger):
    job = tasks.quick.enqueue("job")
    worker = workers.start(settings=build_host_settings(fail_children_until="fixed"), wait=False)
    starts = ledger.wait_for_entries("failed start", 5, timeout=90)
    assert "Ready" not in worker.output
    ledger.open_gate("fixed")
    # Load can only lengthen a delay.
    for index, (before, after) in enumerate(pairwise(starts)):
        assert after.time - before.time >= 0.05 * 2**index
    assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    worker.wait_until_ready()


@pytest.mark.extended
@on_sqlite_only
def test_burst_fails_when_its_processes_cannot_start(workers):
    worker = workers.start("--burst", settings=build_host_settings(fail_children_until="fixed"), wait=False)
    assert worker.wait() == 1
    assert "This process cannot start." in worker.output
    assert "keep failing to start" in worker.output
