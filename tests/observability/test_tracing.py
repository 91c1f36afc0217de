import asyncio
import os
from contextlib import contextmanager

import pytest
from opentelemetry import baggage, context

from django_eddyq import QueueFull, enqueue_batch, enqueue_many
from django_eddyq.domain.masking import MASK
from django_eddyq.testing import drain
from tests.observability.spans import async_work, get_tracer_provider, record_chunk, snooze, succeed_on_second_attempt
from tests.testapp.tasks import echo, noop

pytestmark = pytest.mark.stores("sqlite", "redis")
on_one_store = pytest.mark.stores("sqlite")


@pytest.fixture
def get_spans(store, ledger, configure):
    configure(MIDDLEWARE=["tests.observability.spans.TracingMiddleware"])

    def get_spans_by_name(name):
        get_tracer_provider().force_flush()
        return [{**entry.data, "pid": entry.pid} for entry in ledger.get_entries("span", name=name)]

    yield get_spans_by_name
    get_tracer_provider().force_flush()


@contextmanager
def start_request_span():
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with get_tracer_provider().get_tracer("tests").start_as_current_span("request"):
        yield
    context.detach(token)


def is_child(span, parent):
    ids = parent["context"]
    return (span["context"]["trace_id"], span["parent_id"]) == (ids["trace_id"], ids["span_id"])


@pytest.mark.extended
def test_a_trace_runs_from_the_request_through_each_attempt_in_another_process(get_spans, workers):
    with start_request_span():
        job = succeed_on_second_attempt.using(group="acme").enqueue("hunter2")
        async_job = async_work.enqueue()
    workers.run_burst()

    assert (job.result(0), async_job.result(0)) == ("acme", "acme")
    (root,), (send_span, async_send_span) = get_spans("request"), get_spans("send default")
    assert is_child(send_span, root) and send_span["kind"] == "SpanKind.PRODUCER"
    common = {
        "messaging.system": "eddyq",
        "messaging.destination.name": "default",
        "eddyq.task": "tests.observability.spans.succeed_on_second_attempt",
    }
    assert send_span["attributes"] == {**common, "messaging.operation.name": "send", "messaging.operation.type": "send"}
    first, second = (span for span in get_spans("process default") if is_child(span, send_span))
    assert second["pid"] != os.getpid() and second["kind"] == "SpanKind.CONSUMER"
    assert second["attributes"] == {
        **common,
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.message.id": job.id,
        "messaging.client.id": second["attributes"]["messaging.client.id"],
        "eddyq.attempt": 2,
        "eddyq.group": "acme",
    }
    assert f":{second['pid']}:" in second["attributes"]["messaging.client.id"]
    assert second["status"] == {"status_code": "UNSET"}
    assert is_child(*get_spans("sync work"), second)

    assert first["status"] == {"status_code": "ERROR", "description": f"ConnectionError: {MASK} was refused"}
    assert first["attributes"]["error.type"] == "ConnectionError"
    assert "in succeed_on_second_attempt" in first["events"][0]["attributes"]["exception.stacktrace"]
    assert "hunter2" not in str(first)

    (async_process_span,) = (span for span in get_spans("process default") if is_child(span, async_send_span))
    assert is_child(*get_spans("async work"), async_process_span)


def test_a_bulk_enqueue_is_one_span_that_all_its_jobs_continue(get_spans, configure):
    configure(QUEUES=["mail"])
    enqueue_many([echo.prepare(1), echo.prepare(2), noop.using(queue_name="mail", metadata={"a": 1}).prepare()])
    drain()

    (send_span,) = get_spans("send")
    assert send_span["attributes"]["messaging.batch.message_count"] == 3
    assert not {"messaging.destination.name", "eddyq.task"} & send_span["attributes"].keys()
    assert [is_child(span, send_span) for span in get_spans("process default") + get_spans("process mail")] == [
        True
    ] * 3


def test_a_batch_and_its_callback_stay_in_the_trace(get_spans):
    with start_request_span():
        enqueue_batch([noop.prepare(), noop.prepare()], on_complete=noop.prepare())
    drain()
    (root,) = get_spans("request")
    assert [span["context"]["trace_id"] for span in get_spans("process default")] == [root["context"]["trace_id"]] * 3


@on_one_store
def test_an_async_enqueue_continues_the_callers_span(get_spans):
    async def view():
        with start_request_span():
            await noop.aenqueue()

    asyncio.run(view())
    assert is_child(*get_spans("send default"), *get_spans("request"))


@on_one_store
def test_attempts_can_start_traces_of_their_own(get_spans, configure):
    configure(MIDDLEWARE=["tests.observability.spans.LinkingMiddleware"])
    with start_request_span():
        job = async_work.enqueue()
        drain()

    (send_span,), (process_span,) = get_spans("send default"), get_spans("process default")
    assert process_span["parent_id"] is None and process_span["context"]["trace_id"] != send_span["context"]["trace_id"]
    assert [link["context"]["span_id"] for link in process_span["links"]] == [send_span["context"]["span_id"]]
    assert job.result(0) == "acme"


@on_one_store
def test_a_snooze_is_no_error_and_a_refused_enqueue_is_one(get_spans, configure):
    snooze.enqueue()
    drain()
    (process_span,) = get_spans("process default")
    assert (process_span["status"]["status_code"], process_span["attributes"]["eddyq.snoozed"]) == ("UNSET", True)

    configure(QUEUES={"small": {"CAPACITY": 1}})
    with pytest.raises(QueueFull):
        enqueue_many([noop.using(queue_name="small").prepare()] * 2)
    assert get_spans("send small")[0]["attributes"]["error.type"] == "django_eddyq.domain.errors.QueueFull"


@on_one_store
def test_chunks_are_not_split_by_trace(get_spans, workers, ledger):
    for item in range(3):
        record_chunk.enqueue(item)
    workers.run_burst()
    assert ledger.get_values("chunk", "size") == [3]
    assert len(get_spans("process default")) == 1


@on_one_store
@pytest.mark.parametrize("stored", [None, "text", {"traceparent": 7}, {"traceparent": "00-broken"}])
def test_a_job_without_a_usable_context_still_runs(get_spans, configure, stored):
    configure(MIDDLEWARE=[])
    job = echo.using(metadata={"trace_context": stored}).enqueue(1)
    configure(MIDDLEWARE=["tests.observability.spans.TracingMiddleware"])
    drain()
    assert job.result(0) == 1
    assert [(span["parent_id"], span["links"]) for span in get_spans("process default")] == [(None, [])]


@on_one_store
def test_without_an_sdk_nothing_is_added_to_a_job(store, configure):
    configure(MIDDLEWARE=["django_eddyq.observability.tracing.OpenTelemetryMiddleware"])
    job = echo.enqueue(1)
    drain()
    assert (job.result(0), job.metadata) == (1, {})


WITH_GLOBAL_PROVIDER = """
import django
django.setup()
from opentelemetry import trace
from django_eddyq.testing import drain
from tests.observability.spans import get_tracer_provider
from tests.testapp.tasks import noop

noop.enqueue()
trace.set_tracer_provider(get_tracer_provider())
noop.enqueue()
drain()
"""


@on_one_store
def test_the_global_provider_is_used_from_when_it_is_set(get_spans, workers):
    eddyq = {"MIDDLEWARE": ["django_eddyq.observability.tracing.OpenTelemetryMiddleware"]}
    assert workers.start_python("-c", WITH_GLOBAL_PROVIDER, eddyq=eddyq).wait() == 0
    (send_span,) = get_spans("send default")
    assert [is_child(span, send_span) for span in get_spans("process default")] == [False, True]
