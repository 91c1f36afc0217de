"""Reads the attempt counts that workers add to each store's time buckets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django_eddyq.control.outages import query_all_stores
from django_eddyq.domain.metrics import (
    ALL_TIME_PERIOD,
    MINUTE_PERIOD,
    QUARTER_HOUR_PERIOD,
    AttemptCounts,
    get_bucket_start,
)
from django_eddyq.domain.values import MICROS_PER_SECOND, abbreviate_repr
from django_eddyq.stores.registry import get_clock
from django_eddyq.tasks.base.datetimes import to_django_datetime

# The seconds per bucket, and the number of buckets.
BUCKETS_BY_SPAN = {"hour": (MINUTE_PERIOD, 60), "day": (QUARTER_HOUR_PERIOD, 96)}


@dataclass(frozen=True)
class Point:
    """The attempts that ended in one time bucket."""

    start: datetime
    seconds: int
    succeeded: int
    failed: int  # Attempts that failed the job permanently.
    retried: int  # Attempts that failed and were followed by another.
    mean_wait: float | None  # Seconds from being due to starting.


def activity(span: str = "hour", queue: str | None = None) -> list[Point]:
    """Return a Point per minute of the last "hour", or per 15 minutes of the last "day". The last is incomplete."""
    span_name = str(span).strip().lower()
    if span_name not in BUCKETS_BY_SPAN:
        raise ValueError(f'span must be "hour" or "day", not {abbreviate_repr(span)}.')
    period, bucket_count = BUCKETS_BY_SPAN[span_name]
    bucket_starts = _list_bucket_starts(period, bucket_count)
    counts_by_start = dict.fromkeys(bucket_starts, AttemptCounts())
    for start, bucket_queue, counts in _read_buckets(period, bucket_starts):
        if queue in (None, bucket_queue):
            counts_by_start[start] = counts_by_start[start].add_counts(counts)
    return [
        Point(
            start=to_django_datetime(start * MICROS_PER_SECOND),
            seconds=period,
            succeeded=counts.succeeded,
            failed=counts.failed,
            retried=counts.retried,
            mean_wait=counts.waited_ms / counts.attempts / 1000 if counts.attempts else None,
        )
        for start, counts in counts_by_start.items()
    ]


def totals() -> dict[str, AttemptCounts]:
    """Return the all-time attempt counts by queue. They never decrease."""
    return _sum_by_queue(ALL_TIME_PERIOD, [0])


def get_recent_attempt_counts(minutes: int) -> dict[str, AttemptCounts]:
    """Return the attempt counts of the last `minutes`, by queue."""
    return _sum_by_queue(MINUTE_PERIOD, _list_bucket_starts(MINUTE_PERIOD, minutes))


def _list_bucket_starts(period: int, bucket_count: int) -> list[int]:
    """Return the starts, in seconds since 1970, of the last `bucket_count` buckets of `period` seconds."""
    current_start = get_bucket_start(period, get_clock().get_time() // MICROS_PER_SECOND)
    return list(range(current_start - (bucket_count - 1) * period, current_start + 1, period))


def _read_buckets(period: int, bucket_starts: list[int]) -> Iterator[tuple[int, str, AttemptCounts]]:
    """Yield the start, the queue and the counts of each bucket in each store."""
    for buckets in query_all_stores(lambda store: store.inspector.get_attempt_counts(period, bucket_starts)).values():
        for (start, queue), counts in buckets.items():
            yield start, queue, counts


def _sum_by_queue(period: int, bucket_starts: list[int]) -> dict[str, AttemptCounts]:
    counts_by_queue: dict[str, AttemptCounts] = defaultdict(AttemptCounts)
    for _, queue, counts in _read_buckets(period, bucket_starts):
        counts_by_queue[queue] = counts_by_queue[queue].add_counts(counts)
    return dict(counts_by_queue)
