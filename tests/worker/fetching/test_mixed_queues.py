"""With `def` and `async def` jobs on one queue, a full runner does not delay the jobs of the other runner."""

import pytest

from django_eddyq import Workers, enqueue_many
from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.fetching.dispatcher import JobDispatcher
from tests.support.marks import on_sqlite_only
from tests.support.waiting import wait_until
from tests.testapp.tasks import aecho, agated, echo, gated


@pytest.mark.parametrize(("blocker", "other", "group"), [(gated, aecho, None), (agated, echo, "tenant")])
def test_a_job_starts_from_behind_waiting_jobs_of_the_full_kind(store, ledger, blocker, other, group):
    blocker, other = blocker.using(group=group), other.using(group=group)
    blocked = enqueue_many(blocker.prepare(key) for key in range(120))
    with Workers(threads=1, async_slots=1):
        ledger.wait_for_entries("started")
        assert [job.result(20) for job in enqueue_many(other.prepare(key) for key in range(2))] == [0, 1]
        assert ledger.get_values("started") == [0]
        get_store_for_queue("default").jobs.cancel([job.id for job in blocked[10:]])
        ledger.open_gate()
        blocked[9].result(30)
    assert ledger.get_values("started") == list(range(10))


@on_sqlite_only
def test_without_a_job_of_the_other_kind_a_look_ahead_claim_takes_only_one(store, ledger, monkeypatch):
    dispatch_jobs, claim_sizes = JobDispatcher.dispatch_jobs, []

    def record_and_dispatch(dispatcher, rows, claim):
        claim_sizes.append(len(rows))
        return dispatch_jobs(dispatcher, rows, claim)

    monkeypatch.setattr(JobDispatcher, "dispatch_jobs", record_and_dispatch)
    enqueue_many(gated.prepare(key) for key in range(10))
    with Workers(threads=1):
        wait_until(lambda: len(claim_sizes) >= 3)
        assert set(claim_sizes) == {1}
        ledger.open_gate()


def test_a_preview_names_the_next_tasks_and_claims_nothing(store):
    queue_store, names = get_store_for_queue("default"), ["first", 'a "quoted","name\\', "last"]
    queue_store.jobs.enqueue([(JobAttributes("default", name), "[]") for name in names])
    queue_store.jobs.enqueue(
        [(JobAttributes("elsewhere", "elsewhere"), "[]"), (JobAttributes("default", "later", delay=10**9), "[]")]
    )
    request = ClaimRequest("default", 2, "worker", 1)
    assert queue_store.claims.preview_tasks(request) == {*names[:2]}
    assert queue_store.claims.preview_tasks(request._replace(lifo=True)) == {*names[1:]}
    queue_store.jobs.enqueue([(JobAttributes("default", "grouped", group="tenant"), "[]")])
    assert queue_store.claims.preview_tasks(request._replace(limit=10)) == {*names, "grouped"}
    assert queue_store.stats.count_jobs_by_state()["default"].ready == 4
