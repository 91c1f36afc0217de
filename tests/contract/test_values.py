from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import connection

from django_eddyq import InvalidValue, JobFailed, control, get_job
from django_eddyq.models import Job
from django_eddyq.testing import drain
from tests.contract import tasks
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo, flaky

AWKWARD = [
    *("\0", "\ud800", "\ud83d\ude00", "😀", "\\u0000", "%s %(a)s {} ' \" \\ \t\n", "NULL", b"\0\xff"),
    *(UUID(int=1), Decimal("1.10"), 2**63 + 1, 1e16, -0.0, True, None, [], {}),
    *(datetime(2027, 1, 1), datetime(2027, 1, 1, tzinfo=UTC), date.min, time(1, 2, 3, 4), timedelta(-1, 0, 1)),
    datetime(2027, 1, 1, tzinfo=timezone(timedelta(hours=-3))),
    *({"$uuid": "x"}, {"$dict": [["a", 1]]}, {"z": 1, "a": 2, "\0": 3}),
]


def test_values_are_unchanged_by_a_delay_and_a_retry(store):
    flaky.using(run_after=60).enqueue(value=AWKWARD)
    (job,) = drain(advance=120)
    assert job.attempts == 2
    assert repr(job.return_value) == repr(job.kwargs["value"]) == repr(AWKWARD)


def test_the_payload_limit_is_a_setting(store, configure):
    configure(MAX_PAYLOAD=2**24)
    echo.enqueue("x" * 10**7)
    assert [len(job.return_value) for job in drain()] == [10**7]


def test_a_result_that_cannot_be_stored_fails_only_its_job_and_is_not_rerun(store):
    jobs = [tasks.produce.enqueue(kind) for kind in tasks.RESULTS]
    neighbour = echo.enqueue(1)
    drain(advance=3600)
    for job in jobs:
        with pytest.raises(JobFailed, match="Cannot store the result of tests.contract.tasks.produce"):
            job.result(0)
        assert (job.attempts, job.errors[0].exception_class) == (1, InvalidValue)
    assert neighbour.result(0) == 1


@on_sqlite_only
def test_progress_that_cannot_be_stored_fails_only_its_job(store):
    jobs = [tasks.report.enqueue(kind) for kind in ("nan", "huge")]
    neighbour = echo.enqueue(1)
    drain()
    for job, cause in zip(jobs, ("done must be", "message is"), strict=True):
        with pytest.raises(JobFailed, match=cause):
            job.result(0)
        assert job.progress is None
    assert neighbour.result(0) == 1


def test_errors_are_escaped_and_cut(store, caplog):
    # pytest-xdist cannot carry a captured traceback that has a lone surrogate.
    for logger in ("django_eddyq", "django.tasks", "django_tasks"):
        caplog.set_level("CRITICAL", logger)
    tasks.shout.enqueue("\0\ud800\x1b", 1)
    tasks.shout.enqueue("x", 10**7)
    tasks.ask.using(max_attempts=1).enqueue("unprintable")
    escaped, cut, broken = (job.history[0] for job in drain())
    assert escaped.message == r"\x00\ud800\x1b"
    assert "characters cut" in cut.message and len(cut.message) + len(cut.traceback) < 10_000
    assert "in shout" in cut.traceback
    assert broken.exception_class_path == "tests.contract.tasks.Unprintable"


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_ids_past_32_bits_work(store):
    Job.objects.create(id=2**40, enqueued_at=0, run_at=0, state="succeeded")
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT setval(pg_get_serial_sequence('eddyq_job', 'id'), %s)", [2**40])
    job = flaky.enqueue(value=1)
    child = echo.using(after=job, unique=True, group="g").enqueue(2)
    assert int(job.id) > 2**40
    drain()
    assert (get_job(job.id).return_value, child.result(0)) == (1, 2)
    assert control.delete(job.id)
