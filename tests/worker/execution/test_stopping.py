"""Stopping one job never interrupts, reruns or fails another."""

import os

import pytest
from django.db import connection

from django_eddyq import Workers, control, enqueue_many
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.processes import is_alive
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.worker import process_tasks
from tests.worker import stopping_tasks as tasks
from tests.worker.process_tasks import get_error_names, get_health_codes, wait_for_job_state
from tests.worker.stopping_atomic_tasks import write_atomically_forever


def start_neighbours(ledger):
    jobs = [task.using(max_attempts=1).enqueue("neighbour") for task in (process_tasks.gated, process_tasks.agated)]
    return jobs, ledger.wait_for_entries("start", 2, key="neighbour")[0].pid


def assert_neighbours_run_once(ledger, jobs):
    ledger.open_gate()
    assert [get_error_names(wait_for_job_state(job, "succeeded")) for job in jobs] == [[], []]
    assert ledger.count_entries("start", key="neighbour") == 2


@pytest.mark.extended
@on_postgres_and_redis
def test_cancelled_and_timed_out_jobs_are_interrupted_in_their_threads(workers, ledger):
    worker = workers.start("--grace", 0)
    neighbours, pid = start_neighbours(ledger)
    timed_out = tasks.compute_forever.using(timeout=0.2).enqueue("timed out")
    cancelled = tasks.compute_forever.enqueue("cancelled")
    ledger.wait_for_entries("start", key="cancelled")
    assert cancelled.cancel()
    assert get_error_names(wait_for_job_state(cancelled, "cancelled")) == ["JobCancelled"]
    assert get_error_names(wait_for_job_state(timed_out, "failed")) == ["JobTimeout"]
    assert "compute_forever" in timed_out.history[0].traceback
    assert sorted(ledger.get_values("finally")) == ["cancelled", "timed out"]
    assert_neighbours_run_once(ledger, neighbours)
    assert worker.get_child_pids() == [pid]


@pytest.mark.stores("sqlite", "postgres", "mariadb")
@pytest.mark.parametrize("task", [tasks.run_slow_query, write_atomically_forever], ids=["query", "atomic"])
def test_interrupted_job_is_rolled_back_and_its_thread_runs_the_next_job(workers, ledger, task):
    workers.start("--threads", 1)
    job = task.using(timeout=0.3).enqueue("job")
    assert get_error_names(wait_for_job_state(job, "failed")) == ["JobTimeout"]
    assert tasks.acquire_locks.enqueue().result(30) == 0
    assert process_tasks.quick.enqueue("next").result(30) == ledger.get_entries("start")[0].pid
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
            assert cursor.fetchone() == (0,)


@pytest.mark.extended
@on_sqlite_only
def test_job_blocked_in_c_does_no_work_after_its_call_returns_and_nothing_is_killed(workers, ledger):
    worker = workers.start("--grace", 600)
    neighbours, _ = start_neighbours(ledger)
    job = tasks.block_then_work.using(timeout=0.1).enqueue("blocked", 6)
    worker.wait_for_output("does not stop")
    assert get_error_names(wait_for_job_state(job, "failed")) == ["JobTimeout"]
    assert ledger.count_entries("worked") == 0
    assert_neighbours_run_once(ledger, neighbours)


@pytest.mark.extended
@on_postgres_and_redis
def test_job_that_never_returns_ends_after_the_grace_and_is_killed_after_its_neighbours(workers, ledger):
    workers.start("--grace", 0.2)
    neighbours, pid = start_neighbours(ledger)
    job = tasks.block_then_work.enqueue("blocked", 300)
    chunk = enqueue_many(map(tasks.block_chunk.prepare, range(3)))
    ledger.wait_for_entries("start", key="blocked")
    job.cancel()
    assert get_error_names(wait_for_job_state(job, "cancelled")) == ["JobCancelled"]
    assert "block_in_c" in job.history[0].traceback
    assert [get_error_names(wait_for_job_state(member, "failed")) for member in chunk] == [["JobTimeout"]] * 3
    wait_until(lambda: process_tasks.quick.enqueue("new").result(30) != pid, interval=0.3)
    assert is_alive(pid)
    assert_neighbours_run_once(ledger, neighbours)
    wait_until(lambda: not is_alive(pid))


