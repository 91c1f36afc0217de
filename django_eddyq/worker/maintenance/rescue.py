"""Takes jobs back from workers that cannot finish them. It runs on a store's `StoreMaintenance` thread.

- A child process has exited or crashed. Its supervisor notices at once, builds a WorkerExit from the child's SlotTable
  (`ChildProcess.collect_worker_exit`), and has `recover_exited_worker_jobs` called with it for every store.
- A whole host, or a supervisor, has died. Its heartbeats cease. Each surviving supervisor or `Workers` block calls
  `rescue_lost_jobs` once per heartbeat interval, after its own heartbeats have succeeded for a whole EDDYQ["LEASE"]
  (30 seconds by default). That deletes the leases that are older than LEASE, and requeues their jobs.
- A child process is alive but unresponsive. Its supervisor calls `release_unstarted_jobs`.

Each transition carries the fencing token of the job's claim, so it has no effect on a job that has ended meanwhile, or
that another rescuer has handled. Likewise, the store refuses the late outcomes of a worker that was only suspended.
The token does not fence a task's own writes, except with `atomic=True` (execution/atomic.py). If the worker resumes,
`HeartbeatSender._handle_missing_lease` has its running jobs stopped. Until then both runs can execute concurrently.

Store times are microseconds since 1970.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from django_eddyq.conf import get_config
from django_eddyq.domain import transitions
from django_eddyq.domain.claims import RunningJob, StateTransition
from django_eddyq.domain.errors import JobCancelled, UnknownTask, WorkerLost, WorkerStopped
from django_eddyq.domain.jobs import JobRecord
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.interfaces import Store
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.slot_table import JobKey
from django_eddyq.worker.execution.attempt_state import create_timeout_error
from django_eddyq.worker.execution.execution_config import get_execution_configs
from django_eddyq.worker.maintenance.monitored_worker import MonitoredWorker, WorkerExit
from django_eddyq.worker.reporting.job_logging import report_transition
from django_eddyq.worker.reporting.metrics import StoreMetricsCollector

RECORD_BATCH_SIZE = 50  # How many job records are loaded at once. Each may have a large payload.

type TransitionBuilder = Callable[[JobRecord, int], StateTransition]
"""Returns a job's transition, given its record and the store's time."""


def rescue_lost_jobs(store: Store, renewed_before: int) -> bool:
    """Delete the leases last renewed before the store time `renewed_before`, and record a loss for their jobs.

    A loss requeues the job without counting an attempt, unless the job itself keeps crashing its process (see
    `transitions.build_loss`). No SlotTable is available here, so even a job that had not started gets one.
    Handle up to BATCH_SIZE jobs, and return whether more remain.
    """
    store.leases.delete_expired_leases(renewed_before, min_age=int(get_config().lease * MICROS_PER_SECOND))
    orphaned_jobs = store.claims.list_running_jobs(orphaned=True)
    batch = orphaned_jobs[:BATCH_SIZE]
    # The whole container may have been killed, so a job of any worker on the same host can be the cause.
    lost_ids_by_host = _find_previously_lost_ids_by_host(store, batch)

    def build_loss(job: JobRecord, now: int) -> StateTransition:
        ran_isolated = job.losses >= transitions.ISOLATION_LOSS_THRESHOLD
        is_sole_cause = ran_isolated and lost_ids_by_host[_get_host(job.worker)] == {job.id}
        return transitions.build_loss(job, transitions.LEASE_EXPIRED_CAUSE, now, is_sole_cause=is_sole_cause)

    _apply_and_report_transitions(store, batch, build_loss)
    return len(orphaned_jobs) > BATCH_SIZE


def _find_previously_lost_ids_by_host(store: Store, jobs: Sequence[RunningJob]) -> dict[str, set[str]]:
    ids_by_host = defaultdict(set)
    for ids in split_into_batches([job.id for job in jobs], RECORD_BATCH_SIZE):
        for record in store.jobs.get(ids):
            if record.losses:
                ids_by_host[_get_host(record.worker)].add(record.id)
    return ids_by_host


def _get_host(worker_id: str) -> str:
    return worker_id.partition(":")[0]


def recover_exited_worker_jobs(store: Store, worker_exit: WorkerExit) -> None:
    """Give each job that the exited worker still has in `store` one transition, and then delete the worker's lease."""
    remaining_jobs = _list_claimed_jobs(store, worker_exit.worker_id, worker_exit.owns_job)

    def pop_jobs(keys: set[JobKey]) -> list[RunningJob]:
        """Remove and return the jobs `keys`, with the other members of their chunks.

        The fencing token alone would not keep a second transition from overtaking one that the store has deferred.
        """
        selected = [job for job in remaining_jobs if get_job_key(job) in keys]
        selected += _find_other_chunk_members(store, selected, remaining_jobs)
        selected_ids = {job.id for job in selected}
        remaining_jobs[:] = [job for job in remaining_jobs if job.id not in selected_ids]
        return selected

    # A job that had timed out or was cancelled spends its attempt.
    _apply_and_report_transitions(store, pop_jobs(worker_exit.timed_out_keys), _build_timeout_or_cancellation)

    # A job that was running during a crash is counted a loss, since it may be the cause.
    lost_jobs = pop_jobs(worker_exit.lost_keys)
    is_sole_cause = len(lost_jobs) == 1 and not worker_exit.timed_out_keys
    _apply_and_report_transitions(
        store,
        lost_jobs,
        lambda job, now: transitions.build_loss(job, worker_exit.cause, now, is_sole_cause=is_sole_cause),
    )

    # A job that was stopped, or whose attempt had ended without a stored outcome, is requeued and runs again. It gets a
    # history entry, but no attempt or loss is counted.
    interrupted_keys = set(worker_exit.stopped_keys)
    if worker_exit.slot_table:
        interrupted_keys |= worker_exit.slot_table.filter_finished_jobs([get_job_key(job) for job in remaining_jobs])
    error = _create_interruption_error(worker_exit)
    _apply_and_report_transitions(
        store, pop_jobs(interrupted_keys), lambda job, now: transitions.build_interruption(job, error, now)
    )

    # The other jobs had not started.
    _release_jobs(store, remaining_jobs)
    if worker_exit.should_delete_lease:
        store.leases.delete_lease(worker_exit.worker_id)


