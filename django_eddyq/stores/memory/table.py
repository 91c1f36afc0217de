"""JobTable: the memory store's job records, and the indexes that follow their states."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from django_eddyq.domain.batches import Parent
from django_eddyq.domain.jobs import JobFilter, JobRecord, State
from django_eddyq.stores.memory.claim_planner import ClaimPlanner
from django_eddyq.stores.memory.dependency_graph import DependencyGraph
from django_eddyq.stores.memory.time_index import TimeIndex
from django_eddyq.stores.notifications import StoreEvent, WorkerNotification


class JobTable:
    """`insert`, `update` and `delete` maintain the indexes, and report each change to `graph` and to the workers."""

    def __init__(
        self,
        graph: DependencyGraph,
        get_time: Callable[[], int],
        notify_workers: Callable[[Collection[WorkerNotification]], None],
    ) -> None:
        self._graph = graph
        self._get_time = get_time
        self._notify_workers = notify_workers

        self.records: dict[str, JobRecord] = {}  # By id.
        self._keep_micros: dict[str, int] = {}  # By id, for the jobs that have a `keep` option.
        # A duplicate of a unique job that was given an id before its push becomes an alias of the key's owner.
        self.aliases: dict[str, str] = {}
        self._aliases_by_job: dict[str, list[str]] = {}

        self.job_counts: Counter[tuple[str, str]] = Counter()  # By state and queue.
        self.running_counts: Counter[str] = Counter()  # By group.
        self.running_ids: set[str] = set()
        self.planner = ClaimPlanner(lambda queue: notify_workers([queue]))  # Indexes the ready jobs.
        # By state and queue: scheduled jobs by `run_at`, and finished jobs without `keep` by `finished_at`.
        self.time_indexes: dict[tuple[str, str], TimeIndex] = defaultdict(TimeIndex)
        self.expiry_index = TimeIndex()  # Finished jobs with `keep`, by the time at which they expire.

        # These hold job ids, and a job leaves them when it finishes or is deleted.
        self.unique_key_owners: dict[str, str] = {}
        self.started_debounced_jobs: dict[str, str] = {}  # By unique key.
        self.started_ordered_jobs: dict[str, str] = {}  # By ordered group.

    def get_jobs(self, ids: Sequence[str]) -> list[JobRecord]:
        """Return the jobs that exist among `ids`, which may be aliases, without repetitions."""
        resolved_ids = dict.fromkeys(self.aliases.get(job_id, job_id) for job_id in ids)
        return [self.records[job_id] for job_id in resolved_ids if job_id in self.records]

    def get_claimed_job(self, job_id: str, claim_token: int) -> JobRecord | None:
        """Return the job if it is still claimed under the fencing token `claim_token`."""
        job = self.records.get(job_id)
        return job if job and job.claim == claim_token else None

    def find_jobs(self, where: JobFilter) -> list[JobRecord]:
        """Return all the jobs that match `where`, newest first."""
        return sorted(filter(where.matches_job, self.records.values()), key=lambda job: job.id, reverse=True)

    def insert(self, job: JobRecord, keep_micros: int | None) -> None:
        if keep_micros is not None:
            self._keep_micros[job.id] = keep_micros
        self.records[job.id] = job
        self._add_to_indexes(job)
        self._graph.record_job_change(None, job, job.enqueued_at)

    def update(self, job: JobRecord, **fields: Any) -> JobRecord:
        """Replace `fields` in the current record `job`, and return the new record."""
        self._remove_from_indexes(job)
        updated = self.records[job.id] = job._replace(**fields)
        self._add_to_indexes(updated)
        self._graph.record_job_change(job, updated, self._get_time())
        return updated

    def delete(self, job: JobRecord) -> None:
        self._remove_from_indexes(job)
        del self.records[job.id]
        self._graph.record_job_change(job, None, self._get_time())
        self._keep_micros.pop(job.id, None)
        self._release_key_and_group(job)
        for alias in self._aliases_by_job.pop(job.id, ()):
            del self.aliases[alias]

    def add_alias(self, alias: str, job_id: str) -> None:
        self.aliases[alias] = job_id
        self._aliases_by_job.setdefault(job_id, []).append(alias)

    def add_dependencies(self, child_id: str, parents: Sequence[Parent]) -> None:
        """Make the job `child_id` wait for `parents`, whose ids may be aliases."""
        resolved_parents = [parent._replace(id=self.aliases.get(parent.id, parent.id)) for parent in parents]
        self._graph.add_dependencies(child_id, resolved_parents)

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        """Move jobs from waiting to ready, or to scheduled if they are not due. Return how many."""
        now = self._get_time()
        jobs = [job for job in self.get_jobs(ids) if job.state == State.WAITING]
        for job in jobs:
            self.update(job, state=State.SCHEDULED if job.run_at > now else State.READY, run_at=max(job.run_at, now))
        return len(jobs)

    def _add_to_indexes(self, job: JobRecord) -> None:
        self.job_counts[job.state, job.queue] += 1
        if job.state == State.RUNNING:
            self.running_ids.add(job.id)
            self.running_counts[job.group] += 1
        elif job.state == State.READY:
            self.planner.add_job(job)
        elif job.state != State.WAITING:
            index, time = self._get_index_and_time(job)
            index.add(time, job.id)
            if job.finished_at is None:
                self._notify_workers([StoreEvent.JOB_SCHEDULED])
            else:
                self._release_key_and_group(job)

    def _remove_from_indexes(self, job: JobRecord) -> None:
        self.job_counts[job.state, job.queue] -= 1
        if job.state == State.RUNNING:
            self.running_ids.remove(job.id)
            self.running_counts[job.group] -= 1
            if not self.running_counts[job.group]:
                del self.running_counts[job.group]
        elif job.state == State.READY:
            self.planner.remove_job(job)
        elif job.state != State.WAITING:
            index, time = self._get_index_and_time(job)
            index.remove(time, job.id)
        self.planner.unblock_group(job.group)

    def _get_index_and_time(self, job: JobRecord) -> tuple[TimeIndex, int]:
        """Return the index that lists the scheduled or finished `job`, and the job's time in it."""
        if job.finished_at is None:
            return self.time_indexes[job.state, job.queue], job.run_at
        if job.id in self._keep_micros:
            return self.expiry_index, job.finished_at + self._keep_micros[job.id]
        return self.time_indexes[job.state, job.queue], job.finished_at

    def _release_key_and_group(self, job: JobRecord) -> None:
        for job_ids, name in (
            (self.unique_key_owners, job.key),
            (self.started_debounced_jobs, job.key),
            (self.started_ordered_jobs, job.group),
        ):
            if name and job_ids.get(name) == job.id:
                del job_ids[name]
