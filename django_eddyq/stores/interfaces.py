"""The store and the small interfaces that it is composed of. The database, Redis and memory each implement them.

A store applies decisions and makes none: it is told to schedule a job in 4 seconds, and never inspects an exception.
Each operation is atomic for every job that it changes. Times are microseconds since 1970 on the store's clock.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.domain.claims import ClaimRequest, ClaimResult, JobSuccess, QueuePoll, RunningJob, StateTransition
from django_eddyq.domain.jobs import EnqueueResult, JobFilter, JobRecord, NewJob, QueueStats, State
from django_eddyq.domain.limits import Rules
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.domain.retention import Retention
from django_eddyq.domain.streams import JobStatus, StreamPage, StreamWrite
from django_eddyq.domain.workers import HeartbeatResult, WorkerInfo
from django_eddyq.stores.clock import Clock
from django_eddyq.stores.inspector import Inspector
from django_eddyq.stores.notifications import Notifier

CALL_TIMEOUT = 10.0  # The default timeout, in seconds, of the calls inside `Store.translate_store_errors`.
DEBOUNCE_RECHECK_MICROS = 200_000  # How long a debounced job is delayed each time its predecessor is still running.

# Called with a job's id and the store's error message when the store has rejected a result or a history, and
# `complete_jobs` or `apply_transitions` in this thread stored a simplified form instead.
on_outcome_simplified: ContextVar[Callable[[str, str], None] | None] = ContextVar("on_outcome_simplified", default=None)


class JobOperations(ABC):
    """Creates, reads, cancels, retries and deletes jobs."""

    @abstractmethod
    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        """Insert `jobs`. A job whose unique key has an owner is reported as a duplicate instead."""

    @abstractmethod
    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        """Return the jobs that exist among `ids`, in any order. An id may be any string."""

    @abstractmethod
    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        """Return the status of each job that exists, by requested id, without reading payloads or histories."""

    @abstractmethod
    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        """Return up to `limit` jobs that match `where`, newest first, that are older than the job id `before`."""

    @abstractmethod
    def count_backlog(self, queue: str, limit: int) -> int:
        """Return the number of ready and scheduled jobs in `queue`. Counting may stop at `limit`."""

    @abstractmethod
    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        """Return the unfinished job that owns each of the hashed unique `keys`, for the keys that have an owner."""

    @abstractmethod
    def cancel(self, ids: Sequence[str]) -> int:
        """Cancel the jobs that have not started, and set `cancel_requested` on running ones. Return how many in all."""

    @abstractmethod
    def retry(self, ids: Sequence[str]) -> int:
        """Make failed and cancelled jobs ready with a new set of attempts, and scheduled ones ready. Return how many.

        A job whose unique key has another owner is left unchanged. A dependent that never started waits for its
        parents again.
        """

    @abstractmethod
    def delete(self, ids: Sequence[str], states: Collection[str] = tuple(State)) -> int:
        """Delete the jobs that are in one of `states` and are not running. Return how many."""

    def lock_backlog(self) -> AbstractContextManager[object]:
        """Make `count_backlog` and a following `enqueue` atomic, if that blocks no caller's transaction."""
        return nullcontext()

    def save_exception(self, job_id: str, error: BaseException) -> None:  # noqa: B027
        """Keep the exception object that failed the job, if the store is in this process."""

    def get_exception(self, job_id: str) -> BaseException | None:
        """Return the exception that `save_exception` has kept for the job, or None."""
        return None


class ExternalJobOperations(JobOperations):
    """The jobs of an ExternalStore, which also accepts jobs that already have their ids."""

    @abstractmethod
    def push(
        self, ids: Sequence[str], jobs: Sequence[NewJob], *, recorded: bool, cancelled: bool = False, late: bool = False
    ) -> None:
        """Insert `jobs` under `ids`.

        With `recorded` the jobs have outbox rows, and pushing them again has no effect. With `cancelled` they are
        inserted as cancelled. With `late` a newer call may have been pushed first, so a debounced job does not replace
        that call's arguments.
        """


