"""A live worker keeps its jobs however long they take, and one whose heartbeats cease loses them."""

import os
import signal

import pytest
from django.db import connection

from django_eddyq import control
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.processes import is_alive
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.worker import process_tasks as tasks
from tests.worker.host_app.apps import build_host_settings
from tests.worker.process_tasks import get_error_names, wait_for_job_state

LEASE = 2
LONG_JOB_SECONDS = 5  # Longer than LEASE plus the interval between rescues.


@pytest.fixture(autouse=True)
def use_short_lease(store, configure):
    configure(LEASE=LEASE, QUEUES={"idle": {}})


@pytest.mark.extended
def test_job_of_a_dead_host_is_rerun_by_another_worker_with_no_attempt_spent(workers, ledger):
    job = tasks.gated.using(max_attempts=1).enqueue("job")
    killed_worker = workers.start()
    ledger.wait_for_entries("start")
    surviving_worker = workers.start("--no-scheduler")
    killed_worker.kill()
    assert ledger.wait_for_entries("start", 2)[1].pid in surviving_worker.get_child_pids()
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(job, "succeeded")) == ["WorkerLost"]


@pytest.mark.extended
@on_postgres_and_redis
def test_runscheduler_rescues_and_prunes_but_runs_no_job(workers, ledger):
    finished = tasks.noop.enqueue()
    job = tasks.gated.enqueue("job")
    killed_worker = workers.start()
    wait_for_job_state(finished, "succeeded")
    ledger.wait_for_entries("start")
    killed_worker.kill()
    scheduler = workers.start_command("runscheduler", eddyq={"RETENTION": {"SUCCEEDED": 0.1}}).wait_until_ready()
    assert get_error_names(wait_for_job_state(job, "ready")) == ["WorkerLost"]
    wait_until(lambda: control.stats()["default"].succeeded == 0)
    assert scheduler.get_child_pids() == []
    assert scheduler.stop() == 0
    assert ledger.count_entries("start") == 1


@pytest.mark.extended
@on_postgres_and_redis
def test_long_jobs_start_once_whether_they_sleep_or_hold_the_gil(workers, ledger):
    workers.start("--processes", 2, "--threads", 1)
    jobs = [tasks.sleeps.enqueue("sleeping", LONG_JOB_SECONDS)]
    ledger.wait_for_entries("start")
    jobs.append(tasks.hold_gil.enqueue("gil", LONG_JOB_SECONDS))
    assert [get_error_names(wait_for_job_state(job, "succeeded")) for job in jobs] == [[], []]
    assert ledger.get_values("start") == ["sleeping", "gil"]


@pytest.mark.extended
@pytest.mark.stores("sqlite", "postgres")  # On SQLite the job holds the lock that heartbeats need.
def test_long_job_inside_a_transaction_starts_once(workers, ledger):
    workers.start("--processes", 2)
    job = tasks.sleep_in_transaction.enqueue("job", LONG_JOB_SECONDS)
    ledger.wait_for_entries("start")
    assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    assert ledger.count_entries("start") == Order.objects.count() == 1


@pytest.mark.extended
@on_postgres_and_redis
def test_hosts_whose_clocks_are_ten_minutes_off_neither_rescue_a_live_job_nor_start_one_early(workers, ledger):
    ahead_worker = workers.start("--queues", "idle", settings=build_host_settings(offset_clock=600), wait=False)
    workers.start("--queues", "default", settings=build_host_settings(offset_clock=-600))
    ahead_worker.wait_until_ready()
    early = tasks.quick.using(queue_name="idle", run_after=300).enqueue("early")
    job = tasks.sleeps.using(timeout=60).enqueue("job", LONG_JOB_SECONDS)
    assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    assert ledger.get_values("start") == ["job"]
    assert job.enqueued_at <= job.started_at < job.finished_at < early.run_at


@pytest.mark.extended
@on_postgres_and_redis
def test_worker_stopped_past_its_lease_has_its_late_outcome_refused(workers, ledger):
    job = tasks.return_start_ordinal.enqueue("job")
    suspended_worker = workers.start()
    ledger.wait_for_entries("start")
    workers.start()
    suspend_outside_write(suspended_worker.send_group_signal)
    ledger.wait_for_entries("start", 2)
    ledger.open_gate()
    suspended_worker.send_group_signal(signal.SIGCONT)
    # Once it has exited, any outcome that it sent has reached the store.
    assert suspended_worker.stop() == 0
    job.refresh()
    assert job.state == "running"
    ledger.open_gate("second")
    assert job.result(30) == "second"
    assert get_error_names(job) == ["WorkerLost"]


@pytest.mark.extended
@on_postgres_and_redis
def test_stopped_child_gets_no_heartbeats_and_is_replaced(workers, ledger):
    job = tasks.gated.enqueue("job")
    workers.start()
    pid = ledger.wait_for_entries("start")[0].pid
    suspend_outside_write(lambda number: os.kill(pid, number))
    ledger.wait_for_entries("start", 2)
    assert not is_alive(pid)
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(job, "succeeded")) == ["WorkerLost"]


@pytest.mark.extended
@on_sqlite_only
def test_heartbeats_continue_during_the_grace(workers, ledger):
    job = tasks.sleeps.enqueue("job", LONG_JOB_SECONDS)
    stopping_worker = workers.start("--grace", 60)
    ledger.wait_for_entries("start")
    stopping_worker.send_signal(signal.SIGTERM)
    workers.start()
    assert stopping_worker.wait() == 0
    assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    assert ledger.count_entries("start") == 1


def suspend_outside_write(send_signal):
    """Call `send_signal(SIGSTOP)` while holding SQLite's write lock: a process suspended with it would block all."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN EXCLUSIVE" if connection.vendor == "sqlite" else "BEGIN")
        send_signal(signal.SIGSTOP)
        cursor.execute("COMMIT")
