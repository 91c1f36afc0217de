"""Replaces the records of finished jobs that a data loss erased from Redis, as far as the ledger shows their outcome.

The outbox restores only unfinished jobs, so a finished one may be absent afterwards. An absent job that the ledger does
not show as finished gets no record, and is reported as lost.
"""

from tests.soak import LAG
from tests.soak.evidence import CHILD, RunResult, StoredJob


def infer_erased_records(evidence):
    # In the order of enqueue, so that a child's parents have their records before it.
    for job in sorted(evidence.committed, key=lambda job: (job.offered, job.kind.role == CHILD)):
        last_activity = job.runs[-1].began if job.runs else job.offered
        is_erased = not job.stored and any(
            # A partial loss removes only the jobs that were pushed during it, which is before they start.
            last_activity <= loss.ended and (loss.is_total_loss or not job.runs or loss.began <= last_activity + LAG)
            for loss in evidence.get_data_losses(job.queue)
        )
        if is_erased and (record := _infer_record(job)):
            job.stored.append(record._replace(is_inferred=True))
    for _, kind, jobs in evidence.list_partitions():
        if kind.unique:
            _infer_duplicates(evidence, jobs)


def _infer_record(job):
    last_run = job.runs[-1] if job.runs else None
    if job.expected_state == "cancelled":
        return StoredJob("cancelled")
    if last_run and (job.kind.crashes or job.kind.timeout):
        return StoredJob("failed", poisoned=job.kind.crashes)
    if last_run and last_run.ending == RunResult.DONE:
        return StoredJob(job.expected_state, last_run.name, last_run.pid)
    return StoredJob("cancelled") if job.cancel else None


def _infer_duplicates(evidence, jobs):
    """A loss also erases the link from a duplicate's id to the job that had its key."""
    finished_jobs = sorted((job for job in jobs if job.stored and job.runs), key=lambda job: job.runs[-1].began)
    for job in jobs:
        losses = evidence.get_data_losses(job.queue)
        if not (job.stored or job.runs or job.key_owner) and any(job.offered <= loss.ended for loss in losses):
            # The job that had the key cannot have finished before this one was enqueued.
            job.key_owner = next(
                (other.key for other in finished_jobs if other.runs[-1].ended + LAG >= job.offered), None
            )
