"""Each job's stream: a JobLog row with its progress and length, and LogGroup rows (segments) with its items."""

from itertools import takewhile

from django.db.models import Case, F, When
from django.db.models.functions import Length
from django.db.models.lookups import LessThanOrEqual

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.streams import SEGMENTS_PER_READ, SMALL_SEGMENT_BYTES, StreamPage, StreamWrite, extract_items
from django_eddyq.models import JobLog, LogGroup
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.records import parse_primary_keys
from django_eddyq.stores.interfaces import StreamOperations


class DatabaseStreams(StreamOperations):
    def __init__(self, db: Dialect) -> None:
        self._db = db

    def write_stream(self, write: StreamWrite) -> bool:
        job_key = int(write.id)
        length = write.start_offset + len(write.items)
        streams = self._db.get_queryset(JobLog)
        segments = self._db.get_queryset(LogGroup)
        stream = streams.filter(job=job_key)
        # One transaction, because each commit waits for the disk, which would delay the readers.
        with self._db.begin_write_transaction():
            # Inserted before the fence is checked: segments with a stale claim token are never read.
            if write.items:
                segment = LogGroup(job=job_key, run=write.claim, end=length, items="\n".join(write.items))
                segments.bulk_create([segment], ignore_conflicts=True)
            fields = {
                "length": length,
                "progress": write.progress,
                "expires_at": self._db.build_past_time_expression(-write.retention),
            }
            if stream.filter(run=write.claim).update(**fields):
                return True
            streams.bulk_create([JobLog(job=job_key, run=0, length=0, expires_at=0)], ignore_conflicts=True)
            # Locked before the fence is read, so that an old claim cannot pass it and then overwrite a newer stream.
            list(stream.select_for_update().values_list("pk"))
            if not self._db.job_rows.filter(pk=job_key, claim=write.claim).exists():
                return False
            delete_without_signals(segments.filter(job=job_key).exclude(run=write.claim))
            stream.update(run=write.claim, **fields)
            return True

    def read_stream(self, job_id: str, offset: int | None = None) -> StreamPage:
        streams = self._db.get_queryset(JobLog).filter(job__in=parse_primary_keys([job_id]))
        rows = list(streams.values_list("job", "run", "length", "progress"))
        if not rows:
            return StreamPage()
        job_key, claim_token, length, progress = rows[0]
        if offset is None or offset >= length:
            return StreamPage(claim_token, length, progress)
        segments = self._read_segments(job_key, claim_token, offset, length)
        return StreamPage(claim_token, length, progress, extract_items(segments, offset))

    def _read_segments(self, job_key: int, claim_token: int, offset: int, length: int) -> list[tuple[int, str]]:
        """Return the segment that contains `offset` and, if it is small, the small segments that follow it.

        Each is its end offset and its items.
        """
        segments = self._db.get_queryset(LogGroup).filter(job=job_key, run=claim_token).order_by("end")
        first = list(segments.filter(end__gt=offset).values_list("end", "items")[:1])
        if not first:
            return []
        first_end, first_items = first[0]
        if first_end >= length or len(first_items) > SMALL_SEGMENT_BYTES:
            return first
        items_if_small = Case(When(LessThanOrEqual(Length("items"), SMALL_SEGMENT_BYTES), then=F("items")))
        following = segments.filter(end__gt=first_end).values_list("end", items_if_small)[: SEGMENTS_PER_READ - 1]
        return [*first, *takewhile(lambda segment: segment[1] is not None, following)]


def delete_streams(db: Dialect, job_keys: list[int]) -> None:
    delete_without_signals(db.get_queryset(LogGroup).filter(job__in=job_keys))
    delete_without_signals(db.get_queryset(JobLog).filter(job__in=job_keys))


def prune_expired_streams(db: Dialect) -> int:
    """Delete a bounded part of the expired streams. Return a row count: BATCH_SIZE means that there may be more."""
    expired = db.get_queryset(JobLog).filter(expires_at__lte=db.build_past_time_expression(0)).order_by("expires_at")
    job_keys = list(expired.values_list("job", flat=True)[:BATCH_SIZE])
    if not job_keys:
        return 0
    segments = db.get_queryset(LogGroup)
    segment_keys = list(segments.filter(job__in=job_keys).values_list("pk", flat=True)[:BATCH_SIZE])
    delete_without_signals(segments.filter(pk__in=segment_keys))
    if len(segment_keys) < BATCH_SIZE:
        delete_without_signals(expired.filter(job__in=job_keys))
    return max(len(job_keys), len(segment_keys))
