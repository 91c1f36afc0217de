"""Groups the most recently failed jobs by task and exception class."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from django_eddyq.control.filters import parse_filters
from django_eddyq.control.inspection.details import JobSummary, build_job_summary
from django_eddyq.control.inspection.jobs import JobMatch, select_indexes
from django_eddyq.control.outages import query_store
from django_eddyq.control.pagination import Page
from django_eddyq.domain import history
from django_eddyq.domain.jobs import State
from django_eddyq.stores.inspector import ScanResult
from django_eddyq.tasks import registry

SAMPLE_SIZE = 2000  # Jobs, divided equally among the indexes.
MIN_SAMPLE_SIZE_PER_INDEX = 50


@dataclass(frozen=True)
class FailureGroup:
    task: str
    error: str  # The exception's class path.
    count: int
    latest: JobSummary


def failures(queue: str | None = None) -> Page[FailureGroup]:
    """Return the failed jobs by task and exception, most frequent first. It is `partial` if some were not counted."""
    where = parse_filters({"state": State.FAILED, "queue": queue})
    indexes = select_indexes(where).values()
    matches_by_cause: dict[tuple[str, str], list[JobMatch]] = defaultdict(list)
    is_partial = False
    for store, job_index in indexes:
        limit = max(SAMPLE_SIZE // len(indexes), MIN_SAMPLE_SIZE_PER_INDEX)
        scan_index = partial(store.inspector.scan_index, job_index, where, (), limit)
        result = query_store(store, scan_index, ScanResult([], None))
        is_partial |= result.next_position is not None
        for _, job in result.matches:
            error, _message = history.get_latest_error(job.history)
            matches_by_cause[registry.get_current_name(job.task), error].append(JobMatch(store, job))

    groups = []
    for (task, error), matches in matches_by_cause.items():
        latest = max(matches, key=lambda match: match.job.finished_at or 0)
        groups.append(FailureGroup(task, error, len(matches), build_job_summary(latest.job, latest.store.name)))
    groups.sort(key=lambda group: (-group.count, group.task, group.error))
    return Page(groups, partial=is_partial)
