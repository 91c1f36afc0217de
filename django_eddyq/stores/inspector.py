"""Inspector: the read-only queries of the admin and `control`. Their cost does not grow with the number of jobs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.jobs import FINISHED_STATES, JobFilter, JobRecord, State
from django_eddyq.domain.metrics import AttemptCounts

MAX_LISTED_PAYLOAD_LENGTH = 4096  # In characters, of a job's payload and metadata together.
MAX_READY_COUNT = 1000  # Counting a group's ready jobs may stop here.
RANGE_GROWTH_FACTOR = 30  # How much larger the next range of a scan is, after one with too few matches.

IndexPosition = Sequence[Any]
"""A keyset pagination cursor into a JobIndex, as JSON values. An empty one is the start of the index."""


class JobIndex(NamedTuple):
    """One of a store's indexes. Without a state it holds every job, or a batch's members, newest first."""

    state: str = ""
    queue: str = ""
    subindex: str = ""

    def get_sort_key(self, job: JobRecord) -> int:
        """Return the key for merging indexes: finished jobs sort latest first, and unfinished ones by due time."""
        if not self.state:
            return -job.enqueued_at
        return -(job.finished_at or 0) if self.state in FINISHED_STATES else job.run_at


class ScanResult(NamedTuple):
    """Job summaries: no result, only the history's first line, and neither payload nor metadata if they are large."""

    matches: Sequence[tuple[IndexPosition, JobRecord]]
    next_position: IndexPosition | None  # None at the end of the index.


def strip_large_fields(job: JobRecord) -> JobRecord:
    """Return `job` without its payload and metadata if they exceed MAX_LISTED_PAYLOAD_LENGTH.

    It keeps both or neither, because masking an error message requires the secrets in both.
    """
    if len(job.payload) + len(job.metadata) > MAX_LISTED_PAYLOAD_LENGTH:
        return job._replace(payload="", metadata="")
    return job


class GroupJobCounts(NamedTuple):
    ready: int = 0
    running: int = 0


class Inspector(ABC):
    """Lists and counts jobs, batches and groups for display."""

    max_scanned_jobs: ClassVar[int]  # The maximum number of jobs that `scan_index` examines for one page.
    max_range_size: ClassVar[int]  # The maximum `range_size` of one `scan_range` call.

    def list_indexes(self, state: State, queue: str) -> list[JobIndex]:
        """Return the indexes that together hold the jobs of `queue` in `state`."""
        return [JobIndex(state, queue)]

    def scan_index(
        self, job_index: JobIndex, where: JobFilter, after: IndexPosition, limit: int, budget_fraction: float = 1
    ) -> ScanResult:
        """Return up to `limit` jobs after the position `after` that match `where`.

        It stops early once it has examined `budget_fraction` of `max_scanned_jobs`.
        """
        matches: list[tuple[IndexPosition, JobRecord]] = []
        next_position: IndexPosition | None = after
        range_size = limit
        budget = max(int(self.max_scanned_jobs * budget_fraction), limit)
        while next_position is not None and len(matches) < limit and budget > 0:
            range_size = min(range_size, budget, self.max_range_size)
            result, scanned_count = self.scan_range(job_index, where, next_position, limit - len(matches), range_size)
            matches += [(position, job) for position, job in result.matches if where.matches_job(job)]
            next_position = result.next_position
            budget -= scanned_count
            if scanned_count == range_size:
                range_size *= RANGE_GROWTH_FACTOR
        return ScanResult(matches, next_position)

    @abstractmethod
    def scan_range(
        self, job_index: JobIndex, where: JobFilter, after: IndexPosition, limit: int, range_size: int
    ) -> tuple[ScanResult, int]:
        """Examine up to `range_size` jobs after the position `after`.

        Return up to `limit` of them that may match `where`, and an upper bound on the number examined.
        """

    @abstractmethod
    def list_batches(self, after: IndexPosition, limit: int) -> list[tuple[IndexPosition, BatchRecord]]:
        """Return up to `limit` batches after the position `after`, newest first, each with its position."""

    @abstractmethod
    def list_active_groups(self, queues: Sequence[str], limit: int) -> list[str]:
        """Return up to `limit` groups: those with the most running jobs, then some that have ready jobs."""

    @abstractmethod
    def count_jobs_by_group(self, groups: Sequence[str], queues: Sequence[str]) -> dict[str, GroupJobCounts]:
        """Return the number of ready and running jobs of each of `groups` in `queues`."""

    @abstractmethod
    def get_limiter_times(self, names: Collection[str]) -> Mapping[str, int]:
        """Return when each limiter's hold ends or each token bucket is full, for the `names` that are stored."""

    @abstractmethod
    def list_unmet_dependencies(self, job_id: str, limit: int) -> list[str]:
        """Return the ids of up to `limit` parent jobs and batches that the job still waits for."""

    @abstractmethod
    def get_attempt_counts(self, period: int, starts: Sequence[int]) -> dict[tuple[int, str], AttemptCounts]:
        """Return the counts in the buckets of `period` seconds that begin at `starts`, by start and queue."""
