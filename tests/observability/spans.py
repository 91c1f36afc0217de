"""The real SDK, exporting to the ledger from whichever process creates the middleware."""

import json
from functools import cache

from opentelemetry import baggage
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from django_eddyq import Snooze, task
from django_eddyq.observability.tracing import OpenTelemetryMiddleware
from tests.support.ledger import record_event


class LedgerExporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            record_event("span", **json.loads(span.to_json()))
        return SpanExportResult.SUCCESS


@cache
def get_tracer_provider():
    # It exports only when flushed, as it is when a process exits.
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(LedgerExporter(), schedule_delay_millis=600_000))
    return provider


class TracingMiddleware(OpenTelemetryMiddleware):
    def __init__(self):
        # The global provider can be set only once, and would stay for other tests.
        self.tracer = get_tracer_provider().get_tracer("django_eddyq")


class LinkingMiddleware(TracingMiddleware):
    continue_trace = False


def record_span(name):
    with get_tracer_provider().get_tracer("tests").start_as_current_span(name):
        return baggage.get_baggage("tenant")


@task(backoff=0, takes_context=True)
def succeed_on_second_attempt(context, password):
    if context.attempt == 1:
        raise ConnectionError(f"{password} was refused")
    return record_span("sync work")


@task
async def async_work():
    return record_span("async work")


@task
def snooze():
    raise Snooze(600)


@task(chunk_size=3, chunk_wait=30)
def record_chunk(items):
    record_event("chunk", size=len(items))
