"""Blocked groups are hidden from claims, and are always served again later."""

from collections import Counter

import pytest

from django_eddyq import control
from django_eddyq.domain.jobs import FINISHED_STATES, State
from django_eddyq.domain.retention import Retention
from django_eddyq.models import Gate, Parking
from django_eddyq.testing import drain
from tests.testapp.limit_tasks import step

MANY_GROUPS = [f"t:{number}" for number in range(520)]  # More than one page of a claim.
on_database_stores = pytest.mark.stores("sqlite", "postgres", "mariadb")


def test_many_groups_out_of_tokens_are_parked_and_all_served_later(manual_worker):
    control.set_limit("t:*", rate="1/h")
    manual_worker.enqueue_jobs(MANY_GROUPS, 3, priority=5)
    assert manual_worker.start_jobs_and_get_groups() == sorted(MANY_GROUPS)
    manual_worker.complete_jobs()

    assert manual_worker.store.claims.poll_queues(["default"]).ready_queues == []
    job = manual_worker.enqueue_jobs("free")
    assert manual_worker.claim_jobs(1) == job
    manual_worker.advance_clock(3601)
    assert manual_worker.start_jobs_and_get_groups() == sorted(MANY_GROUPS)
    control.remove_limit("t:*")
    assert manual_worker.start_jobs_and_get_groups() == sorted(MANY_GROUPS)


def test_many_returning_groups_at_their_cap_do_not_block_a_lower_priority(manual_worker):
    control.set_limit("t:*", rate="1/h", concurrency=1)
    manual_worker.enqueue_jobs(MANY_GROUPS, 2, priority=5)
    manual_worker.start_jobs()
    manual_worker.advance_clock(3601)
    job = manual_worker.enqueue_jobs("free")

    assert manual_worker.start_jobs() == job


def test_a_parked_backlog_returns_whole_and_in_order(manual_worker):
    control.pause(group="g")
    low, high = manual_worker.enqueue_jobs("g", 1100), manual_worker.enqueue_jobs("g", 5, priority=1)
    assert manual_worker.start_jobs() + manual_worker.start_jobs() == []
    late = manual_worker.enqueue_jobs("g", 5)

    control.resume(group="g")
    assert manual_worker.start_jobs() == high + low + late


def test_a_job_cancelled_while_parked_runs_when_retried(manual_worker):
    control.pause(group="g")
    (job,) = manual_worker.enqueue_jobs("g")
    manual_worker.start_jobs()
    control.cancel(job)
    control.resume(group="g")
    assert manual_worker.start_jobs() == []

    control.retry(job)
    assert manual_worker.start_jobs() == [job]


def test_a_job_debounced_while_parked_still_runs(store, ledger):
    control.pause(group="g")
    debounced = step.using(group="g", unique="key", debounce=10)
    debounced.enqueue("first")
    drain(advance=11)
    debounced.enqueue("latest")
    control.resume(group="g")

    drain(advance=11)
    assert ledger.get_values("started") == ["latest"]


@on_database_stores
def test_a_claim_that_saw_a_group_empty_cannot_strand_jobs_parked_since(manual_worker):
    seen_empty_at = manual_worker.store.get_time()
    control.pause(group="g")
    job = manual_worker.enqueue_jobs("g")
    manual_worker.start_jobs()
    control.resume(group="g")
    manual_worker.store.claims.recheck_blocked_groups(["default"])

    manual_worker.store.claimer.unpark_groups("default", ["g"], seen_empty_at)
    assert manual_worker.start_jobs() == job


@pytest.mark.stores(exclude="memory")
def test_idle_groups_leave_no_stored_state(manual_worker, store, configure):
    configure(QUEUES={"default": {"RATE": "1000/s", "BURST": 1000}})
    configure(LIMITS={"t:*": {"RATE": "1/h", "CONCURRENCY": 1}, "o": {"ORDERED": True}})
    control.pause(group="paused")
    paused_jobs = manual_worker.enqueue_jobs("paused", 2)
    manual_worker.enqueue_jobs([*MANY_GROUPS[:30], "o", "held"], 2)
    for job in manual_worker.start_jobs():
        manual_worker.apply_transition(
            job,
            *((State.SCHEDULED, 100) if manual_worker.groups_by_job_id[job] in ("o", "held") else (State.FAILED,)),
            hold="held",
        )
    for _ in range(3):
        manual_worker.start_jobs()
        manual_worker.complete_jobs()
        manual_worker.advance_clock(3601)
    manual_worker.start_jobs()
    manual_worker.store.jobs.delete(paused_jobs)
    assert Counter(job.state for job in manual_worker.store.jobs.get(list(manual_worker.groups_by_job_id))) == {
        "failed": 30,
        "succeeded": 34,
    }

    manual_worker.store.maintenance.prune_expired()
    for state in FINISHED_STATES:
        manual_worker.store.maintenance.prune_by_retention("default", state, Retention(count=0))
    manual_worker.advance_clock(601)
    manual_worker.start_jobs()

    assert (Gate.objects.count(), Parking.objects.count()) == (0, 0)
    if store.name == "redis":
        client = store.server.client
        persistent_keys = {key for key in client.scan_iter() if client.ttl(key) == -1}
        assert persistent_keys == {"{eddyq}:owner", "{eddyq}:queues", "{eddyq}:turn"}


@pytest.mark.stores(exclude="memory")
def test_groups_that_use_their_last_token_are_parked_before_they_delay_others(manual_worker):
    control.set_limit("tenant:*", rate="1/h", burst=1)
    manual_worker.enqueue_jobs([f"tenant:{number}" for number in range(1200)], 2)
    assert len(manual_worker.start_jobs(1200)) == 1200
    late = manual_worker.enqueue_jobs("tenant")
    assert manual_worker.claim_jobs(8) == late
