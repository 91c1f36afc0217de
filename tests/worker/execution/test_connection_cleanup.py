"""Whichever thread a job queries on, it gets a working connection with no state from an earlier job."""

import pytest

from django_eddyq import Workers
from tests.support.marks import on_sqlite_only
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.worker import connection_tasks as tasks
from tests.worker.cleanup_tasks import query_scalar
from tests.worker.connection_tasks import enqueue_call
from tests.worker.process_tasks import get_error_names, wait_for_job_state

on_postgres = pytest.mark.stores("postgres")

SESSION_ID_SQL = "SELECT pg_backend_pid()"
SMALL_POOL = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1, "timeout": 3}}}
# Fewer than the jobs, but enough for the test and for the result() threads that earlier tests leave for a moment.
HOST_POOL = {"OPTIONS": {"pool": {"min_size": 5, "max_size": 5, "timeout": 3}}}
MANAGED_ROUTES = ["def", "asyncio.run", "async_to_sync", "sync_to_async", "to_thread"]


def count_sessions(pids):
    return query_scalar(f"SELECT count(*) FROM pg_stat_activity WHERE pid = ANY(ARRAY{list(pids)})")


@on_postgres
@pytest.mark.parametrize("database", [{}, SMALL_POOL], ids=["plain", "pool"])
def test_first_attempt_succeeds_after_a_disconnect_on_any_thread(workers, database):
    workers.start("--threads", 1, database=database)
    for route in [*MANAGED_ROUTES, "shared executor"]:
        pid = enqueue_call(route, query_scalar, SESSION_ID_SQL).result(30)
        query_scalar(f"SELECT pg_terminate_backend({pid}, 10000)")
        assert enqueue_call(route, query_scalar, SESSION_ID_SQL).result(30) != pid


@on_postgres
def test_session_state_does_not_reach_the_next_job(workers):
    workers.start("--threads", 1)
    for route in MANAGED_ROUTES:
        enqueue_call(route, query_scalar, "SET lock_timeout = 1234").result(30)
        assert enqueue_call(route, query_scalar, "SHOW lock_timeout").result(30) == "0", route


@on_postgres
def test_transaction_left_open_under_asyncio_run_fails_the_job_and_is_rolled_back(workers):
    workers.start("--threads", 1)
    job = wait_for_job_state(enqueue_call("asyncio.run", tasks.leave_transaction_open), "failed", timeout=10)
    assert get_error_names(job) == ["TransactionLeftOpen"]
    assert enqueue_call("asyncio.run", query_scalar, f"SELECT count(*) FROM {Order._meta.db_table}").result(30) == 0


@on_postgres
@pytest.mark.parametrize("route", ["asyncio.run", "to_thread"])
def test_connection_is_reused_while_busy_and_closed_when_idle(workers, route):
    jobs = [enqueue_call(route, query_scalar, SESSION_ID_SQL) for _ in range(40)]
    workers.start("--threads", 1, "--async-slots", 1)
    pids = {job.result(30) for job in jobs}
    assert len(pids) <= 10
    wait_until(lambda: count_sessions(pids) == 0, timeout=10)


@on_postgres
def test_threads_that_have_ended_return_their_connections_to_the_pool(workers):
    workers.start("--threads", 1, database=SMALL_POOL)
    for route in ["new thread", "asyncio.run+to_thread"] * 2:
        assert enqueue_call(route, query_scalar, "SELECT 1").result(30) == 1


@on_sqlite_only
def test_call_that_outlives_its_asyncio_run_delays_no_later_job(workers, ledger):
    workers.start("--threads", 1)
    tasks.abandon_call_under_asyncio_run.enqueue().result(30)
    ledger.wait_for_entries("holding")
    assert enqueue_call("asyncio.run", query_scalar, "SELECT 1").result(10) == 1


@on_sqlite_only
def test_nested_asyncio_run_raises_instead_of_deadlocking(workers):
    workers.start("--threads", 1)
    assert get_error_names(wait_for_job_state(tasks.nest_asyncio_run.enqueue(), "failed")) == ["RuntimeError"]


@pytest.mark.extended
@on_sqlite_only
def test_execute_wrapper_does_not_reach_the_next_job(workers):
    workers.start("--threads", 1)
    for route in MANAGED_ROUTES:
        for should_connect in (False, True):
            enqueue_call(route, tasks.leave_execute_wrapper, should_connect).result(30)
            assert enqueue_call(route, query_scalar, "SELECT 1").result(30) == 1


@on_sqlite_only
def test_execute_wrapper_from_a_connection_created_receiver_stays(workers, ledger):
    workers.start("--threads", 2)
    enqueue_call("def", tasks.connect_query_recorder).result(30)
    for _ in range(5):
        enqueue_call("sync_to_async", query_scalar, "SELECT 7").result(30)
    assert ledger.count_entries("query", key="SELECT 7") == 5


def assert_jobs_hold_connections_concurrently(ledger, routes):
    jobs = [enqueue_call(route, tasks.hold_connection) for route in routes]
    ledger.wait_for_entries("holding", len(jobs), timeout=15)
    assert query_scalar("SELECT 1") == 1
    ledger.open_gate()
    assert [job.result(30) for job in jobs] == [1] * len(jobs)


@on_postgres
def test_jobs_outnumber_the_connections_of_the_pool(workers, ledger):
    workers.start("--threads", 6, database=SMALL_POOL)
    assert_jobs_hold_connections_concurrently(
        ledger, ["def", "asyncio.run", "new thread", "sync_to_async", "to_thread"] * 2
    )


@on_postgres
def test_in_process_workers_leave_the_pool_to_their_host(store, ledger):
    store.configure_database(**HOST_POOL)
    with Workers(threads=4):
        assert_jobs_hold_connections_concurrently(ledger, ["def", "asyncio.run", "sync_to_async", "to_thread"] * 2)


@on_postgres
def test_memory_store_jobs_leave_the_pool_to_their_host(store, configure, ledger):
    store.configure_database(**HOST_POOL)
    configure(DEFAULT_STORE="memory")
    assert_jobs_hold_connections_concurrently(ledger, ["def", "sync_to_async", "to_thread"] * 2)
