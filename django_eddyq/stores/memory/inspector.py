"""The memory store's Inspector. It scans every job, with no budget."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.jobs import FINISHED_STATES, JobFilter, JobRecord, State
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.stores.inspector import (
    GroupJobCounts,
    IndexPosition,
    Inspector,
    JobIndex,
    ScanResult,
    strip_large_fields,
)
from django_eddyq.stores.memory.state import MemoryComponent, atomic


class MemoryInspector(MemoryComponent, Inspector):
    max_scanned_jobs = max_range_size = sys.maxsize

    def scan_range(
        self, job_index: JobIndex, where: JobFilter, after: IndexPosition, limit: int, range_size: int
    ) -> tuple[ScanResult, int]:
        is_descending = not job_index.state or job_index.state in FINISHED_STATES
        sign = -1 if is_descending else 1
        matches = []
        for job in self._find_jobs(where):
            if job_index.queue not in ("", job.queue) or job_index.state not in ("", job.state):
                continue
            position = [sign * job_index.get_sort_key(job), job.id]
            if not after or (position < list(after) if is_descending else position > list(after)):
                matches.append((position, job))
        page = sorted(matches, reverse=is_descending)[:limit]
        next_position = page[-1][0] if len(matches) > limit else None
        return ScanResult([(position, _summarize_job(job)) for position, job in page], next_position), 0

    @atomic
    def list_batches(self, after: IndexPosition, limit: int) -> list[tuple[IndexPosition, BatchRecord]]:
        graph = self.state.graph
        ids = sorted((batch_id for batch_id in graph.batches if not after or batch_id < after[0]), reverse=True)
        return [([batch.id], batch) for batch in map(graph.get_batch, ids[:limit]) if batch]

    def list_active_groups(self, queues: Sequence[str], limit: int) -> list[str]:
        running_groups = [group for group, _ in self._count_by_group(State.RUNNING).most_common()]
        ready_groups = sorted(self._count_by_group(State.READY))
        return list(dict.fromkeys(running_groups + ready_groups))[:limit]

    def count_jobs_by_group(self, groups: Sequence[str], queues: Sequence[str]) -> dict[str, GroupJobCounts]:
        ready_counts = self._count_by_group(State.READY)
        running_counts = self._count_by_group(State.RUNNING)
        return {group: GroupJobCounts(ready_counts[group], running_counts[group]) for group in groups}

    @atomic
    def get_limiter_times(self, names: Collection[str]) -> Mapping[str, int]:
        times = self.state.limiter_times
        return {name: times[name] for name in names if name in times}

    @atomic
    def list_unmet_dependencies(self, job_id: str, limit: int) -> list[str]:
        return sorted(self.state.graph.unmet_parent_ids.get(job_id, ()))[:limit]

    @atomic
    def get_attempt_counts(self, period: int, starts: Sequence[int]) -> dict[tuple[int, str], AttemptCounts]:
        return {
            (start, queue): counts
            for (bucket_period, start, queue), counts in self.state.attempt_counts.items()
            if bucket_period == period and start in starts
        }

    @atomic
    def _find_jobs(self, where: JobFilter) -> list[JobRecord]:
        return self.state.table.find_jobs(where)

    def _count_by_group(self, state: State) -> Counter[str]:
        return Counter(job.group for job in self._find_jobs(JobFilter(states=(state,))) if job.group)


def _summarize_job(job: JobRecord) -> JobRecord:
    """Return `job` as ScanResult lists it."""
    return strip_large_fields(job)._replace(result="", history=job.history.partition("\n")[0])
