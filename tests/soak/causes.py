"""Decides which reruns, losses and delays the faults in the ledger explain."""

from math import inf

from tests.soak import LAG
from tests.soak.evidence import RunResult

# How long after a job's end its outbox entry may still show it as unfinished. Other faults delay the relays too.
OUTBOX_LAG = 4 * LAG


def is_rerun_explained(evidence, run, rerun):
    return _was_interrupted(evidence, run, rerun) or _was_start_delayed_by_freeze(evidence, run, rerun)


def _was_interrupted(evidence, run, rerun):
    if run.ending == RunResult.PLANNED:
        return True
    # A run that has ended stays at risk until its outcome is stored, and an outage delays that.
    at_risk_until = max(run.ended, _get_batch_lock_end(evidence, run), _get_cancel_lock_end(run)) + LAG
    for fault in evidence.get_run_faults(run):
        # A job that is still running when Redis comes back from a data loss gets its claim back.
        if fault.lost_queues and run.ended > fault.ended and not _is_recovery_disturbed(evidence, run, fault):
            # Until the recovery ends, its outcome is only in Redis.
            if run.began <= fault.recovered:
                at_risk_until = max(at_risk_until, fault.recovered + LAG)
        elif (
            fault.is_total_loss
            and run.began <= fault.ended
            and fault.began <= min(at_risk_until + OUTBOX_LAG, rerun.began)
        ):
            return True
        elif fault.began <= min(at_risk_until, rerun.began) and run.began <= fault.ended + LAG:
            # Workers hold outcomes through an outage, so that alone explains only a job whose transaction it broke.
            if fault.takes_jobs or run.job.kind.atomic:
                return True
            at_risk_until = max(at_risk_until, fault.ended + LAG)
    # A connection that broke while idle is detected only by the next job to use it.
    return run.ending == RunResult.DATABASE_ERROR and any(
        fault.began <= run.ended for fault in evidence.get_run_faults(run)
    )


def _is_recovery_disturbed(evidence, run, loss):
    """Return whether another fault may have kept the worker of ``run`` from reporting it after ``loss``."""
    return any(
        fault is not loss and fault.began <= loss.recovered + LAG and loss.ended <= fault.ended + LAG
        for fault in evidence.get_run_faults(run)
    )


def _get_batch_lock_end(evidence, run):
    """A worker that is frozen as it stores a member's outcome may keep the batch's row from the other members."""
    return max(
        (
            fault.ended
            for other in (other for member in run.job.batch for other in member.runs if other.pid != run.pid)
            for fault in evidence.get_run_faults(other)
            if fault.name.startswith("freeze") and other.began <= fault.began <= min(other.ended, run.ended) + LAG
        ),
        default=0,
    )


def _get_cancel_lock_end(run):
    """An open transaction that has cancelled a job may delay the outcomes of that job and its batch, and no others."""
    cancels = (job.cancel for job in (run.job, *run.job.batch) if job.cancel and job.cancel.in_transaction)
    return max((cancel.ended for cancel in cancels if cancel.began <= run.ended + LAG), default=0)


def _was_start_delayed_by_freeze(evidence, run, rerun):
    """The later start may be of the earlier claim, if its process froze just before writing to the ledger."""
    return any(
        fault.takes_jobs and fault.began <= run.began and rerun.began <= fault.ended + LAG
        for fault in evidence.get_run_faults(rerun)
    )


def get_claim_invalidation_time(evidence, run):
    """Return the earliest time from which a fault may have made the claim of ``run`` invalid."""
    faults = evidence.get_run_faults(run)
    return min((fault.began for fault in faults if fault.takes_jobs and run.began <= fault.ended + LAG), default=inf)


def is_disturbed(evidence, run, since):
    """Return whether any fault reached the process of ``run``, or its store, between ``since`` and the run's end."""
    return any(
        fault.began <= run.ended and since <= max(fault.ended, fault.recovered) + LAG
        for fault in evidence.get_run_faults(run)
    )


def is_erasable(evidence, run):
    """Return whether a data loss may have erased what the store had recorded about ``run``."""
    last_write_time = run.job.runs[-1].ended + LAG
    return any(
        run.began <= loss.recovered and (loss.is_total_loss or loss.began <= last_write_time)
        for loss in evidence.get_data_losses(run.job.queue)
    )


def is_cancelled_for_erased_parent(job, stored):
    """Return whether a parent of ``job`` had finished before ``job`` reached Redis, and was erased by a data loss."""
    return stored.last_error.endswith("no longer exists.") and any(
        record.is_inferred and all(run.ended <= job.offered + LAG for run in parent.runs)
        for parent in job.awaits
        for record in parent.stored
    )


def is_timed_out_while_frozen(evidence, job):
    """Return whether a freeze can have used up the timeout of ``job`` before its task wrote to the ledger."""
    return bool(job.kind.timeout) and any(
        fault.name.startswith("freeze") and job.offered <= fault.ended
        for stored in job.stored
        for pid in stored.history_pids
        for fault in evidence.get_faults(job, pid, inf)
    )


def is_at_risk_of_data_loss(evidence, job):
    """Return whether a data loss happened between the first start of ``job`` and the end of its last run."""
    first_start, last_end = job.runs[0].began, job.runs[-1].ended
    return any(first_start <= loss.ended and loss.began <= last_end for loss in evidence.get_data_losses(job.queue))
