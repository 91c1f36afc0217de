"""A job's items, progress and outcome as server-sent events."""

import json
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from datetime import datetime, time, timedelta
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.core.serializers.json import DjangoJSONEncoder
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse

from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.domain.errors import StreamExpired
from django_eddyq.domain.jobs import State
from django_eddyq.domain.values import parse_seconds
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.tasks.results.job_waiter import JobWaiter
from django_eddyq.tasks.results.stream_reader import StreamEvent, StreamReader

END_EVENT_ID = "end"  # Every other event's id is "<claim token>-<offset>".
KEEP_ALIVE_FRAME = ": keep-alive\n\n"
MAX_CHUNK_LENGTH = 2**16  # The server copies each chunk, and holds the copies until a slow client has read it.


class _EventDataEncoder(DjangoJSONEncoder):
    def default(self, o: Any) -> Any:
        # DjangoJSONEncoder truncates microseconds, and rejects a time that has a time zone.
        if isinstance(o, datetime | time):
            return o.isoformat()
        return b64encode(o).decode() if isinstance(o, bytes) else super().default(o)


def job_events(request: HttpRequest, job: JobHandle[Any], *, keep_alive: float | timedelta = 15) -> HttpResponseBase:
    """Return this from a view, once it has checked that the user may see the job.

    The events are `item`, `progress`, `restart` (drop the items so far) and `end`. Errors are never sent.
    A comment is sent after every `keep_alive` seconds without an event.
    """
    if not isinstance(job, JobHandle):
        raise TypeError("job_events takes a job's handle. Get one with django_eddyq.get_job(id).")
    last_event_id = request.headers.get("Last-Event-ID", "").strip()
    if last_event_id == END_EVENT_ID:
        return HttpResponse(status=204)  # The only status after which a browser stops reconnecting.
    claim, offset = _parse_event_id(last_event_id)
    reader = StreamReader(JobWaiter(job.record), offset, claim, has_stream=job.has_stream, include_progress=True)
    keep_alive_seconds = parse_seconds(keep_alive, "keep_alive", positive=True)
    generate_body = _agenerate_body if isinstance(request, ASGIRequest) else _generate_body
    body = generate_body(reader, keep_alive_seconds)
    headers = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no", "Content-Encoding": "identity"}
    return StreamingHttpResponse(body, content_type="text/event-stream", headers=headers)


def _parse_event_id(event_id: str) -> tuple[int, int]:
    """Return the claim token and the offset at which to resume, or zeros if `event_id` is invalid."""
    match = re.fullmatch(r"([0-9]{1,19})-([0-9]{1,9})", event_id)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _generate_body(reader: StreamReader, keep_alive_seconds: float) -> Iterator[str]:
    _release_connections(reader)
    yield KEEP_ALIVE_FRAME
    try:
        with closing(reader.read_events(keep_alive_seconds)) as events:
            for event in events:
                chunks = _split_frame(_format_event(event, reader))
                del event  # Frees the decoded value while the client reads.
                yield from chunks
    except JobNotFound, StreamExpired:
        yield _format_frame("end", {"state": "gone"}, END_EVENT_ID)


async def _agenerate_body(reader: StreamReader, keep_alive_seconds: float) -> AsyncIterator[str]:
    await sync_to_async(_release_connections)(reader)
    yield KEEP_ALIVE_FRAME
    try:
        async with aclosing(reader.aread_events(keep_alive_seconds)) as events:
            async for event in events:
                chunks = _split_frame(_format_event(event, reader))
                del event
                for chunk in chunks:
                    yield chunk
    except JobNotFound, StreamExpired:
        yield _format_frame("end", {"state": "gone"}, END_EVENT_ID)


def _release_connections(reader: StreamReader) -> None:
    """Close the request's database connections, which Django would keep open until the response ends."""
    reader.waiter.resolve_store_name()  # Resolving it later would open a connection again.
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()


def _format_event(event: StreamEvent, reader: StreamReader) -> str:
    if event.kind == "timeout":  # The read timed out.
        return KEEP_ALIVE_FRAME
    if event.kind == "end":
        job: JobHandle[Any] = JobHandle(event.value)
        result = {"result": job.return_value} if job.state == State.SUCCEEDED else {}
        return _format_frame("end", {"state": job.state, **result}, END_EVENT_ID)
    data = event.value._asdict() if event.kind == "progress" else event.value
    return _format_frame(event.kind, data, f"{reader.claim}-{reader.offset}")


def _split_frame(frame: str) -> Iterator[str]:
    for start in range(0, len(frame), MAX_CHUNK_LENGTH):
        yield frame[start : start + MAX_CHUNK_LENGTH]


def _format_frame(kind: str, data: Any, event_id: str) -> str:
    return f"id: {event_id}\nevent: {kind}\ndata: {_encode_json(data)}\n\n"


def _encode_json(data: Any) -> str:
    try:
        return json.dumps(data, cls=_EventDataEncoder, allow_nan=False)
    except ValueError:
        # JSON.parse() rejects NaN and Infinity, so they become null, as in JSON.stringify().
        return json.dumps(json.loads(json.dumps(data, cls=_EventDataEncoder), parse_constant=lambda name: None))
