"""The memory store's MaintenanceOperations."""

from itertools import islice

from django_eddyq.domain.batches import BATCH_RETENTION_SECONDS
from django_eddyq.domain.jobs import State
from django_eddyq.domain.retention import Retention
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.interfaces import MaintenanceOperations
from django_eddyq.stores.memory.state import MemoryComponent, atomic
from django_eddyq.stores.memory.time_index import TimeIndex


class MemoryMaintenance(MemoryComponent, MaintenanceOperations):
    @atomic
    def list_finished_queues(self, state: State) -> list[str]:
        indexes = self.state.table.time_indexes
        return sorted(queue for (index_state, queue), index in indexes.items() if index_state == state and index)

    @atomic
    def prune_by_retention(self, queue: str, state: State, retention: Retention) -> int:
        index = self.state.table.time_indexes[state, queue]
        expired_count = 0
        if retention.age is not None:
            expired_count = index.count_until(self.state.get_time() - retention.age * MICROS_PER_SECOND)
        excess_count = 0 if retention.count is None else len(index) - retention.count
        return self._delete_earliest_jobs(index, max(expired_count, excess_count))

    @atomic
    def prune_expired(self) -> int:
        state, now = self.state, self.state.get_time()
        state.limiter_times = {name: time for name, time in state.limiter_times.items() if time > now}
        state.streams = {job_id: stream for job_id, stream in state.streams.items() if stream.expires_at > now}
        state.graph.prune_batches(now - BATCH_RETENTION_SECONDS * MICROS_PER_SECOND, self._is_job_unfinished)
        index = state.table.expiry_index
        return self._delete_earliest_jobs(index, index.count_until(now))

    def _delete_earliest_jobs(self, index: TimeIndex, count: int) -> int:
        """Delete up to BATCH_SIZE of the first `count` jobs in `index`, except those still needed. Return how many."""
        candidates = (self.state.table.records[job_id] for job_id in islice(index.iterate_ids(), count))
        unneeded_jobs = (job for job in candidates if not self.state.graph.is_job_needed(job))
        jobs = list(islice(unneeded_jobs, BATCH_SIZE))
        for job in jobs:
            self.state.delete_job(job)
        return len(jobs)

    def _is_job_unfinished(self, job_id: str) -> bool:
        return any(job.finished_at is None for job in self.state.table.get_jobs([job_id]))
