from itertools import pairwise

import pytest

from django_eddyq import Backoff, JobFailed
from django_eddyq.domain.history import MAX_HISTORY_RECORDS
from django_eddyq.testing import drain
from tests.contract import tasks
from tests.testapp.tasks import fail, flaky


def get_gaps_in_minutes(job):
    starts = [entry.started_at for entry in job.history]
    return [round((later - earlier).total_seconds() / 60) for earlier, later in pairwise(starts)]


def test_a_job_has_three_attempts_and_keeps_each_traceback(store):
    fail.enqueue()
    (job,) = drain()
    assert (job.state, job.attempts, len(job.worker_ids)) == ("failed", 3, 3)
    assert [error.traceback.endswith("ValueError: boom\n") for error in job.errors] == [True] * 3
    assert job.started_at < job.last_attempted_at <= job.finished_at


def test_a_job_that_recovers_succeeds_and_keeps_its_errors(store):
    flaky.enqueue(2, "ok")
    (job,) = drain()
    assert (job.return_value, job.attempts, len(job.errors)) == ("ok", 3, 2)


def test_a_job_that_waits_for_its_retry_is_not_finished(store):
    fail.using(backoff=3600).enqueue()
    (job,) = drain()
    assert (job.state, job.status, job.finished_at, job.attempts) == ("scheduled", "READY", None, 1)


def test_backoff_is_a_number_a_backoff_or_a_function(store):
    for backoff in (600, Backoff(600, cap=1800, jitter=0), tasks.by_the_hour):
        fail.using(backoff=backoff, max_attempts=4).enqueue()
    assert [get_gaps_in_minutes(job) for job in drain(advance=86_400)] == [[10, 10, 10], [10, 20, 30], [60, 120, 180]]


def test_the_tasks_max_attempts_wins_over_the_queues(store, configure):
    configure(QUEUES={"default": {"MAX_ATTEMPTS": 5}})
    fail.enqueue()
    fail.using(max_attempts=2).enqueue()
    assert [job.attempts for job in drain()] == [5, 2]


def test_retry_on_covers_subclasses_and_nothing_else(store):
    for retry_on in (OSError, [KeyError, ConnectionError], KeyError, ()):
        flaky.using(retry_on=retry_on).enqueue()
    assert [job.state for job in drain()] == ["succeeded", "succeeded", "failed", "failed"]


def test_raising_retry_spends_attempts_at_its_own_pace(store):
    tasks.ask.using(retry_on=KeyError).enqueue("retry", after=1200)
    (job,) = drain(advance=86_400)
    assert (job.state, get_gaps_in_minutes(job)) == ("failed", [20, 20])


def test_raising_fail_ends_the_job_at_once(store):
    job = tasks.ask.enqueue("fail")
    drain(advance=3600)
    with pytest.raises(JobFailed, match="card declined"):
        job.result(0)
    assert job.attempts == 1


def test_snoozing_spends_no_attempt(store):
    tasks.snoozes[:] = [600, 0, 600]
    tasks.snooze.enqueue()
    assert [(job.state, job.attempts) for job in drain(advance=900)] == [("scheduled", 0)]
    assert [(job.state, job.attempts, job.errors) for job in drain(advance=900)] == [("succeeded", 1, [])]


def test_history_keeps_the_first_and_the_latest_attempts(store):
    fail.using(max_attempts=15).enqueue()
    (job,) = drain()
    assert job.attempts == len(job.worker_ids) == 15
    assert [entry.attempt for entry in job.history] == [1, *range(17 - MAX_HISTORY_RECORDS, 16)]
