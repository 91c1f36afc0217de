"""OpenTelemetry spans from enqueue to execution, by the semantic conventions for messaging."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

try:
    from opentelemetry import context as otel_context
    from opentelemetry import propagate, trace
except ImportError as error:
    raise ImportError('Tracing needs OpenTelemetry. Install django-eddyq with its "opentelemetry" extra.') from error

from django_eddyq.conf import get_config
from django_eddyq.domain import history
from django_eddyq.domain.errors import Snooze
from django_eddyq.domain.jobs import JobRecord, build_job_record
from django_eddyq.domain.masking import get_masker
from django_eddyq.tasks.context import TaskContext
from django_eddyq.tasks.middleware import Middleware, OutgoingJob
from django_eddyq.tasks.secrets import collect_secrets_to_mask, get_masking_cache, mask_group_and_tags

TRACE_CONTEXT_KEY = "trace_context"  # The key in a job's metadata under which the propagators' carrier is stored.


class OpenTelemetryMiddleware(Middleware):
    """Creates a span for each enqueue and for each attempt, with the global tracer provider and propagators."""

    continue_trace = True
    """If False, each attempt starts a trace of its own, with only a link to the enqueue."""

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("django_eddyq")

    @contextmanager
    def enqueue(self, jobs: Sequence[OutgoingJob]) -> Iterator[None]:
        attributes = {
            "messaging.destination.name": _get_common_name(job.call.attributes.queue for job in jobs),
            "messaging.batch.message_count": len(jobs) if len(jobs) != 1 else None,
            "eddyq.task": _get_common_name(job.call.attributes.task for job in jobs),
        }

        def collect_secrets() -> list[str]:
            # The queue's own errors quote no arguments. A driver's may quote the row.
            records = (build_job_record("", (job.call.attributes, job.call.payload), 0) for job in jobs)
            return [secret for record in records for secret in collect_secrets_to_mask(record)]

        with self._start_span("send", trace.SpanKind.PRODUCER, attributes, collect_secrets):
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            for job in jobs:
                # Only jobs with equal metadata share a chunk, so a chunked task's jobs get no trace context.
                if carrier and not job.call.task.chunk_size:
                    job.metadata[TRACE_CONTEXT_KEY] = carrier
            yield

    @contextmanager
    def execute(self, context: TaskContext) -> Iterator[None]:
        job = context.task_result
        attributes = {
            "messaging.destination.name": job.queue_name,
            "messaging.message.id": job.id,
            "messaging.client.id": job.record.worker,
            "eddyq.task": job.task_name,
            "eddyq.attempt": context.attempt,
            "eddyq.group": job.record.group and _mask_group(job.record),
        }
        parent_context = propagate.extract(_read_carrier(context.metadata), otel_context.Context())
        enqueue_span_context = trace.get_current_span(parent_context).get_span_context()
        links = [trace.Link(enqueue_span_context)] if enqueue_span_context.is_valid else []
        if not self.continue_trace:
            parent_context = trace.set_span_in_context(trace.INVALID_SPAN, parent_context)
        # Attached, and not just passed as the parent, so that the task sees the baggage.
        token = otel_context.attach(parent_context)
        try:
            with self._start_span(
                "process", trace.SpanKind.CONSUMER, attributes, lambda: collect_secrets_to_mask(job.record), links
            ):
                yield
        finally:
            otel_context.detach(token)

    @contextmanager
    def _start_span(
        self,
        operation: str,
        kind: trace.SpanKind,
        attributes: dict[str, Any],
        collect_secrets: Callable[[], list[str]],
        links: Sequence[trace.Link] = (),
    ) -> Iterator[None]:
        """Run the block in a span without the empty `attributes`. `collect_secrets` is called only after an error."""
        queue = attributes["messaging.destination.name"]
        with self.tracer.start_as_current_span(
            f"{operation} {queue}" if queue else operation,
            kind=kind,
            attributes={
                "messaging.system": "eddyq",
                "messaging.operation.name": operation,
                "messaging.operation.type": operation,
                **{key: value for key, value in attributes.items() if value},
            },
            links=links,
            # OpenTelemetry would record the exception's message without masking its secrets.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Snooze:
                span.set_attribute("eddyq.snoozed", True)
                raise
            except BaseException as error:
                if span.is_recording():
                    _record_exception(span, error, collect_secrets())
                raise


def _mask_group(job: JobRecord) -> str:
    """Mask a task's group by its first job in this process, so that later jobs do not decode their payloads again."""
    cache = get_masking_cache("traces")
    group = cache.get((job.task, job.group))
    if group is None:
        group = cache[job.task, job.group] = mask_group_and_tags(job)[0]
    return str(group)


def _record_exception(span: trace.Span, error: BaseException, secrets: list[str]) -> None:
    path, message, traceback = history.describe_exception(error)
    mask_text = get_masker(frozenset(secrets), get_config().secret_names).mask_text
    error_type = path.removeprefix("builtins.")
    message = mask_text(message)
    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR, f"{error_type}: {message}")
    span.add_event(
        "exception",
        {"exception.type": error_type, "exception.message": message, "exception.stacktrace": mask_text(traceback)},
    )


def _get_common_name(names: Iterable[str]) -> str | None:
    """Return the name if all `names` are equal, or else None."""
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else None


def _read_carrier(metadata: dict[str, Any]) -> dict[str, str]:
    """Return the stored carrier's string values. Users can write any metadata, and propagators need strings."""
    stored = metadata.get(TRACE_CONTEXT_KEY)
    if not isinstance(stored, dict):
        return {}
    return {key: value for key, value in stored.items() if isinstance(value, str)}
