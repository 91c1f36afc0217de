"""Indexes the memory store's ready jobs by partition, and chooses the partition that a claim serves next."""

from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import chain, islice, zip_longest

from django_eddyq.domain.jobs import JobRecord
from django_eddyq.stores.memory.time_index import TimeIndex

type Partition = tuple[str, int, str]
"""A queue, a priority and a group. It is a plain tuple because one is built for every ready job."""


def get_partition(job: JobRecord) -> Partition:
    return job.queue, job.priority, job.group


class ClaimPlanner:
    """A partition that has ready jobs is either eligible, or blocked by a limit of its group.

    Claims serve the eligible partitions of the highest priority in round-robin order, and never visit blocked ones.
    `on_eligible` is called with the queue of each partition that becomes eligible.
    """

    def __init__(self, on_eligible: Callable[[str], None]) -> None:
        self.ready_jobs: dict[Partition, TimeIndex] = {}  # Ordered by `run_at`.
        self.partitions_by_group: dict[str, set[Partition]] = {}
        self._on_eligible = on_eligible
        # By queue, then by priority. The innermost dict is a set in round-robin order.
        self._eligible: dict[str, dict[int, dict[Partition, None]]] = defaultdict(dict)
        self._blocked_until: dict[Partition, int] = {}
        # For each queue, a heap of unblock times. An entry that differs from `_blocked_until` is stale.
        self._unblock_times: dict[str, list[tuple[int, Partition]]] = defaultdict(list)
        self._groups_blocked_by_jobs: set[str] = set()  # They wait for one of their jobs to change, not for a time.

    def add_job(self, job: JobRecord) -> None:
        partition = get_partition(job)
        if partition not in self.ready_jobs:
            self.ready_jobs[partition] = TimeIndex()
            self.partitions_by_group.setdefault(job.group, set()).add(partition)
            self._add_eligible(partition)
        self.ready_jobs[partition].add(job.run_at, job.id)

    def remove_job(self, job: JobRecord) -> None:
        partition = get_partition(job)
        index = self.ready_jobs[partition]
        index.remove(job.run_at, job.id)
        if index:
            return
        del self.ready_jobs[partition]
        if self._blocked_until.pop(partition, None) is None:
            self._remove_eligible(partition)
        self.partitions_by_group[job.group].remove(partition)
        if not self.partitions_by_group[job.group]:
            del self.partitions_by_group[job.group]
            self._groups_blocked_by_jobs.discard(job.group)

    def has_eligible_partitions(self, queue: str) -> bool:
        return bool(self._eligible[queue])

    def get_next_partition(self, queue: str) -> Partition:
        """Return the eligible partition that is next in round-robin order at the highest priority."""
        by_priority = self._eligible[queue]
        return next(iter(by_priority[max(by_priority)]))

    def rotate_partition(self, partition: Partition) -> None:
        """Move the eligible `partition` to the end of its round-robin order."""
        queue, priority, _ = partition
        partitions = self._eligible[queue][priority]
        partitions[partition] = partitions.pop(partition)

    def preview_job_ids(self, queue: str, limit: int, *, lifo: bool) -> list[str]:
        """Return approximately the ids that a claim of `limit` jobs would take, ignoring limits."""
        by_priority = self._eligible[queue]
        partitions = chain.from_iterable(by_priority[priority] for priority in sorted(by_priority, reverse=True))
        id_iterators = [self.ready_jobs[partition].iterate_ids(lifo=lifo) for partition in islice(partitions, limit)]
        interleaved_ids = filter(None, chain.from_iterable(zip_longest(*id_iterators)))
        return list(islice(interleaved_ids, limit))

    def block_partition(self, partition: Partition, until: int, now: int) -> None:
        """Block `partition` until the time `until` or, if that is `now`, until a job of its group changes."""
        queue, _, group = partition
        self._remove_eligible(partition)
        self._blocked_until[partition] = until
        if until == now:
            self._groups_blocked_by_jobs.add(group)
        else:
            heappush(self._unblock_times[queue], (until, partition))

    def unblock_partition(self, partition: Partition) -> None:
        if self._blocked_until.pop(partition, None) is not None:
            self._add_eligible(partition)

    def unblock_group(self, group: str) -> None:
        """Unblock the partitions of `group` if they were waiting for one of its jobs to change."""
        if group in self._groups_blocked_by_jobs:
            self._groups_blocked_by_jobs.remove(group)
            for partition in sorted(self.partitions_by_group[group]):
                self.unblock_partition(partition)

    def unblock_queue(self, queue: str) -> None:
        for partition in [partition for partition in self._blocked_until if partition[0] == queue]:
            self.unblock_partition(partition)

    def unblock_due_partitions(self, queue: str, now: int) -> int | None:
        """Unblock the partitions of `queue` whose time has come. Return the next unblock time, if there is one."""
        heap = self._unblock_times[queue]
        while heap:
            unblock_time, partition = heap[0]
            is_current = self._blocked_until.get(partition) == unblock_time
            if is_current and unblock_time > now:
                return unblock_time
            heappop(heap)
            if is_current:
                self.unblock_partition(partition)
        return None

    def _add_eligible(self, partition: Partition) -> None:
        queue, priority, _ = partition
        self._eligible[queue].setdefault(priority, {})[partition] = None
        self._on_eligible(queue)

    def _remove_eligible(self, partition: Partition) -> None:
        queue, priority, _ = partition
        by_priority = self._eligible[queue]
        del by_priority[priority][partition]
        if not by_priority[priority]:
            del by_priority[priority]
