"""The workers that the memory store starts inside the process that enqueues."""

import os
import threading

import pytest
from django.db import connection

from django_eddyq import control
from django_eddyq.stores.registry import get_store
from django_eddyq.tasks.base.local_workers import get_locally_served_queues
from tests.support.marks import on_sqlite_only
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo

PRELUDE = """
import os, sys, threading, django
django.setup()
from django.db import transaction
from tests.stores.memory.tasks import record_on_second_attempt, record_slowly
from tests.testapp.tasks import aecho, echo, note
def is_pool_running():
    return any(thread.name.startswith("eddyq") for thread in threading.enumerate())
"""


@pytest.fixture
def run_script(workers):
    def run_script(script):
        process = workers.start_python("-c", PRELUDE + script, eddyq={"DEFAULT_STORE": "memory"})
        assert process.wait() == 0
        assert "Traceback" not in process.output or "Not yet." in process.output
        return process.output

    return run_script


@on_sqlite_only
def test_the_pool_starts_with_the_first_committed_job(run_script):
    output = run_script("""
with transaction.atomic():
    job = echo.enqueue("sync")
    print(is_pool_running())
print(is_pool_running(), job.result(timeout=30), aecho.enqueue("async").result(timeout=30))
""")
    assert "False\nTrue sync async" in output


@on_sqlite_only
def test_the_pool_drains_at_exit_and_reports_what_it_drops(run_script, ledger):
    output = run_script("""
for key in range(20):
    record_slowly.enqueue(key)
record_on_second_attempt.enqueue(20)
note.using(run_after=3600).enqueue("too late")
""")
    assert sorted(ledger.get_values("ran")) == list(range(21))
    assert "1 scheduled job(s) of the memory store will not run" in output


@on_sqlite_only
def test_a_forked_child_runs_its_own_jobs_and_not_its_parents(run_script, ledger):
    run_script("""
echo.enqueue(1).result(timeout=30)
note.using(run_after=1).enqueue("parent")
if os.fork():
    sys.exit(os.wait()[1])
note.enqueue("child")
""")
    assert sorted(ledger.get_values("ran")) == ["child", "parent"]


@on_sqlite_only
def test_a_job_enqueued_after_the_drain_is_reported(run_script):
    output = run_script("""
import atexit
echo.enqueue(1).result(timeout=30)
atexit.register(echo.enqueue, 2)
""")
    assert "a job just enqueued on the memory store will not run" in output


@pytest.mark.stores("postgres")
def test_an_idle_pool_holds_no_connection_and_still_obeys_a_pause(store, configure):
    configure(QUEUES={"local": {"STORE": "memory"}, "other": {"STORE": "memory"}})
    assert echo.using(queue_name="local").enqueue(1).result(30) == 1

    def count_sessions():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            return cursor.fetchone()[0]

    wait_until(lambda: count_sessions() == 1)
    control.pause(queue="local")
    paused = echo.using(queue_name="local").enqueue(2)
    assert echo.using(queue_name="other").enqueue(3).result(30) == 3
    paused.refresh()
    assert paused.state == "ready"
    control.resume(queue="local")
    assert paused.result(30) == 2


@on_sqlite_only
def test_the_pool_ends_when_a_test_changes_the_settings(store, configure):
    configure(QUEUES={"local": {"STORE": "memory"}})
    echo.using(queue_name="local").enqueue(1).result(30)
    assert get_locally_served_queues() == {"local"}

    configure(LEASE=7)

    assert get_locally_served_queues() == set()


@pytest.mark.stores("memory")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_a_backlog_lock_of_its_parent(store):
    jobs, is_locked, has_forked = get_store("memory").jobs, threading.Event(), threading.Event()

    def hold_lock():
        with jobs.lock_backlog():
            is_locked.set()
            has_forked.wait(30)

    threading.Thread(target=hold_lock).start()
    assert is_locked.wait(30)
    if (pid := os.fork()) == 0:
        os._exit(0 if jobs.lock_backlog().acquire(timeout=5) else 1)
    has_forked.set()
    assert os.waitpid(pid, 0)[1] == 0
