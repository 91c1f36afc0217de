"""Middleware runs around every enqueue and every attempt."""

from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone, translation

from django_eddyq import InvalidValue, Middleware, enqueue_many
from django_eddyq.testing import drain, enqueued
from tests.support.ledger import record_event
from tests.support.marks import on_database_stores, on_sqlite_only
from tests.testapp.models import Order
from tests.testapp.tasks import aecho, echo, flaky, note
from tests.worker.atomic_tasks import write_and_perform
from tests.worker.cleanup_tasks import aget_thread_state, get_thread_state


class Outer(Middleware):
    @contextmanager
    def enqueue(self, jobs):
        for job in jobs:
            job.metadata["trace"] = "t-1"
        yield

    @contextmanager
    def execute(self, context):
        record_event("step", key=f"enter {type(self).__name__} {context.metadata['trace']}")
        try:
            yield
        except ConnectionError:
            record_event("step", key="error")
            raise
        record_event("step", key=f"leave {type(self).__name__}")


class Inner(Outer):
    @asynccontextmanager
    async def aexecute(self, context):
        record_event("step", key=f"orders {await Order.objects.acount()}")
        yield


class SuppressingMiddleware(Middleware):
    def enqueue(self, jobs):
        for job in jobs:
            job.metadata.update(dict.fromkeys(job.metadata, object()))
        return suppress(Exception)

    def execute(self, context):
        return suppress(Exception)


@pytest.fixture
def install_middleware(configure, store, ledger):
    return lambda *classes: configure(
        MIDDLEWARE=[f"{__name__}.{middleware_class.__name__}" for middleware_class in classes]
    )


def test_first_listed_is_outermost_and_sees_every_attempt(install_middleware, ledger):
    install_middleware(Outer, Inner)
    flaky.enqueue()
    drain()
    entering = ["enter Outer t-1", "enter Inner t-1"]
    assert ledger.get_values("step") == [*entering, "error", "error", *entering, "leave Inner", "leave Outer"]


def test_async_task_gets_aexecute_or_else_execute(install_middleware, ledger):
    install_middleware(Outer, Inner)
    aecho.enqueue(1)
    assert drain()[0].return_value == 1
    assert ledger.get_values("step") == ["enter Outer t-1", "orders 0", "leave Outer"]


def test_every_way_to_enqueue_adds_to_the_jobs_own_metadata(install_middleware):
    install_middleware(Outer)
    tagged = note.using(metadata={"own": 1})
    tagged.enqueue()
    async_to_sync(tagged.aenqueue)()
    enqueue_many([tagged.prepare()] * 2)
    assert [job.metadata for job in enqueued()] == [{"own": 1, "trace": "t-1"}] * 4


def test_failed_enqueue_cannot_be_suppressed(install_middleware):
    install_middleware(SuppressingMiddleware)
    with pytest.raises(InvalidValue, match="metadata"):
        echo.using(metadata={"invalid": 1}).enqueue(1)
    assert enqueued() == []


@on_database_stores
def test_rolled_back_atomic_job_cannot_be_recorded_as_a_success(install_middleware):
    install_middleware(SuppressingMiddleware)
    write_and_perform.enqueue("raise")
    assert [job.state for job in drain()] == ["failed"]


@pytest.mark.parametrize("path", ["nowhere.Middleware", "tests.testapp.models.Order"])
def test_bad_entry_is_named(store, configure, path):
    configure(MIDDLEWARE=[path])
    with pytest.raises(ImproperlyConfigured, match=path):
        echo.enqueue(1)


@on_sqlite_only
def test_locale_is_stored_with_each_job(workers, configure):
    configure(MIDDLEWARE=["django_eddyq.tasks.middleware.LocaleMiddleware"])
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        jobs = [get_thread_state.enqueue(), async_to_sync(aget_thread_state.aenqueue)()]
    jobs += [get_thread_state.enqueue(), aget_thread_state.enqueue()]
    workers.run_burst("--threads", 1)
    assert [job.result(30)[1:3] for job in jobs] == [["fr", "Asia/Tokyo"]] * 2 + [["en-us", "UTC"]] * 2
