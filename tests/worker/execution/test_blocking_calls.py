"""A timeout or a cancellation also stops a job's calls on other threads, but no job that shares those threads."""

import pytest

from tests.support.waiting import wait_until
from tests.worker.cleanup_tasks import query_scalar
from tests.worker.execution import blocking_call_tasks as tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state

pytestmark = pytest.mark.stores("postgres")


def count_open_transactions():
    return query_scalar("SELECT count(*) FROM pg_locks WHERE relation = 'testapp_order'::regclass")


@pytest.mark.extended
@pytest.mark.parametrize("route", ["sync_to_async", "to_thread"])
@pytest.mark.parametrize("name", tasks.FUNCTIONS)
def test_cancelled_job_ends_and_its_neighbour_runs_once(workers, ledger, route, name):
    neighbour, healthy_job = tasks.count_orders_around_gate.enqueue(), tasks.wait_at_gate.enqueue("end")
    workers.start("--threads", 1, "--grace", 600)
    ledger.wait_for_entries("waiting")
    blocked = tasks.block_on_thread.enqueue(route, name)
    ledger.wait_for_entries("blocked")
    ledger.open_gate()
    blocked.cancel()
    wait_for_job_state(blocked, "cancelled", timeout=30)
    assert neighbour.result(30) == 0
    wait_until(lambda: count_open_transactions() == 0, timeout=10)
    ledger.open_gate("end")
    healthy_job.result(30)
    assert (get_error_names(neighbour), get_error_names(healthy_job), ledger.count_entries("waiting")) == ([], [], 1)


@pytest.mark.extended
@pytest.mark.parametrize("route", ["sync_to_async", "asyncio.run"])
def test_timeout_cancels_the_query_and_rolls_back(workers, ledger, route):
    healthy_job = tasks.wait_at_gate.enqueue("end")
    workers.start("--threads", 1, "--grace", 600)
    if route == "asyncio.run":
        job = tasks.block_under_asyncio_run.using(timeout=2).enqueue("run_slow_query")
    else:
        job = tasks.block_on_thread.using(timeout=2).enqueue(route, "run_slow_query")
    ledger.wait_for_entries("blocked")
    assert get_error_names(wait_for_job_state(job, "failed", timeout=30)) == ["JobTimeout"]
    wait_until(lambda: count_open_transactions() == 0, timeout=10)
    assert query_scalar("SELECT count(*) FROM testapp_order") == 0
    ledger.open_gate("end")
    healthy_job.result(30)
    assert get_error_names(healthy_job) == []