class ClaimOperations(ABC):
    """Moves jobs from scheduled to ready to running, and stores the result of each attempt."""

    @abstractmethod
    def poll_queues(self, queues: Sequence[str]) -> QueuePoll:
        """Return which of `queues` have ready jobs, and when the next scheduled job is due. It changes no job."""

    @abstractmethod
    def promote_due_jobs(self, queues: Sequence[str]) -> int:
        """Move up to BATCH_SIZE due jobs of each queue from scheduled to ready. Return how many rows changed.

        It also releases or cancels a bounded number of jobs whose parents have ended, and applies deferred
        transitions. `poll_queues` reports such work as due.
        """

    @abstractmethod
    def claim_jobs(self, request: ClaimRequest) -> ClaimResult:
        """Move up to `request.limit` jobs from ready to running, within `request.rules`, under `request.token`.

        The highest priority is served first, and its groups in round-robin order. `request.limit` is at least 1.
        """

    @abstractmethod
    def get_start_delay(self, queue: str, rules: Rules) -> float | None:
        """Return the seconds until `rules` let a ready job of `queue` start, without claiming it.

        Return 0 if one may start now. If there is none, or all of them wait for a running job to end, return None or
        the time until the store evaluates their limit again.
        """

    @abstractmethod
    def preview_tasks(self, request: ClaimRequest) -> set[str]:
        """Return approximately the task names of the jobs that `claim_jobs(request)` would take. It changes nothing."""

    @abstractmethod
    def complete_jobs(self, successes: Sequence[JobSuccess]) -> int:
        """Move jobs from running to succeeded, if their claim token still matches. Return how many.

        Locked jobs are deferred, as in `apply_transitions`.
        """

    @abstractmethod
    def apply_transitions(self, transitions: Sequence[StateTransition]) -> int:
        """Move jobs from running to each transition's state, if their claim token still matches. Return how many.

        The transition of a job that another transaction has locked is stored durably and counted. A later
        `promote_due_jobs` applies it, and until then `list_running_jobs` omits the job.
        """

    @abstractmethod
    def list_running_jobs(
        self, *, claims: Collection[int] | None = None, queues: Sequence[str] | None = None, orphaned: bool = False
    ) -> list[RunningJob]:
        """Return the running jobs, optionally only those with a token in `claims` or a queue in `queues`.

        With `orphaned`, return only the jobs whose worker has no lease.
        """

    @abstractmethod
    def recheck_blocked_groups(self, queues: Sequence[str]) -> None:
        """Let the next claim evaluate the blocked groups of `queues` again. Call it after the rules have changed."""


class BatchOperations(ABC):
    """Tracks batches, and releases their callbacks."""

    @abstractmethod
    def commit_batch(self, commit: BatchCommit) -> None:
        """Record that the batch's initial members are all enqueued.

        From then on, the operation that ends its last member also ends the batch and releases its callback.
        """

    @abstractmethod
    def get_batch(self, batch_id: str) -> BatchRecord | None:
        """Return the batch with its current counts, or None if this store does not have it."""

    @abstractmethod
    def list_pending_callbacks(self) -> dict[str, str]:
        """Return the callback id by batch id, for ended batches whose callback is in another store.

        A store may return only BATCH_SIZE of them.
        """

    @abstractmethod
    def clear_pending_callbacks(self, batch_ids: Sequence[str]) -> int:
        """Record that the callbacks of `batch_ids` are released. Skip locked batches, and return how many were not."""

    @abstractmethod
    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        """Move jobs from waiting to ready, or to scheduled if they are not due. Skip locked jobs. Return how many."""


class StreamOperations(ABC):
    """Stores each job's stream: its progress, and the items that it has yielded."""

    @abstractmethod
    def write_stream(self, write: StreamWrite) -> bool:
        """Append items and replace the progress. Return False, with no visible change, if the claim is stale."""

    @abstractmethod
    def read_stream(self, job_id: str, offset: int | None = None) -> StreamPage:
        """Return the stream's length and progress and, unless `offset` is None, a bounded number of items from it."""

    def set_reader_offset(self, job_id: str, reader: Hashable, offset: int | None) -> None:  # noqa: B027
        """Record the next offset of `reader`, or None when it closes, if the store is in this process."""

    def has_stream_capacity(self, job_id: str, length: int, window: int) -> bool:
        """Return False while a recorded reader is `window` or more items behind the stream's `length`."""
        return True


