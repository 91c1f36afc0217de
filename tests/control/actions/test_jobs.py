import time

import pytest

from django_eddyq import control, enqueue_batch, enqueue_many, get_job
from django_eddyq.control.actions import bulk
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.testing import drain
from tests.control.tasks import raise_error
from tests.testapp.tasks import noop


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(bulk, "CHUNK_SIZE", 3)


def test_retry_all_takes_the_failed_jobs_that_match_and_no_scheduled_one(store):
    enqueue_many([*(raise_error.prepare() for _ in range(8)), raise_error.prepare("key")])
    drain()
    raise_error.using(run_after=3600).enqueue()
    progress_counts = []
    assert control.retry_all(task=raise_error, error=ValueError, progress=progress_counts.append) == 8
    assert (progress_counts[0], progress_counts[-1]) == (3, 8)
    stats = control.stats()["default"]
    assert (stats.ready, stats.failed, stats.scheduled) == (8, 1, 1)
    assert (control.retry_all(), control.retry_all(state="scheduled")) == (1, 1)


def test_a_job_that_fails_again_meanwhile_is_retried_once(store):
    jobs = enqueue_many(raise_error.prepare() for _ in range(10))
    drain()
    changed, cursor = 0, None
    while (step := next(control.steer_in_steps("retry", cursor=cursor))).cursor:
        changed, cursor = changed + step.changed, step.cursor
        drain()
    assert (changed, {get_job(job.id).attempts for job in jobs}) == (10, {2})


def test_cancel_all_skips_later_jobs_and_updates_the_batch_counts(store):
    batch = enqueue_batch([noop.using(tags=["a"]).prepare()] * 7 + [noop.using(tags=["a"], run_after=60).prepare()])
    other = noop.enqueue()
    steps = control.steer_in_steps("cancel", tag="a")
    first = next(steps)
    later = noop.using(tags=["a"]).enqueue()
    assert first.changed + sum(step.changed for step in steps) == 8
    batch.refresh()
    assert (batch.cancelled, batch.is_finished, set(drain())) == (8, True, {other, later})


def test_delete_all_leaves_running_jobs(manual_worker):
    manual_worker.enqueue_jobs("", 8)
    manual_worker.enqueue_jobs("", 2, queue="other")
    running = manual_worker.start_jobs(1)
    assert control.delete_all(queue="default") == 7
    assert [job.id for job in control.jobs(queue="default")] == running
    assert control.delete_all(until=0) == 2


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("filters", [{}, {"queue": None}, {"state": "ready", "group": ""}, {"state": " , "}])
def test_an_empty_filter_changes_nothing(store, filters):
    job = noop.enqueue()
    for change in (control.cancel_all, control.delete_all):
        with pytest.raises(ValueError, match="filter"):
            change(**filters)
    assert drain() == [job]


@pytest.mark.stores("sqlite")
def test_an_empty_or_mistyped_filter_does_not_select_every_job(store):
    job = noop.enqueue()
    with pytest.raises(ValueError, match="queue is empty"):
        list(control.steer_in_steps("delete", queue=""))
    with pytest.raises(ValueError, match="A number is seconds ago"):
        control.delete_all(since=time.time())
    assert control.delete_all(until="1970-01-01T00:00Z") == 0
    assert drain() == [job]


def test_release_takes_a_job_only_from_a_lost_worker(manual_worker):
    manual_worker.store.leases.renew_leases([WorkerInfo("worker", "host", 1, ("default",), 1, 1)])
    manual_worker.enqueue_jobs("", 3)
    first, *_ = manual_worker.start_jobs()
    assert (control.release(first), control.details(first).reasons) == (False, [])
    manual_worker.advance_clock(31)
    assert [reason.code for reason in control.details(first).reasons] == ["worker_lost"]
    assert control.workers()[0].is_lost
    assert control.release(first)
    job = get_job(first)
    assert (job.state, job.attempts, control.workers()) == ("ready", 0, [])
    assert "released by hand" in job.history[0].message
    assert sum(step.changed for step in control.steer_in_steps("release")) == 2
    assert (
        manual_worker.store.claims.complete_jobs([(first, manual_worker.running_jobs[first].token, 0, 0, "null")]) == 0
    )


def test_prune_applies_the_retention_now(store, configure):
    configure(RETENTION={"SUCCEEDED": 60})
    enqueue_many([noop.prepare(), noop.prepare(), raise_error.prepare()])
    drain()
    assert control.prune() == 0
    drain(advance=61)
    assert (control.prune(), [job.state for job in control.jobs()]) == (2, ["failed"])


def test_a_job_that_is_retried_after_it_was_listed_is_not_deleted(store, monkeypatch):
    retried, _ = enqueue_many([raise_error.prepare(), raise_error.prepare()])
    drain()
    apply_to_chunk = bulk._apply_to_chunk

    def retry_then_apply(*args):
        control.retry(retried.id)
        return apply_to_chunk(*args)

    monkeypatch.setattr(bulk, "_apply_to_chunk", retry_then_apply)
    assert control.delete_all(state="failed") == 1
    assert control.jobs() == [retried]
