"""A job's stream: its progress and the items that it has yielded. A stream is stored apart from its job.

The items of one write are stored together, as a segment with one item per line.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

DEFAULT_STREAM_BUFFER = 1000  # Items that a task may yield ahead of the store before it blocks.
DEFAULT_STREAM_LIMIT = 100_000  # Items in one stream.
MAX_STREAM_BYTES = 256 * 2**20
SEGMENT_BYTES = 2**20  # The approximate maximum size of a stream's buffer, and so of one write.
# One read returns one segment of any size and, if that one is small, the small segments that follow it.
SEGMENTS_PER_READ = 16
SMALL_SEGMENT_BYTES = SEGMENT_BYTES // SEGMENTS_PER_READ
# A reader buffers the items of one read. The margin avoids rereading a segment that is slightly over SEGMENT_BYTES.
MAX_READ_BYTES = SEGMENT_BYTES + SMALL_SEGMENT_BYTES
MAX_READ_ITEMS = 5000
IN_OUTBOX = "in the outbox"  # The JobStatus.state of a job that has not reached its store.


class JobStatus(NamedTuple):
    """The fields of a job that a waiter polls."""

    id: str  # Differs from the requested id if the outbox merged that job into another.
    state: str  # A State value, or IN_OUTBOX.
    claim: int | None = None  # The fencing token of its claim, while it is running.


class Progress(NamedTuple):
    """What a task passed to `set_progress`. It is stored as an array, so the order of the fields must not change."""

    done: float  # In a unit of the task's choice.
    total: float | None = None  # In the same unit. None if it is unknown.
    message: str = ""


class StreamWrite(NamedTuple):
    """An idempotent write to a stream. The first write of a claim replaces the stream of any earlier claim."""

    id: str  # The job's id.
    claim: int  # The writer's fencing token.
    start_offset: int  # The index in the stream of the first of `items`.
    items: Sequence[str]  # Encoded by codec.py, so none contains a line break.
    progress: str  # An encoded Progress, or "".
    retention: int  # The microseconds to keep the stream after this write.


class StreamPage(NamedTuple):
    """The result of reading a stream."""

    claim: int = 0  # The token of the claim that wrote it. Zero if there is no stream yet, or it has expired.
    length: int = 0  # The number of items in the whole stream.
    progress: str = ""  # An encoded Progress, or "".
    items: Sequence[str] = ()  # A bounded number of encoded items, starting at the requested offset.


def extract_items(segments: Sequence[tuple[int, str]], offset: int) -> list[str]:
    """Return the consecutive items from `offset`, within MAX_READ_BYTES and MAX_READ_ITEMS, but at least one.

    Each of `segments` is the offset at which it ends, and its items, one per line.
    """
    items: list[str] = []
    for end_offset, text in segments:
        lines = text.split("\n")
        start_offset, next_offset = end_offset - len(lines), offset + len(items)
        if start_offset > next_offset:
            break  # A gap: part of the stream has expired.
        items += lines[next_offset - start_offset :]
    cumulative_sizes = list(accumulate(map(len, items[:MAX_READ_ITEMS])))
    return items[: max(1, bisect_right(cumulative_sizes, MAX_READ_BYTES))]
