"""The store interfaces, which every store must implement identically."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from django_eddyq.domain.claims import ID_INDEX, ClaimRequest, StateTransition
from django_eddyq.domain.jobs import JobAttributes, JobFilter, State, pack_tags
from django_eddyq.domain.retention import Retention
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.batching import BATCH_SIZE, MAX_BATCH_BYTES
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing.clock import advance_clock

HOUR = 3600 * MICROS_PER_SECOND
tokens = count(2**40)


@pytest.fixture
def job_store(store):
    return get_store_for_queue("default")


def enqueue_jobs(job_store, job_count=1, queue="default", payload="[[],{}]", **fields):
    return list(job_store.jobs.enqueue([(JobAttributes(queue, "a.task", **fields), payload)] * job_count).ids)


def claim_jobs(job_store, limit=100, queue="default", worker="w"):
    token = next(tokens)
    return [row[ID_INDEX] for row in job_store.claims.claim_jobs(ClaimRequest(queue, limit, worker, token)).rows], token


def claim_all(job_store, limit):
    """A claim may return fewer jobs than `limit`, but is empty only when no job is left for it."""
    claimed_ids = []
    while more := claim_jobs(job_store, limit)[0]:
        claimed_ids += more
    return claimed_ids


def complete_jobs(job_store, ids, token):
    now = job_store.get_time()
    return job_store.claims.complete_jobs([(job_id, token, now, now, "1") for job_id in ids])


def get_states(job_store, ids):
    found = {record.id: record.state for record in job_store.jobs.get(ids)}
    return [found.get(job_id) for job_id in ids]


def build_worker_info(name):
    return WorkerInfo(name, "host", 1, ("default",), 1, 1)


def test_claims_go_by_priority_then_age_within_one_queue(job_store):
    low, plain, high = (
        enqueue_jobs(job_store, priority=-1),
        enqueue_jobs(job_store, 3),
        enqueue_jobs(job_store, 2, priority=1),
    )
    enqueue_jobs(job_store, queue="other", priority=100)
    enqueue_jobs(job_store, delay=HOUR, priority=100)
    assert claim_jobs(job_store, 4)[0] == high + plain[:2]
    assert claim_all(job_store, 4) == plain[2:] + low


def test_a_claim_is_bounded_in_bytes_but_never_empty(job_store):
    ids = enqueue_jobs(job_store, 2, payload="x" * (MAX_BATCH_BYTES + 1))
    claimed = job_store.claims.claim_jobs(ClaimRequest("default", 10, "w", next(tokens)))
    assert ([row[ID_INDEX] for row in claimed.rows], claimed.has_more) == (ids[:1], True)


def test_concurrent_claims_never_share_a_job(job_store):
    ids = enqueue_jobs(job_store, 200)

    def work(_):
        with job_store.use_dedicated_connection():
            return claim_all(job_store, 7)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(job_id for claimed_ids in pool.map(work, range(4)) for job_id in claimed_ids) == sorted(ids)


def test_only_the_current_claim_can_end_a_job_and_only_once(job_store):
    (job_id,) = ids = enqueue_jobs(job_store)
    _, stale = claim_jobs(job_store)
    assert job_store.claims.apply_transitions([StateTransition(job_id, stale, "default", State.READY, losses=1)]) == 1
    assert complete_jobs(job_store, ids, stale) == 0
    _, current = claim_jobs(job_store)
    assert (
        complete_jobs(job_store, ids, stale)
        == job_store.claims.apply_transitions([StateTransition(job_id, stale, "default", State.FAILED)])
        == 0
    )
    assert [complete_jobs(job_store, ids, current), complete_jobs(job_store, ids, current)] == [1, 0]
    assert job_store.claims.apply_transitions([StateTransition(job_id, current, "default", State.READY)]) == 0
    (record,) = job_store.jobs.get(ids)
    assert (record.state, record.attempts, record.losses, record.result) == ("succeeded", 1, 1, "1")


def test_a_released_job_keeps_its_position(job_store):
    ids = enqueue_jobs(job_store) + enqueue_jobs(job_store)
    _, token = claim_jobs(job_store, 1)
    job_store.claims.apply_transitions([StateTransition(ids[0], token, "default", State.READY)])
    assert claim_jobs(job_store)[0] == ids


def test_a_running_job_is_only_flagged_by_cancel_and_is_never_requeued(job_store):
    ids = enqueue_jobs(job_store, 2)
    _, token = claim_jobs(job_store)
    assert (job_store.jobs.delete(ids), job_store.jobs.retry(ids), job_store.jobs.cancel(ids)) == (0, 0, 2)
    assert [running_job.cancel_requested for running_job in job_store.claims.list_running_jobs(claims=[token])] == [
        True,
        True,
    ]
    job_store.claims.apply_transitions([StateTransition(ids[0], token, "default", State.SCHEDULED, delay=HOUR)])
    complete_jobs(job_store, ids[1:], token)
    assert get_states(job_store, ids) == ["cancelled", "succeeded"]


def test_promote_takes_what_is_due_in_bounded_steps(job_store):
    enqueue_jobs(job_store, BATCH_SIZE + 1, delay=HOUR)
    untouched = enqueue_jobs(job_store, delay=3 * HOUR) + enqueue_jobs(job_store, queue="other", delay=HOUR)
    ready, next_due, _ = job_store.claims.poll_queues(["default"])
    assert (list(ready), job_store.claims.promote_due_jobs(["default"])) == ([], 0)
    assert 3400 < next_due <= 3600
    advance_clock(2 * HOUR)
    assert [job_store.claims.promote_due_jobs(["default"]) for _ in range(3)] == [BATCH_SIZE, 1, 0]
    assert list(job_store.claims.poll_queues(["default", "other"]).ready_queues) == ["default"]
    assert get_states(job_store, untouched) == ["scheduled", "scheduled"]


def test_prune_goes_by_count_by_age_and_by_a_jobs_own_keep(job_store):
    ids = enqueue_jobs(job_store, keep=5 * HOUR) + enqueue_jobs(job_store, 3)
    for _ in ids:
        complete_jobs(job_store, *claim_jobs(job_store, 1))
        advance_clock(HOUR)
    ids += enqueue_jobs(job_store)
    assert (
        job_store.maintenance.list_finished_queues(State.SUCCEEDED),
        job_store.maintenance.list_finished_queues(State.FAILED),
    ) == (["default"], [])

    def prune(**rule):
        return job_store.maintenance.prune_by_retention("default", State.SUCCEEDED, Retention(**rule))

    assert (prune(), job_store.maintenance.prune_expired(), prune(count=2), prune(age=5400)) == (0, 0, 1, 1)
    assert get_states(job_store, ids) == ["succeeded", None, None, "succeeded", "ready"]
    advance_clock(2 * HOUR)
    assert job_store.maintenance.prune_expired() == 1
    assert get_states(job_store, ids[:1]) == [None]


def test_prune_is_bounded_and_spares_a_job_that_was_retried(job_store):
    ids = enqueue_jobs(job_store, BATCH_SIZE + 2)
    job_store.jobs.cancel(ids)
    job_store.jobs.retry(ids[:1])
    advance_clock(HOUR)
    assert [
        job_store.maintenance.prune_by_retention("default", State.CANCELLED, Retention(age=1)) for _ in range(3)
    ] == [
        BATCH_SIZE,
        1,
        0,
    ]
    assert get_states(job_store, ids[:1]) == ["ready"]


def test_a_silent_worker_loses_its_lease_and_orphans_its_jobs(job_store):
    workers = [build_worker_info("alive"), build_worker_info("silent")]
    assert sorted(job_store.leases.renew_leases(workers).unknown_worker_ids) == ["alive", "silent"]
    ids = enqueue_jobs(job_store, 2)
    for each in workers:
        claim_jobs(job_store, 1, worker=each.id)
    advance_clock(HOUR)
    assert (
        list(job_store.leases.renew_leases(workers[:1]).unknown_worker_ids)
        == job_store.claims.list_running_jobs(orphaned=True)
        == []
    )
    job_store.leases.delete_expired_leases(job_store.get_time() - HOUR // 2)
    assert [info for info, _ in job_store.leases.list_workers()] == workers[:1]
    assert [running_job.id for running_job in job_store.claims.list_running_jobs(orphaned=True)] == ids[1:]
    assert list(job_store.leases.renew_leases(workers).unknown_worker_ids) == ["silent"]


def test_leadership_lasts_until_it_expires_or_is_released(job_store):
    assert [job_store.leases.acquire_leadership(holder, 600) for holder in "aba"] == [True, False, True]
    advance_clock(HOUR)
    assert [job_store.leases.acquire_leadership(holder, 600) for holder in "ba"] == [True, False]
    job_store.leases.release_leadership("b")
    assert job_store.leases.acquire_leadership("a", 600)


def test_find_pages_newest_first_and_matches_tags_exactly(job_store):
    ids = enqueue_jobs(job_store, 3, tags=pack_tags(["x", "e%"]))
    for other in ("E%", "eu", "e%e"):
        enqueue_jobs(job_store, tags=pack_tags([other]))
    where = JobFilter(queue="default", task="a.task", states=("ready",), tag="e%")
    assert [record.id for record in job_store.jobs.find(where, 2)] == [ids[2], ids[1]]
    assert [record.id for record in job_store.jobs.find(where, 2, before=ids[1])] == ids[:1]