class LeaseOperations(ABC):
    """Keeps the leases that show which workers are alive, and the lease of the maintenance leader."""

    @abstractmethod
    def renew_leases(self, workers: Sequence[WorkerInfo]) -> HeartbeatResult:
        """Grant or renew the leases of `workers`, and replace the stored info of each."""

    @abstractmethod
    def list_workers(self) -> list[tuple[WorkerInfo, float]]:
        """Return each worker that has a lease, with the seconds since its last heartbeat."""

    @abstractmethod
    def delete_lease(self, worker_id: str) -> None:
        """Delete the worker's lease, which makes its running jobs orphaned."""

    @abstractmethod
    def delete_expired_leases(self, renewed_before: int, min_age: int = 0) -> None:
        """Delete the leases that were last renewed before the time `renewed_before`.

        They must also be `min_age` microseconds old at the deletion, in case the clock has stepped back since the
        caller computed `renewed_before`.
        """

    @abstractmethod
    def acquire_leadership(self, holder: str, duration: float) -> bool:
        """Take or renew the maintenance leader's lease for `duration` seconds. Return False if another holds it."""

    def release_leadership(self, holder: str) -> None:
        """End the maintenance leader's lease now, unless it has another holder."""
        self.acquire_leadership(holder, 0)


class MaintenanceOperations(ABC):
    """Deletes old data. A finished job that a batch or a dependent still needs is kept."""

    @abstractmethod
    def list_finished_queues(self, state: State) -> list[str]:
        """Return the queues, declared or not, that have jobs in the finished `state`."""

    @abstractmethod
    def prune_by_retention(self, queue: str, state: State, retention: Retention) -> int:
        """Delete a batch of the jobs in `queue` and `state` that exceed `retention` and have no `keep` option.

        Return how many. BATCH_SIZE or more means that there may be others.
        """

    @abstractmethod
    def prune_expired(self) -> int:
        """Delete a batch of what has its own expiry: jobs with a `keep` option, streams, batches and limiter states.

        Return a row count. BATCH_SIZE or more means that there may be others.
        """


class StatsOperations(ABC):
    """Counts jobs and attempts, for monitoring."""

    @abstractmethod
    def count_jobs_by_state(self, limit: int | None = None) -> dict[str, QueueStats]:
        """Return the counts of each queue that has jobs. A store that has to scan stops at `limit` jobs per state."""

    @abstractmethod
    def record_attempt_counts(self, counts_by_queue: Mapping[str, AttemptCounts]) -> None:
        """Add to each queue's current time buckets, and delete expired buckets."""

    @abstractmethod
    def sample_group_jobs(self, groups: Sequence[str], queues: Sequence[str]) -> list[str]:
        """Return the id of one running or ready job in `queues` for each of `groups` that has one."""

    def list_server_warnings(self) -> list[str]:
        """Return a message for each condition of the server that endangers the queue."""
        return []


class Store(ABC):
    """Where jobs are kept. One instance serves all the threads of a process."""

    jobs: JobOperations
    claims: ClaimOperations
    batches: BatchOperations
    streams: StreamOperations
    leases: LeaseOperations
    maintenance: MaintenanceOperations
    stats: StatsOperations
    notifier: Notifier
    inspector: Inspector

    # True if an open transaction or cursor of a task can block every other write, as on SQLite.
    has_single_writer = False

    def __init__(self, name: str, clock: Clock) -> None:
        self.name = name
        self.clock = clock

    @abstractmethod
    def get_time(self) -> int:
        """Return the store's time."""

    def use_dedicated_connection(self) -> AbstractContextManager[object]:
        """Give the calling thread, which must run no tasks, a connection that no pool or task shares."""
        return nullcontext()

    def translate_store_errors(self, timeout: float = CALL_TIMEOUT) -> AbstractContextManager[object]:
        """On a dedicated connection: raise StoreUnavailable if a call fails, or exceeds `timeout` seconds."""
        return nullcontext()


class ExternalStore(Store):
    """A store outside the caller's database transaction. Clients generate its job ids, so a push can come later."""

    jobs: ExternalJobOperations
