"""Prefetched jobs never wait behind a slow one."""

import pytest

from django_eddyq import enqueue_many
from tests.support.marks import on_postgres_and_redis
from tests.worker import process_tasks as tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state


@pytest.fixture(autouse=True)
def disable_rescue(store, configure):
    configure(LEASE=600)


@pytest.mark.extended
@on_postgres_and_redis
def test_jobs_claimed_behind_a_slow_one_are_released(workers, ledger):
    assert_quick_jobs_overtake(tasks.gated.prepare("slow"), workers, ledger)


@pytest.mark.extended
@on_postgres_and_redis
def test_unstarted_claims_of_an_unresponsive_process_are_revoked(workers, ledger):
    assert_quick_jobs_overtake(tasks.hold_gil.prepare("slow"), workers, ledger)


def assert_quick_jobs_overtake(slow_job, workers, ledger):
    # The no-ops raise the worker's throughput, so that it prefetches the jobs behind the slow one.
    jobs = enqueue_many([*[tasks.noop.prepare()] * 1000, slow_job, *map(tasks.quick.prepare, range(20))])
    workers.start("--threads", 1)
    ledger.wait_for_entries("start", key="slow")
    other_worker = workers.start("--threads", 1)
    for job in jobs[-20:]:
        assert get_error_names(wait_for_job_state(job, "succeeded")) == []
        assert [job.return_value] == other_worker.get_child_pids()
    assert ledger.count_entries("start") == 21
    assert get_error_names(wait_for_job_state(jobs[1000], "running")) == []