def _create_interruption_error(worker_exit: WorkerExit) -> BaseException:
    worker_id, cause = worker_exit.worker_id, worker_exit.cause
    if worker_exit.has_crashed:
        return WorkerLost(f"Worker {worker_id} was lost before it stored the outcome: {cause}.")
    return WorkerStopped(f"Worker {worker_id} was stopped: {cause}.")


def _build_timeout_or_cancellation(job: JobRecord, now: int) -> StateTransition:
    if job.cancel_requested:
        return transitions.build_cancellation(job, JobCancelled("The job was cancelled."), now)
    try:
        config = get_execution_configs(job.queue)[job.task, job.options]
    except UnknownTask:
        return transitions.build_loss(job, "it was killed for a timeout", now)
    return config.create_error_transition(job, create_timeout_error(config.timeout), now)


def release_unstarted_jobs(store: Store, worker: MonitoredWorker) -> None:
    """Requeue the jobs that an unresponsive `worker` has prefetched, since it cannot release them itself."""
    claimed_jobs = _list_claimed_jobs(store, worker.info.id, worker.owns_job)
    revoked_keys = worker.slot_table.revoke_unstarted_jobs([get_job_key(job) for job in claimed_jobs])
    unstarted_jobs = [job for job in claimed_jobs if get_job_key(job) in revoked_keys]
    chunk_tasks = find_chunk_tasks(store, unstarted_jobs)
    _release_jobs(store, [job for job in unstarted_jobs if job.id not in chunk_tasks])


def get_job_key(job: RunningJob) -> JobKey:
    return job.id, job.claim


def _list_claimed_jobs(store: Store, worker_id: str, owns_job: Callable[[JobKey], bool]) -> list[RunningJob]:
    return [job for job in store.claims.list_running_jobs() if job.worker == worker_id and owns_job(get_job_key(job))]


def find_chunk_tasks(store: Store, jobs: Sequence[RunningJob]) -> dict[str, str]:
    """Return the task name by job id, for those of `jobs` that run in chunks.

    A SlotTable shows only the first job of a chunk, so such a job may be running although the table does not have it.
    """
    task_names = {}
    for ids in split_into_batches([job.id for job in jobs], RECORD_BATCH_SIZE):
        for record in store.jobs.get(ids):
            if _runs_in_chunks(record):
                task_names[record.id] = record.task
    return task_names


def _runs_in_chunks(job: JobRecord) -> bool:
    # The ExecutionConfig also finds a task that this process has not imported yet.
    try:
        return bool(get_execution_configs(job.queue)[job.task, job.options].chunk_size)
    except UnknownTask:
        return False


def _find_other_chunk_members(
    store: Store, jobs: Sequence[RunningJob], candidates: Sequence[RunningJob]
) -> list[RunningJob]:
    """Return the other `candidates` that may share a chunk with one of `jobs`: those of the same chunk task."""
    task_names = set(find_chunk_tasks(store, jobs).values())
    if not task_names:
        return []
    candidate_tasks = find_chunk_tasks(store, candidates)
    return [job for job in candidates if candidate_tasks.get(job.id) in task_names and job not in jobs]


def _apply_and_report_transitions(store: Store, jobs: Sequence[RunningJob], build: TransitionBuilder) -> None:
    """Store, log and count the transition that `build` returns for each of `jobs` that still has the same claim."""
    metrics = StoreMetricsCollector()
    for batch in split_into_batches(jobs, RECORD_BATCH_SIZE):
        tokens_by_id = {job.id: job.claim for job in batch}
        now = store.get_time()
        records = [record for record in store.jobs.get(list(tokens_by_id)) if record.claim == tokens_by_id[record.id]]
        if not records:
            continue
        changes = [(record, _build_transition_safely(build, record, now)) for record in records]
        applied_count = store.claims.apply_transitions([transition for _, transition in changes])
        if applied_count < len(changes):
            # Of several concurrent rescuers, only the one whose entry is in the job's history reports it.
            histories = {record.id: record.history for record in store.jobs.get(list(tokens_by_id))}
            changes = [(job, transition) for job, transition in changes if histories.get(job.id) == transition.history]
        for record, transition in changes:
            metrics[record.queue].record_transition(record, transition)
            report_transition(record, transition)
    if counts_by_queue := metrics.pop_attempt_counts():
        store.stats.record_attempt_counts(counts_by_queue)


def _build_transition_safely(build: TransitionBuilder, job: JobRecord, now: int) -> StateTransition:
    """Fall back to a loss if `build` raises, so that one unreadable record does not block the other rescues."""
    try:
        return build(job, now)
    except Exception:
        logger.exception("Internal error while rescuing job %s. Its history is reset.", job.id)
        return transitions.build_loss(job._replace(history=""), "the cause could not be recorded", now)


def _release_jobs(store: Store, jobs: Sequence[RunningJob]) -> None:
    """Make `jobs` ready again, with no attempt, loss or history entry."""
    for batch in split_into_batches(jobs):
        store.claims.apply_transitions([transitions.build_release(job) for job in batch])
