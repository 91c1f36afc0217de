"""Middleware can confine unique and debounce keys to a scope."""

from contextlib import contextmanager
from uuid import UUID

import pytest

from django_eddyq import InvalidTask, Middleware, enqueue_many
from django_eddyq.testing import drain
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo


class ScopeMiddleware(Middleware):
    @contextmanager
    def enqueue(self, jobs):
        for job in jobs:
            job.unique_scope = job.metadata.get("scope")
        yield


@pytest.fixture(autouse=True)
def install_middleware(store, configure):
    configure(MIDDLEWARE=[f"{__name__}.ScopeMiddleware"])


def prepare_in_scope(scope, value=1, **options):
    return echo.using(metadata={"scope": scope}, **options).prepare(value)


def test_unique_key_applies_within_its_scope(store):
    calls = [prepare_in_scope(scope, unique=True) for scope in ("a", "b", 7, UUID(int=7), None)]
    first, second = enqueue_many(calls), enqueue_many(calls)
    assert [job.duplicate for job in first] == [False] * 5
    assert [job.id for job in second] == [job.id for job in first]


def test_debounce_key_applies_within_its_scope(store):
    for scope, value in [("a", "a1"), ("b", "b1"), ("a", "a2")]:
        enqueue_many([prepare_in_scope(scope, value, debounce=True)])
    assert sorted(job.return_value for job in drain()) == ["a2", "b1"]


@on_sqlite_only
def test_scope_gives_no_key_to_a_job_without_one(store):
    assert len({job.id for job in enqueue_many([prepare_in_scope("a")] * 2)}) == 2


@on_sqlite_only
@pytest.mark.parametrize("scope", [None, ""])
def test_key_without_a_scope_equals_that_of_a_project_without_middleware(store, configure, scope):
    (scoped,) = enqueue_many([prepare_in_scope(scope, unique="report")])
    configure(MIDDLEWARE=[])
    assert echo.using(unique="report").enqueue(1).id == scoped.id


@on_sqlite_only
def test_invalid_scope_is_refused(store):
    with pytest.raises(InvalidTask, match="unique_scope must be a string"):
        enqueue_many([prepare_in_scope(["a"], unique=True)])
