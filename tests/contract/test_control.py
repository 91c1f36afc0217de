from dataclasses import replace

import pytest

from django_eddyq import JobNotFound, control, get_job
from django_eddyq.domain.jobs import QueueStats
from django_eddyq.testing import drain
from tests.testapp.tasks import fail, noop


def test_stats_count_every_state_of_every_declared_queue(store, configure):
    configure(QUEUES=["idle"])
    for task in (noop, fail, fail.using(backoff=3600), noop.using(run_after=3600)):
        task.enqueue()
    drain()
    noop.enqueue().cancel()
    noop.enqueue()
    drain(advance=600, queues=["idle"])
    stats = control.stats()
    assert stats["idle"] == QueueStats()
    assert 600 <= stats["default"].oldest_ready_age < 900
    assert replace(stats["default"], oldest_ready_age=None) == QueueStats(
        scheduled=2, ready=1, succeeded=1, failed=1, cancelled=1, retrying=1
    )


def test_retry_gives_a_failed_job_a_fresh_set_of_attempts(store):
    job = fail.enqueue()
    drain()
    assert [control.retry(job.id), control.retry(job.id)] == [True, False]
    assert get_job(job.id).finished_at is None
    assert [(job.state, job.attempts, len(job.errors)) for job in drain()] == [("failed", 6, 6)]


def test_retry_runs_a_scheduled_job_now(store):
    job = noop.using(run_after=3600).enqueue()
    assert control.retry(job.id)
    assert drain() == [job]


def test_a_succeeded_job_can_be_neither_retried_nor_cancelled(store):
    job = noop.enqueue()
    drain()
    assert (control.retry(job.id), control.cancel(job.id), get_job(job.id).state) == (False, False, "succeeded")


def test_cancelled_and_deleted_jobs_never_run(store):
    cancelled, scheduled, deleted = noop.enqueue(), noop.using(run_after=60).enqueue(), noop.enqueue()
    assert control.cancel(cancelled.id) and control.cancel(scheduled.id) and control.delete(deleted.id)
    assert drain(advance=120) == []
    for action in (get_job, control.retry, control.cancel, control.delete):
        with pytest.raises(JobNotFound, match=deleted.id):
            action(deleted.id)


def test_a_handle_in_place_of_an_id_is_explained(store):
    with pytest.raises(TypeError, match="Pass job.id"):
        control.cancel(noop.enqueue())