@pytest.mark.extended
@pytest.mark.stores("postgres", "mariadb", "sqlite")
def test_job_that_catches_the_interruption_loses_its_locks_and_is_named_by_health(workers, ledger, configure):
    configure(LEASE=10)
    order = Order.objects.create(customer="locked", total=1)
    workers.start("--grace", 0)
    neighbours, pid = start_neighbours(ledger)
    job = tasks.catch_everything.using(timeout=0.2).enqueue("stuck", order.pk)
    ledger.wait_for_entries("locked")
    wait_until(lambda: "job_not_stopping" in get_health_codes())
    assert Order.objects.filter(total=1).update(total=2) == 1
    assert is_alive(pid)
    assert_neighbours_run_once(ledger, neighbours)
    assert get_error_names(wait_for_job_state(job, "failed")) == ["JobTimeout"]
    assert not is_alive(pid)
    assert Order.objects.get().total == 2


@pytest.mark.extended
@on_sqlite_only
def test_healthy_job_that_holds_the_gil_outlasts_the_timeout_of_another(workers, ledger):
    workers.start("--grace", 0)
    overdue = tasks.compute_forever.using(timeout=2).enqueue("overdue")
    ledger.wait_for_entries("start")
    healthy = tasks.hold_gil_then_succeed.enqueue("healthy", 7)
    assert get_error_names(wait_for_job_state(healthy, "succeeded")) == []
    assert get_error_names(wait_for_job_state(overdue, "failed")) == ["JobTimeout"]
    assert ledger.count_entries("start", key="healthy") == 1


@on_sqlite_only
def test_interruptions_leak_no_lock_that_jobs_share(workers, ledger):
    worker = workers.start("--threads", 16)
    jobs = enqueue_many(tasks.contend_for_locks.using(timeout=0.1).prepare(key) for key in range(12))
    for job in jobs:
        assert get_error_names(wait_for_job_state(job, "failed")) == ["JobTimeout"]
    assert tasks.acquire_locks.enqueue().result(30) == 0
    assert "Internal error" not in worker.output


@pytest.mark.extended
@on_sqlite_only
def test_hung_jobs_do_not_stop_the_command_from_claiming_and_health_names_them(workers, ledger, configure):
    configure(LEASE=5, HEALTH={"JOB_DURATION": 1})
    worker = workers.start("--max-jobs", 1)
    hung = []
    for key in range(4):
        hung.append(process_tasks.gated.enqueue(key))
        ledger.wait_for_entries("start", key=key)
    assert process_tasks.quick.enqueue("next").result(30)
    assert len(worker.get_child_pids()) == 3
    expected = {job.id for job in hung}
    wait_until(lambda: expected == {reason.subject for reason in control.health().reasons if reason.code == "long_job"})
    overdue_pid = ledger.get_entries("start", key="next")[0].pid
    ledger.open_gate()
    wait_until(lambda: not is_alive(overdue_pid))
    assert [get_error_names(wait_for_job_state(job, "succeeded")) for job in hung] == [[]] * 4


@pytest.mark.extended
@on_sqlite_only
def test_blocked_threads_are_replaced_while_the_bound_on_processes_is_reached(workers, ledger):
    worker = workers.start("--max-jobs", 1, "--threads", 2, "--grace", 0)
    for key in range(3):
        process_tasks.gated.enqueue(key)
        ledger.wait_for_entries("start", key=key)
    wait_for_job_state(tasks.block_then_work.using(timeout=0.1).enqueue("blocked", 300), "failed")
    assert process_tasks.quick.enqueue("next").result(30) == ledger.get_entries("start", key=2)[0].pid
    assert len(worker.get_child_pids()) == 3


@pytest.mark.stores("sqlite", "memory")
def test_workers_in_the_calling_process_interrupt_a_job_too(store, ledger):
    with Workers(threads=1):
        job = tasks.compute_forever.using(timeout=0.1).enqueue("job")
        assert get_error_names(wait_for_job_state(job, "failed")) == ["JobTimeout"]
        assert process_tasks.quick.enqueue("next").result(30) == os.getpid()
