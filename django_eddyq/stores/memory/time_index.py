"""TimeIndex: a sorted list of job ids, which the memory store uses as a database would use an index."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator


class TimeIndex:
    """Entries of a time and a job id, in ascending order. Removing the first takes amortized constant time."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, str]] = []
        self._start = 0  # The entries before this index have been removed.

    def __len__(self) -> int:
        return len(self._entries) - self._start

    def add(self, time: int, job_id: str) -> None:
        insort(self._entries, (time, job_id), self._start)

    def remove(self, time: int, job_id: str) -> None:
        index = bisect_left(self._entries, (time, job_id), self._start)
        if index > self._start:
            del self._entries[index]
            return
        self._start += 1
        if self._start * 2 > len(self._entries):
            del self._entries[: self._start]
            self._start = 0

    def count_until(self, time: float) -> int:
        """Return the number of entries whose time is at most `time`."""
        return bisect_right(self._entries, time, self._start, key=lambda entry: entry[0]) - self._start

    def get_next_entry(self, *, lifo: bool) -> tuple[int, str]:
        """Return the earliest entry or, with `lifo`, the latest."""
        return self._entries[-1 if lifo else self._start]

    def list_earliest(self, limit: int) -> list[tuple[int, str]]:
        return self._entries[self._start : self._start + limit]

    def iterate_ids(self, *, lifo: bool = False) -> Iterator[str]:
        """Yield the job ids from the earliest or, with `lifo`, from the latest."""
        indexes = range(self._start, len(self._entries))
        return (self._entries[index][1] for index in (reversed(indexes) if lifo else indexes))
