"""Jobs get a working database connection, and share it with no other process."""

from contextlib import suppress

import pytest
from django.db import OperationalError, connection

from django_eddyq import enqueue_many
from tests.support.waiting import wait_until
from tests.worker import cleanup_tasks as tasks
from tests.worker.cleanup_tasks import query_scalar
from tests.worker.process_tasks import get_error_names, wait_for_job_state

on_postgres = pytest.mark.stores("postgres")

POOL = {"OPTIONS": {"pool": {"min_size": 3, "max_size": 3}}}
FROM_OTHER_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
SESSION_ID_SQL = "SELECT pg_backend_pid()"
with_each_connection_mode = pytest.mark.parametrize(
    "database", [{"CONN_MAX_AGE": 0}, {"CONN_MAX_AGE": None}, POOL], ids=["age-0", "age-none", "pool"]
)


@pytest.mark.extended
@on_postgres
@with_each_connection_mode
def test_first_attempt_succeeds_after_the_server_ends_idle_sessions(workers, database):
    workers.start("--threads", 1, database=database)
    for run_sql in (tasks.run_sql, tasks.arun_sql):
        ended_pid = run_sql.enqueue(SESSION_ID_SQL).result(60)
        # The job's own session, and the pool's idle ones. Not those of the queue itself.
        condition = f"pid = {ended_pid} OR query !~* 'eddyq'"
        query_scalar(f"SELECT count(pg_terminate_backend(pid, 10000)) {FROM_OTHER_SESSIONS} AND ({condition})")
        job = run_sql.enqueue(SESSION_ID_SQL)
        assert job.result(60) != ended_pid
        assert job.attempts == 1


@pytest.mark.extended
@pytest.mark.stores("postgres", "mariadb")
@pytest.mark.parametrize("max_age", [0, None])
def test_first_attempt_succeeds_after_the_server_ends_the_queues_own_sessions_too(store, workers, max_age):
    worker = workers.start("--threads", 1, database={"CONN_MAX_AGE": max_age})
    for run_sql in (tasks.run_sql, tasks.arun_sql):
        wait_for_job_state(run_sql.enqueue("SELECT 1"), "succeeded")
        end_other_sessions()
        job = wait_for_job_state(run_sql.enqueue("SELECT 1"), "succeeded")
        assert (job.attempts, get_error_names(job)) == (1, [])
    assert "Traceback" not in worker.output


def end_other_sessions():
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"SELECT pg_terminate_backend(pid, 10000) {FROM_OTHER_SESSIONS}")
            return
        cursor.execute("SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()")
        for (session,) in cursor.fetchall():
            with suppress(OperationalError):  # The session has just ended.
                cursor.execute(f"KILL {session}")


@pytest.mark.extended
@on_postgres
@with_each_connection_mode
def test_connection_count_stays_flat_over_many_jobs(workers, database):
    count_sql = f"SELECT count(*) {FROM_OTHER_SESSIONS}"
    jobs = enqueue_many(run_sql.prepare(count_sql) for _ in range(200) for run_sql in (tasks.run_sql, tasks.arun_sql))
    workers.run_burst("--threads", 2, database=database)
    # Two threads and two SyncThreads. The rest are the queue's own, however many jobs there are.
    assert max(job.result(30) for job in jobs) <= 4 + 8


@pytest.mark.extended
@on_postgres
def test_busy_thread_keeps_its_connection_through_transactions_and_enqueues(workers):
    sync_jobs = enqueue_many(tasks.write_and_enqueue.prepare() for _ in range(20))
    async_jobs = enqueue_many(tasks.awrite_and_enqueue.prepare() for _ in range(20))
    workers.run_burst("--threads", 1)
    for jobs in (sync_jobs, async_jobs):
        # A loaded machine may leave the thread idle for long enough to disconnect.
        assert len({job.result(30) for job in jobs}) <= 5


@on_postgres
def test_idle_threads_close_their_connections(workers):
    workers.start()
    sessions = tuple(run_sql.enqueue(SESSION_ID_SQL).result(60) for run_sql in (tasks.run_sql, tasks.arun_sql))
    assert wait_until(lambda: not query_scalar(f"SELECT count(*) {FROM_OTHER_SESSIONS} AND pid IN {sessions}"))


@pytest.mark.extended
@on_postgres
def test_processes_share_no_session_opened_during_start_up(workers, ledger, settings):
    apps = [*settings.INSTALLED_APPS, "tests.worker.querying_app.QueryingConfig"]
    workers.start("--processes", 2, "--threads", 2, database=POOL, settings={"INSTALLED_APPS": apps})
    enqueue_many(tasks.hold_session.prepare() for _ in range(4))
    entries = ledger.wait_for_entries("session", 4 + 3, timeout=60)
    owners = {(entry.data["key"], entry.pid) for entry in entries}
    assert len({pid for _, pid in owners}) == 3
    assert len(owners) == len({session for session, _ in owners})


FORKING_SERVER = """
import os, django
django.setup()
from django.db import connection
from tests.support.ledger import record_event
from tests.testapp.tasks import noop

def enqueue_jobs():
    for _ in range(50):
        noop.enqueue()
    record_event("session", key=connection.connection.info.backend_pid)

enqueue_jobs()
for _ in range(2):
    if not os.fork():
        enqueue_jobs()
        raise SystemExit
assert [os.wait()[1], os.wait()[1]] == [0, 0]
enqueue_jobs()
"""


@on_postgres
@pytest.mark.parametrize("database", [{}, POOL], ids=["plain", "pool"])
def test_server_that_forks_after_an_enqueue_shares_no_session(workers, ledger, database):
    assert workers.start_python("-c", FORKING_SERVER, database=database).wait() == 0
    before, first_child, second_child, after = ledger.get_values("session")
    assert before == after
    assert len({before, first_child, second_child}) == 3
    assert query_scalar("SELECT count(*) FROM eddyq_job") == 200
