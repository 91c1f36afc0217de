"""Results, streams, progress and chunks inside a project's own test."""

import pytest
from django.db.transaction import TransactionManagementError
from django.test import RequestFactory

from django_eddyq import JobFailed
from django_eddyq.http import job_events
from tests.support.result_fixtures import short_watcher_idle_timeout  # noqa: F401
from tests.support.results import collect_until_error
from tests.tasks.results import tasks
from tests.testapp.tasks import echo, fail

pytestmark = pytest.mark.django_db


@pytest.fixture(params=["database", "memory", "redis"], autouse=True)
def default_store(request, configure, redis_server):
    configure(DEFAULT_STORE=request.param, STORES={"redis": {"URL": redis_server.get_url()}})
    return request.param


def test_waiting_before_draining_says_what_to_do(eddyq):
    job = echo.enqueue(1)
    with pytest.raises(TransactionManagementError, match=r"drain\(\)"):
        job.result()
    eddyq.drain()
    assert job.result() == 1


def test_a_failure_on_memory_is_still_chained(eddyq, default_store):
    job = fail.enqueue()
    eddyq.drain()
    with pytest.raises(JobFailed) as raised:
        job.result()
    assert isinstance(raised.value.__cause__, ValueError) == (default_store == "memory")


def test_streams_and_progress(eddyq, ledger):
    ledger.open_gate()
    plain, failing = tasks.buffered.enqueue(30), tasks.anumbers.enqueue(1200, fail=True)
    reporting, stream = tasks.areports.enqueue([1], [2, 2]), tasks.reporting_stream.enqueue()
    eddyq.drain()
    assert list(plain.stream(5)) == list(range(5, 30))
    assert collect_until_error(failing.stream(), JobFailed)[0] == list(range(1200))
    assert reporting.progress == (2, 2, "")
    body = b"".join(job_events(RequestFactory().get("/"), stream))
    assert (body.count(b"event: item"), body.count(b"event: end")) == (2, 1)


def test_chunks(eddyq, ledger):
    jobs = [tasks.double.enqueue(item) for item in (1, 2, 3, 4, "fail", 6)]
    assert [job.state for job in eddyq.drain()] == [*["succeeded"] * 4, "failed", "succeeded"]
    assert ledger.get_values("chunk", "items") == [[1, 2, 3, 4, "fail"], [6]]
    assert jobs[-1].result() == 12
