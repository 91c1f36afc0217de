"""The memory store's JobOperations."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager

from django_eddyq.domain.batches import get_stored_parents, parse_parents
from django_eddyq.domain.ids import generate_ids
from django_eddyq.domain.jobs import (
    FINISHED_STATES,
    EnqueueResult,
    JobFilter,
    JobRecord,
    NewJob,
    State,
    build_job_record,
)
from django_eddyq.domain.streams import JobStatus
from django_eddyq.stores.interfaces import ExternalJobOperations
from django_eddyq.stores.memory.state import MemoryComponent, MemoryState, atomic

MAX_SAVED_EXCEPTIONS = 1000  # Only the latest are kept, since an exception keeps all its frames alive.


class MemoryJobs(MemoryComponent, ExternalJobOperations):
    """After each insert, `on_insert` is called with the jobs' queue names."""

    def __init__(self, state: MemoryState, on_insert: Callable[[set[str]], None]) -> None:
        super().__init__(state)
        self._on_insert = on_insert

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        result = self._insert_jobs(generate_ids(len(jobs)), jobs, alias_duplicates=False, cancelled=False)
        self._on_insert({attributes.queue for attributes, _ in jobs})
        return result

    def push(
        self, ids: Sequence[str], jobs: Sequence[NewJob], *, recorded: bool, cancelled: bool = False, late: bool = False
    ) -> None:
        self._insert_jobs(ids, jobs, alias_duplicates=True, cancelled=cancelled)
        self._on_insert({attributes.queue for attributes, _ in jobs})

    @atomic
    def _insert_jobs(
        self, ids: Sequence[str], jobs: Sequence[NewJob], *, alias_duplicates: bool, cancelled: bool
    ) -> EnqueueResult:
        table, now = self.state.table, self.state.get_time()
        result_ids = list(ids)
        duplicates = {}
        for index, (job_id, job) in enumerate(zip(ids, jobs, strict=True)):
            if job_id in table.records or job_id in table.aliases:
                continue  # It has been pushed before.
            record = build_job_record(job_id, job, now)
            if cancelled:
                record = record._replace(state=State.CANCELLED, finished_at=now)
            elif record.key:
                owner_id = table.unique_key_owners.setdefault(record.key, job_id)
                if owner_id != job_id:
                    result_ids[index] = owner_id
                    duplicates[index] = self._merge_duplicate(table.records[owner_id], record)
                    if alias_duplicates:
                        table.add_alias(job_id, owner_id)
                    continue
            attributes = job[0]
            table.insert(record, attributes.keep)
            if not cancelled and (parents := parse_parents(attributes.after)):
                table.add_dependencies(job_id, parents)
        return EnqueueResult(result_ids, now, duplicates)

    def _merge_duplicate(self, owner: JobRecord, duplicate: JobRecord) -> JobRecord:
        """Return the key's `owner`. If both are debounced, it first takes the arguments and delay of `duplicate`."""
        if not (owner.debounce and duplicate.debounce):
            return owner
        fields = {name: getattr(duplicate, name) for name in ("payload", "options", "tags", "metadata")}
        if duplicate.run_at > duplicate.enqueued_at:
            fields |= {"run_at": duplicate.run_at, "state": State.SCHEDULED}
        return self.state.table.update(owner, **fields)

    @atomic
    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return self.state.table.get_jobs(ids)

    @atomic
    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return {
            job_id: JobStatus(job.id, job.state, job.claim)
            for job_id in ids
            for job in self.state.table.get_jobs([job_id])
        }

    @atomic
    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        return [job for job in self.state.table.find_jobs(where) if before is None or job.id < before][:limit]

    @atomic
    def count_backlog(self, queue: str, limit: int) -> int:
        job_counts = self.state.table.job_counts
        return job_counts[State.READY, queue] + job_counts[State.SCHEDULED, queue]

    @atomic  # After a fork this replaces the lock, which a thread of the parent may have held.
    def lock_backlog(self) -> AbstractContextManager[object]:
        return self.state.lock

    @atomic
    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        table = self.state.table
        return {key: table.records[table.unique_key_owners[key]] for key in keys if key in table.unique_key_owners}

    @atomic
    def cancel(self, ids: Sequence[str]) -> int:
        table = self.state.table
        jobs = [job for job in table.get_jobs(ids) if job.state not in FINISHED_STATES]
        for job in jobs:
            if job.state == State.RUNNING:
                table.update(job, cancel_requested=True)
            else:
                table.update(job, state=State.CANCELLED, finished_at=self.state.get_time())
        return len(jobs)

    @atomic
    def retry(self, ids: Sequence[str]) -> int:
        now = self.state.get_time()
        retried_count = 0
        for job in self.state.table.get_jobs(ids):
            is_unsuccessful = job.state in (State.FAILED, State.CANCELLED)
            if job.state == State.SCHEDULED or (is_unsuccessful and self._acquire_unique_key(job)):
                self._retry_job(job, now)
                retried_count += 1
        return retried_count

    def _acquire_unique_key(self, job: JobRecord) -> bool:
        """Make `job` the owner of its unique key, if it has one. Return False if another job owns the key."""
        return not job.key or self.state.table.unique_key_owners.setdefault(job.key, job.id) == job.id

    def _retry_job(self, job: JobRecord, now: int) -> None:
        # A job that has started has seen all of its parents succeed.
        has_never_started = job.state == State.CANCELLED and job.started_at is None and not job.attempts
        parents = get_stored_parents(job.options) if has_never_started else []
        if parents:
            new_state = State.WAITING
        elif job.debounce:
            new_state = State.SCHEDULED  # Its promotion waits for a running job with the same key.
        else:
            new_state = State.READY
        self.state.table.update(
            job,
            state=new_state,
            forgiven=job.forgiven if job.state == State.SCHEDULED else job.attempts,
            run_at=now,
            losses=0,
            finished_at=None,
            cancel_requested=False,
        )
        if parents:
            self.state.table.add_dependencies(job.id, parents)

    @atomic
    def delete(self, ids: Sequence[str], states: Collection[str] = tuple(State)) -> int:
        jobs = [job for job in self.state.table.get_jobs(ids) if job.state in states and job.state != State.RUNNING]
        for job in jobs:
            self.state.delete_job(job)
        return len(jobs)

    @atomic
    def save_exception(self, job_id: str, error: BaseException) -> None:
        exceptions = self.state.exceptions
        exceptions[job_id] = error
        if len(exceptions) > MAX_SAVED_EXCEPTIONS:
            del exceptions[next(iter(exceptions))]

    def get_exception(self, job_id: str) -> BaseException | None:
        return self.state.exceptions.get(job_id)
