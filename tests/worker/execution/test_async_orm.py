"""Async jobs use the ORM concurrently, on as many connections as the worker has threads."""

import pytest
from asgiref.sync import sync_to_async

from django_eddyq import enqueue_many, task
from tests.support.ledger import async_wait_for_gate, record_event, wait_for_gate
from tests.support.marks import on_sqlite_only
from tests.testapp.factories import OrderFactory
from tests.testapp.models import Order
from tests.worker import cleanup_tasks as tasks


@task
async def block_sync_thread():
    await sync_to_async(lambda: (record_event("blocking"), wait_for_gate("thread")))()


@task
async def count_then_wait():
    count = await Order.objects.acount()
    record_event("counted")
    await async_wait_for_gate()
    return count


@pytest.mark.stores("postgres")
def test_many_jobs_in_flight_share_a_few_connections(workers, ledger):
    session_sql = "SELECT pg_backend_pid()"
    jobs = enqueue_many(tasks.query_around_gate.prepare(session_sql, session_sql) for _ in range(60))
    workers.start("--threads", 3)
    ledger.wait_for_entries("waiting", 60)
    count_sql = f"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query = '{session_sql}'"
    assert 1 <= tasks.query_scalar(count_sql) <= 3
    ledger.open_gate()
    assert all(before == after for before, after in (job.result(60) for job in jobs))


@on_sqlite_only
def test_blocking_calls_of_different_jobs_overlap(workers, ledger):
    enqueue_many(block_sync_thread.prepare() for _ in range(3))
    workers.start("--threads", 3)
    assert len({entry.thread for entry in ledger.wait_for_entries("blocking", 3)}) == 3


@on_sqlite_only
def test_job_ends_while_a_neighbour_blocks_the_thread_that_it_used(workers, ledger):
    workers.start("--threads", 1)
    job = count_then_wait.enqueue()
    ledger.wait_for_entries("counted")
    block_sync_thread.enqueue()
    ledger.wait_for_entries("blocking")
    ledger.open_gate()
    assert job.result(30) == 0


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("database", [{}, {"OPTIONS": {"pool": True}}], ids=["plain", "pool"])
def test_server_side_cursor_survives_awaits_and_jobs_that_change_session_state(workers, database):
    customers = [order.customer for order in OrderFactory.create_batch(9)]
    jobs = enqueue_many([tasks.iterate_orders.prepare(), tasks.arun_sql.prepare("SET lock_timeout = 1")] * 3)
    workers.run_burst("--threads", 1, database=database)
    assert [job.result(30) for job in jobs] == [customers, None] * 3
