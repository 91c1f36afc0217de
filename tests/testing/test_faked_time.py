"""Every store follows freezegun and time-machine."""

import asyncio
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta

import freezegun
import pytest
import time_machine
from django.utils import timezone

from django_eddyq import JobFailed, control, task
from django_eddyq.testing import drain
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import aecho, echo, fail

DAY = timedelta(days=1)


@task(takes_context=True)
async def stream_numbers(context, count):
    for number in range(count):
        context.set_progress(number)
        yield number


@task(timeout=0.05, max_attempts=1)
async def sleep_forever():
    await asyncio.Event().wait()


@contextmanager
def freeze_with_freezegun(moment):
    with freezegun.freeze_time(moment) as frozen:
        yield frozen.tick


@contextmanager
def freeze_with_time_machine(moment):
    with time_machine.travel(moment, tick=False) as traveller:
        yield traveller.shift


@pytest.fixture(params=[freeze_with_freezegun, freeze_with_time_machine], ids=["freezegun", "time-machine"])
def freeze(request):
    return request.param


@pytest.mark.parametrize("year", [2020, 2040])
def test_jobs_become_due_by_the_faked_clock(store, freeze, year):
    start = datetime(year, 1, 1, tzinfo=UTC)
    with freeze(start) as shift:
        echo.using(run_after=timezone.now() + DAY).enqueue("at")
        echo.using(run_after=DAY).enqueue("in")
        echo.using(run_after=2 * DAY).enqueue("advanced")
        echo.using(expires=timezone.now() + DAY).enqueue("now")
        fail.enqueue()
        assert [(job.state, job.attempts, job.enqueued_at) for job in drain()] == [
            ("succeeded", 1, start),
            ("failed", 3, start),
        ]
        shift(DAY - timedelta(seconds=1))
        assert drain() == []
        shift(timedelta(seconds=1))
        assert [job.return_value for job in drain()] == ["at", "in"]
        assert [job.return_value for job in drain(advance=DAY)] == ["advanced"]


def test_a_running_faked_clock_is_followed_until_it_ends(store):
    with time_machine.travel(datetime(2020, 1, 1, tzinfo=UTC)):
        job = echo.using(run_after=timezone.now() + DAY).enqueue(1)
        assert drain() == []
    assert drain() == [job]


def test_schedules_tick_by_the_faked_clock(store, freeze):
    with freeze(datetime(2020, 1, 1, 12, tzinfo=UTC)) as shift:
        control.add_schedule("daily", echo.prepare(1), cron="@daily")
        assert drain() == []
        shift(DAY / 2)
        assert [job.task.run_after for job in drain()] == [datetime(2020, 1, 2, tzinfo=UTC)]


@on_sqlite_only
def test_faked_dates_are_stored_as_plain_ones(store, freeze):
    expected = [datetime(2020, 1, 1, tzinfo=UTC), date(2020, 1, 1)]
    with freeze(expected[0]):
        job = echo.using(metadata={"at": timezone.now()}).enqueue([timezone.now(), date.today()])
        drain()
    assert repr(job.result(0)) == repr(expected)
    assert job.metadata == {"at": expected[0]}


@on_sqlite_only
def test_async_jobs_and_timeouts_end_while_time_is_frozen(store, freeze):
    with freeze(datetime(2020, 1, 1, tzinfo=UTC)):
        plain, stream = aecho.enqueue(1), stream_numbers.enqueue(3)
        stuck = sleep_forever.enqueue()
        with pytest.raises(TimeoutError):
            plain.result(timeout=0.05)
        drain()
        assert (plain.result(timeout=10), list(stream.stream(timeout=10))) == (1, [0, 1, 2])
        with pytest.raises(JobFailed, match="JobTimeout"):
            stuck.result(timeout=10)
