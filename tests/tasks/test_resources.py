"""Resources are made once for their scope, and torn down at its end."""

import asyncio
from uuid import uuid4

import pytest

from django_eddyq import JobFailed, enqueue_many, resource, task
from django_eddyq.testing import drain
from tests.support.ledger import record_event
from tests.support.marks import on_sqlite_only


def create_provider(key, scope):
    def provide():
        record_event("created", key=key)
        yield uuid4().hex
        record_event("closed", key=key)

    return resource(scope=scope)(provide)


def create_async_provider(key, scope):
    async def provide():
        await asyncio.sleep(0.01)  # Gives other jobs the chance to ask meanwhile.
        record_event("created", key=key)
        yield uuid4().hex
        record_event("closed", key=key)

    return resource(scope=scope)(provide)


@resource
def plain():
    return "plain"


@resource
async def awaited():
    return "awaited"


pending_values = []


@resource
def failing_if_empty():
    return pending_values.pop()


PROVIDERS = {
    "process": create_provider("process", "process"),
    "job": create_provider("job", "job"),
    "other job": create_provider("other job", "job"),
    "async process": create_async_provider("async process", "process"),
    "async job": create_async_provider("async job", "job"),
    "plain": plain,
    "awaited": awaited,
    "failing_if_empty": failing_if_empty,
    "unmarked": uuid4,
}


@task(takes_context=True, max_attempts=1)
def use_resources(context, *names, fail=False):
    values = [context.resource(PROVIDERS[name]) for name in names]
    if fail:
        raise ValueError("boom")
    return values


@task(takes_context=True, max_attempts=1)
async def ause(context, *names, fail=False):
    values = [context.resource(PROVIDERS[name]) for name in names]
    values = [value if isinstance(value, str) else await value for value in values]
    if fail:
        raise ValueError("boom")
    return values


@pytest.mark.extended
@on_sqlite_only
def test_resources_last_for_their_scope_in_a_real_worker(workers, ledger):
    calls = [use_resources.prepare("process", "job", "job"), ause.prepare("async process", "async job", "async job")]
    jobs = enqueue_many([*calls, ause.prepare("process", "job", "job")] * 10)
    workers.run_burst()
    shared, own, own_again = zip(*(job.result(30) for job in jobs), strict=True)
    assert (len(set(shared)), len(set(own)), own_again) == (2, 30, own)
    assert sorted(ledger.get_values("closed")) == sorted(ledger.get_values("created"))
    assert set(ledger.get_values("closed")[-2:]) == {"process", "async process"}


def test_job_resources_are_torn_down_in_reverse_when_the_task_raises(store, ledger):
    enqueue_many([use_resources.prepare("job", "other job", fail=True), ause.prepare("job", "async job", fail=True)])
    assert [job.state for job in drain()] == ["failed", "failed"]
    assert ledger.get_values("closed") == ["other job", "job", "async job", "job"]


def test_override_replaces_a_resource_while_it_lasts(store):
    with plain.override("fake"), awaited.override("async fake"):
        ause.enqueue("plain", "awaited")
        assert drain()[0].return_value == ["fake", "async fake"]
    ause.enqueue("plain", "awaited")
    assert drain()[0].return_value == ["plain", "awaited"]


def test_provider_that_raised_is_called_again(store):
    use_resources.enqueue("failing_if_empty")
    assert drain()[0].state == "failed"
    pending_values.append("back")
    enqueue_many([use_resources.prepare("failing_if_empty")] * 2)
    assert [job.return_value for job in drain()] == [["back"], ["back"]]


@pytest.mark.parametrize(("name", "error"), [("awaited", "only async tasks"), ("unmarked", "marked @resource")])
def test_unusable_provider_fails_the_job_clearly(store, name, error):
    job = use_resources.enqueue(name)
    drain()
    with pytest.raises(JobFailed, match=error):
        job.result(0)


def test_bad_declarations_are_refused():
    with pytest.raises(ValueError, match='"process" or "job"'):
        resource(scope="thread")
    with pytest.raises(TypeError, match="without required parameters"):
        resource(lambda argument: None)
