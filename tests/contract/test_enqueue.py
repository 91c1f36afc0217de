from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

from django_eddyq import JobExpired, aenqueue_many, enqueue_many, get_job
from django_eddyq.testing import drain, enqueued
from tests.contract import tasks
from tests.testapp.tasks import aecho, echo, flaky, noop


def values(jobs):
    return [job.return_value for job in jobs]


def test_async_callers_can_enqueue(store):
    async def view():
        return [await echo.aenqueue(1), *await aenqueue_many(aecho.prepare(n) for n in (2, 3))]

    jobs = async_to_sync(view)()
    assert drain() == jobs
    assert [job.result(0) for job in jobs] == [1, 2, 3]


def test_bulk_handles_are_in_input_order_whatever_the_mix(store, configure):
    configure(QUEUES=["mail"])
    kinds = [echo, aecho.using(queue_name="mail"), echo.using(priority=5, run_after=60, tags=["x"])]
    jobs = enqueue_many(kinds[n % 3].prepare(n) for n in range(12_000))
    assert len({job.id for job in jobs}) == len(jobs) == 12_000
    for n in (0, 1, 2, 5000, 10_001, 11_999):
        job = get_job(jobs[n].id)
        assert (job.args, job.queue_name, job.tags) == ([n], kinds[n % 3].queue_name, list(kinds[n % 3].tags))
        assert job.state == jobs[n].state == ("scheduled" if n % 3 == 2 else "ready")
    assert jobs[-2:] == [jobs[11_998], jobs[-1]]


def test_a_prepared_call_is_a_snapshot_that_can_be_enqueued_twice(store):
    items = [1]
    call = echo.prepare(items)
    items.append(2)
    assert (enqueued(), list(enqueue_many([]))) == ([], [])
    enqueue_many([call, call])
    assert values(drain()) == [[1], [1]]


def test_higher_priority_runs_first_then_the_oldest(store):
    for n, priority in enumerate([0, -100, 100, 0, 100]):
        echo.using(priority=priority).enqueue(n)
    assert values(drain()) == [2, 4, 0, 3, 1]


def test_queues_are_served_separately(store, configure):
    configure(QUEUES=["mail", "Mail"])
    for queue in ("default", "mail", "Mail"):
        echo.using(queue_name=queue).enqueue(queue)
    assert values(drain(queues=["mail"])) == ["mail"]
    assert sorted(values(drain())) == ["Mail", "default"]


@pytest.mark.parametrize("use_tz", [True, False])
def test_run_after_takes_seconds_a_timedelta_or_a_datetime(store, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    hour = timedelta(hours=1)
    for n, when in enumerate([timezone.now() + 3 * hour, 2 * hour, 3600, timezone.now() - hour, -hour]):
        echo.using(run_after=when).enqueue(n)
    assert values(drain(advance=3000)) == [3, 4]
    assert [values(drain(advance=hour)) for _ in range(3)] == [[2], [1], [0]]


def test_scheduled_for_is_not_moved_by_retries_or_snoozes(store):
    delayed, prompt = tasks.due.using(run_after=60).enqueue(), tasks.snooze.enqueue()
    tasks.snoozes[:] = [30]
    drain(advance=600)
    assert delayed.result(0) == delayed.enqueued_at + timedelta(seconds=60)
    assert prompt.result(0) == [1, None]


def test_a_job_that_starts_too_late_expires_until_retried_by_hand(store):
    late = [echo.using(run_after=900, expires=at).enqueue(1) for at in (600, timezone.now() + timedelta(minutes=10))]
    in_time = echo.using(run_after=900, expires=3600).enqueue(2)
    drain(advance=1000)
    assert in_time.result(0) == 2
    for job in late:
        with pytest.raises(JobExpired):
            job.result(0)
        assert (job.state, job.attempts, job.started_at) == ("cancelled", 0, None)
        assert job.retry()
    assert values(drain()) == [1, 1]


def test_tags_and_metadata_survive_a_retry(store):
    metadata = {"at": timezone.now(), "nul": "\0"}
    flaky.using(tags=["eu", 'é"%', "eu"], metadata=metadata).enqueue()
    (job,) = drain()
    assert (job.attempts, job.tags, job.metadata) == (2, ["eu", 'é"%'], metadata)


def test_a_stored_job_can_be_enqueued_again_with_its_options(store):
    options = {"retry_on": KeyError, "backoff": tasks.by_the_hour, "timeout": 5, "priority": 3, "tags": ["a"]}
    first = get_job(noop.using(**options).enqueue().id)
    assert get_job(first.task.enqueue().id).task == first.task
