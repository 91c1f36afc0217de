"""The memory store's StatsOperations."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from django_eddyq.domain.jobs import JobFilter, QueueStats, State
from django_eddyq.domain.metrics import ALL_TIME_PERIOD, RETENTION_SECONDS_BY_PERIOD, AttemptCounts, get_bucket_start
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.interfaces import StatsOperations
from django_eddyq.stores.memory.state import MemoryComponent, atomic


class MemoryStats(MemoryComponent, StatsOperations):
    @atomic
    def count_jobs_by_state(self, limit: int | None = None) -> dict[str, QueueStats]:
        now = self.state.get_time()
        stats_by_queue: dict[str, QueueStats] = defaultdict(QueueStats)
        for job in self.state.table.records.values():
            stats = stats_by_queue[job.queue]
            setattr(stats, job.state, getattr(stats, job.state) + 1)
            if job.attempts > 0 and job.state in (State.READY, State.SCHEDULED):
                stats.retrying += 1
            if job.state == State.READY:
                stats.oldest_ready_age = max(stats.oldest_ready_age or 0, (now - job.run_at) / MICROS_PER_SECOND)
        return dict(stats_by_queue)

    @atomic
    def record_attempt_counts(self, counts_by_queue: Mapping[str, AttemptCounts]) -> None:
        now_seconds = self.state.get_time() // MICROS_PER_SECOND
        buckets = self.state.attempt_counts
        for period, start, queue in list(buckets):
            # The all-time buckets never expire.
            if period != ALL_TIME_PERIOD and start < now_seconds - RETENTION_SECONDS_BY_PERIOD[period]:
                del buckets[period, start, queue]
        for queue, counts in counts_by_queue.items():
            for period in RETENTION_SECONDS_BY_PERIOD:
                key = period, get_bucket_start(period, now_seconds), queue
                buckets[key] = buckets.get(key, AttemptCounts()).add_counts(counts)

    @atomic
    def sample_group_jobs(self, groups: Sequence[str], queues: Sequence[str]) -> list[str]:
        jobs = self.state.table.find_jobs(JobFilter(states=(State.READY, State.RUNNING)))
        ids_by_group = {job.group: job.id for job in jobs}
        return [ids_by_group[group] for group in groups if group in ids_by_group]
