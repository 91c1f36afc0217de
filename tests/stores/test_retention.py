"""Finished jobs are pruned by age, by count or by their own `keep`, in bounded batches."""

from datetime import timedelta

import pytest

from django_eddyq import Workers
from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.jobs import JobFilter, State
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.testing.clock import adjustable_clock
from tests.support.jobs import claim_as_successes, enqueue_noop_jobs, get_default_store
from tests.support.waiting import wait_until
from tests.testapp.tasks import noop

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def prune_after(monkeypatch):
    """Return a function that prunes at `timedelta(**duration)` from now, and returns the remaining job ids."""

    def prune_after(**duration):
        monkeypatch.setattr(adjustable_clock, "offset", int(timedelta(**duration).total_seconds() * MICROS_PER_SECOND))
        list(prune_in_batches(get_default_store()))
        return {job.id for job in get_default_store().jobs.find(JobFilter(), 100)}

    return prune_after


def create_finished_job(state="succeeded", queue="default", **options):
    job = noop.using(queue_name=queue, **options).enqueue()
    if state == "cancelled":
        get_default_store().jobs.cancel([job.id])
    elif state == "failed":
        get_default_store().claims.apply_transitions(
            [StateTransition(*claim_as_successes(1, queue)[0][:2], queue, State.FAILED)]
        )
    else:
        get_default_store().claims.complete_jobs(claim_as_successes(1, queue))
    return job.id


def test_by_default_successes_stay_a_day_and_the_rest_a_week(prune_after):
    succeeded, failed, cancelled = map(create_finished_job, ["succeeded", "failed", "cancelled"])

    assert prune_after(hours=23) == {succeeded, failed, cancelled}
    assert prune_after(hours=25) == prune_after(days=6, hours=23) == {failed, cancelled}
    assert prune_after(days=7, hours=1) == set()


def test_unfinished_jobs_are_never_pruned(configure, prune_after):
    configure(RETENTION=0)
    running = enqueue_noop_jobs(1, keep=0)
    claim_as_successes(1)
    retried = create_finished_job("failed", keep=0)
    get_default_store().jobs.retry([retried])
    waiting = [*enqueue_noop_jobs(1, keep=0), *enqueue_noop_jobs(1, delay=10**15)]

    assert prune_after(days=365) == {*running, retried, *waiting}


def test_an_age_applies_to_its_state_and_none_means_forever(configure, prune_after):
    configure(RETENTION={"SUCCEEDED": 600, "FAILED": None})
    succeeded, failed = create_finished_job(), create_finished_job("failed")

    assert prune_after(minutes=5) == {succeeded, failed}
    assert prune_after(minutes=11) == prune_after(days=3650) == {failed}


@pytest.mark.parametrize("count", [0, 2, 9])
def test_a_count_keeps_the_newest_of_each_queue(configure, prune_after, count):
    configure(RETENTION={"SUCCEEDED": {"COUNT": count}}, QUEUES={"other": {}})
    newest_first = [[create_finished_job(queue=queue) for _ in range(4)][::-1] for queue in ("default", "other")]

    assert prune_after() == {job for jobs in newest_first for job in jobs[:count]}


def test_a_count_is_still_kept_with_jobs_that_finished_in_the_same_instant(configure, prune_after):
    configure(RETENTION={"CANCELLED": {"COUNT": 2}})
    older = create_finished_job("cancelled")
    get_default_store().jobs.cancel(enqueue_noop_jobs(5))

    remaining_ids = prune_after()

    assert len(remaining_ids) >= 2
    assert older not in remaining_ids


def test_with_an_age_and_a_count_either_is_enough(configure, prune_after):
    configure(RETENTION={"SUCCEEDED": {"AGE": 600, "COUNT": 2}})
    jobs = [create_finished_job() for _ in range(3)]

    assert prune_after() == set(jobs[1:])
    assert prune_after(minutes=11) == set()


def test_a_queue_has_its_own_retention_and_an_undeclared_one_the_projects(configure, prune_after):
    configure(RETENTION=600, QUEUES={"audit": {"RETENTION": {"SUCCEEDED": 7200}}})
    create_finished_job(), create_finished_job("failed", "audit")
    audited = create_finished_job(queue="audit")
    get_default_store().jobs.cancel(enqueue_noop_jobs(1, "removed"))

    assert prune_after(hours=1) == {audited}
    assert prune_after(hours=3) == set()


@pytest.mark.parametrize("state", ["succeeded", "failed", "cancelled"])
def test_keep_overrides_age_and_count_in_both_directions(configure, prune_after, state):
    configure(RETENTION={state.upper(): {"AGE": 3600, "COUNT": 1}})
    long_kept, short_kept, plain = (
        create_finished_job(state, keep=timedelta(days=30)),
        create_finished_job(state, keep=600),
        create_finished_job(state),
    )

    assert prune_after() == {long_kept, short_kept, plain}
    assert prune_after(minutes=11) == {long_kept, plain}
    assert prune_after(days=29) == {long_kept}
    assert prune_after(days=31) == set()


def test_pruning_deletes_in_batches_and_serves_queues_round_robin(configure):
    configure(RETENTION=0)
    for queue, count in [("a", BATCH_SIZE), ("a", BATCH_SIZE), ("a", 5), ("b", 7)]:
        get_default_store().jobs.cancel(enqueue_noop_jobs(count, queue))

    deleted_counts = [deleted for deleted in prune_in_batches(get_default_store()) if deleted]

    assert sorted(deleted_counts) == [5, 7, BATCH_SIZE, BATCH_SIZE]
    assert deleted_counts.index(7) <= 1


def test_a_worker_keeps_pruning_periodically(configure):
    configure(LEASE=1, RETENTION=0)
    with Workers():
        for _ in range(2):
            job = noop.enqueue()
            wait_until(lambda job=job: not get_default_store().jobs.get([job.id]))

    assert get_default_store().jobs.find(JobFilter(), 1) == []
