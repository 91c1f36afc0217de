"""The guarantees. Each invariant yields a line for every violation that it finds in the evidence."""

from itertools import pairwise

from django_eddyq.domain.jobs import FINISHED_STATES
from tests.soak import LAG
from tests.soak.causes import (
    get_claim_invalidation_time,
    is_at_risk_of_data_loss,
    is_cancelled_for_erased_parent,
    is_disturbed,
    is_erasable,
    is_rerun_explained,
    is_timed_out_while_frozen,
)
from tests.soak.evidence import CALLBACK, CHILD, TICK, RunResult

INVARIANTS = {}
# How long a job may run on after its timeout or cancel. A def task is interrupted 1.5 s after its worker learns of it.
STOP_LAG = LAG + 3
# A token is spent at the claim, and the ledger sees the start up to this much later.
START_LAG = 1


def invariant(function):
    INVARIANTS[function.__name__.replace("_", " ")] = function
    return function


def check_invariants(evidence):
    return {name: list(check(evidence)) for name, check in INVARIANTS.items()}


def _iterate_stored_jobs(evidence):
    return ((job, stored) for job in evidence.committed for stored in job.stored)


def _iterate_enqueued_jobs(evidence):
    """Callbacks and ticks are counted by invariants of their own."""
    return (job for job in evidence.committed if job.kind.role not in (CALLBACK, TICK))


def _iterate_jobs_in_role(evidence, role):
    return (job for job in evidence.committed if job.kind.role == role)


@invariant
def no_committed_job_is_lost(evidence):
    for job in _iterate_enqueued_jobs(evidence):
        key_owner = evidence.jobs.get(job.key_owner)
        if not job.stored and not (key_owner and key_owner.stored and key_owner.partition == job.partition):
            yield f"{job.key} is not in the store"
    for job, stored in _iterate_stored_jobs(evidence):
        if stored.poisoned or stored.state not in FINISHED_STATES or (stored.state == "cancelled" and job.cancel):
            continue
        if stored.state != job.expected_state:
            if not is_cancelled_for_erased_parent(job, stored):
                yield f"{job.key} is {stored.state}, not {job.expected_state}. Its last error: {stored.last_error!r}"
        elif stored.state != "cancelled" and not (
            any(map(_is_complete, job.runs)) or is_timed_out_while_frozen(evidence, job)
        ):
            yield f"{job.key} is {stored.state}, but never ran to its end. Its last error: {stored.last_error!r}"


def _is_complete(run):
    """Return whether ``run`` went as far as its kind of job can."""
    return run.ending == RunResult.DONE or bool(run.job.kind.timeout)


@invariant
def no_job_is_stuck(evidence):
    for job, stored in _iterate_stored_jobs(evidence):
        if stored.state not in FINISHED_STATES:
            yield f"{job.key} is still {stored.state}"


@invariant
def no_job_is_stored_twice(evidence):
    for job in _iterate_enqueued_jobs(evidence):
        if len(job.stored) > 1:
            yield f"{job.key} is stored {len(job.stored)} times"


@invariant
def no_rolled_back_job_exists(evidence):
    for job in evidence.jobs.values():
        if not job.committed and job.kind.role != TICK and (job.runs or job.stored):
            yield f"{job.key} was rolled back, yet it {'ran' if job.runs else 'is in the store'}"


@invariant
def no_job_starts_early(evidence):
    for job in evidence.committed:
        if not job.runs:
            continue
        began = evidence.get_highest_store_time(job.runs[0].began)
        if began < job.offered + job.kind.delay:
            yield f"{job.key} started {job.offered + job.kind.delay - began:.3f} s early"


@invariant
def job_without_a_fault_starts_once(evidence):
    """Another job's timeout or cancel never explains a rerun, and nor does a clock step."""
    for job in evidence.committed:
        for run, rerun in pairwise(job.runs):
            if not is_rerun_explained(evidence, run, rerun):
                yield f"{job.key} ran again as {rerun} after {run}"


@invariant
def every_interrupted_start_is_in_the_history(evidence):
    """That is every start but the one whose result was stored."""
    for job, stored in _iterate_stored_jobs(evidence):
        if stored.is_history_full or stored.is_inferred or stored.state not in FINISHED_STATES:
            continue
        unmatched_pids = list(stored.history_pids)
        for run in job.runs:
            if run.name == stored.result or is_erasable(evidence, run):
                continue
            if pid := next((pid for pid in unmatched_pids if evidence.is_claimed_by(run, pid)), None):
                unmatched_pids.remove(pid)
            else:
                yield f"{job.key} has no history entry for {run}"


@invariant
def every_lost_worker_has_a_fault(evidence):
    for job, stored in _iterate_stored_jobs(evidence):
        for pid, time in stored.losses:
            # The store's clock is never behind the ledger's. A data loss reaches only the jobs that existed by then.
            if not any(
                fault.takes_jobs and fault.began <= time and (not fault.lost_queues or job.offered <= fault.ended + LAG)
                for fault in evidence.get_faults(job, pid, time)
            ):
                yield f"{job.key} was taken from process {pid}, which no fault had affected"


@invariant
def only_a_job_lost_alone_fails(evidence):
    unended_runs = [run for job in evidence.committed for run in job.runs if run.ending is None]
    for job, stored in _iterate_stored_jobs(evidence):
        if not (stored.poisoned and job.runs) or stored.is_inferred:
            continue
        last_run = job.runs[-1]
        process = last_run.pid, evidence.get_host(last_run.pid, last_run.began)
        for run in unended_runs:
            if run.job is not job and (run.pid, evidence.get_host(run.pid, run.began)) == process:
                yield f"{job.key} failed for a crash in {last_run}, but {run.job.key} was running there too"


@invariant
def timeouts_and_cancels_stop_their_jobs(evidence):
    for job in evidence.committed:
        for run in job.runs:
            if job.kind.timeout:
                requested_at = run.began + job.kind.timeout
            elif job.cancel and job.cancel.is_accepted:
                requested_at = job.cancel.ended
            else:
                continue
            # A run with no ending was killed with its process, and the ledger does not show when.
            is_late = run.ending is not None and run.ended > requested_at + STOP_LAG
            if is_late and not is_disturbed(evidence, run, since=min(run.began, requested_at)):
                yield f"{job.key} was still in {run} {run.ended - requested_at:.3f} s after it should have stopped"


@invariant
def atomic_effects_happen_exactly_once(evidence):
    for job, stored in _iterate_stored_jobs(evidence):
        if job.kind.atomic and job.effects != (stored.state == "succeeded"):
            yield f"{job.key} is {stored.state} with {job.effects} effect(s)"


@invariant
def no_late_outcome_is_accepted(evidence):
    for job, stored in _iterate_stored_jobs(evidence):
        if stored.state == "succeeded" and job.runs:
            runs = [run for run in job.runs if run.name == stored.result and run.ending == RunResult.DONE]
            if not any(
                evidence.is_claimed_by(run, stored.claimant_pid) or _has_lost_claimant(evidence, run) for run in runs
            ):
                yield f"{job.key} has the result of run {stored.result}, but process {stored.claimant_pid} claimed it"


def _has_lost_claimant(evidence, run):
    return is_erasable(evidence, run) and run.job.stored[0].claimant_pid is None


@invariant
def no_cap_is_exceeded(evidence):
    for partition, kind, jobs in evidence.list_partitions():
        if not kind.cap:
            continue
        ends = []
        for run in _sort_runs(jobs):
            # A cap counts valid claims, and a run may have lost its claim from the moment that a fault reached it.
            end = min(run.ended, get_claim_invalidation_time(evidence, run))
            if end > run.began:
                ends = [*(each for each in ends if each > run.began), end]
                if len(ends) > kind.cap:
                    yield f"{partition} had {len(ends)} jobs running once {run} began"


@invariant
def no_rate_is_exceeded(evidence):
    for partition, kind, jobs in evidence.list_partitions():
        if not kind.rate:
            continue
        full_at = 0
        # A forward step of the store's clock refills the bucket, and so does the loss of its state.
        refill_times = [step.began for step in evidence.clock_steps]
        refill_times += [loss.ended for loss in evidence.get_data_losses(jobs[0].queue)]
        for run in _sort_runs(jobs):
            if any(time <= run.began for time in refill_times):
                refill_times = [time for time in refill_times if time > run.began]
                full_at -= kind.burst / kind.rate
            # A frozen process starts its jobs long after it took their tokens.
            if get_claim_invalidation_time(evidence, run) > run.began:
                full_at = max(full_at, run.began) + 1 / kind.rate
                if (early := full_at - kind.burst / kind.rate - run.began) > START_LAG:
                    yield f"{partition} had no token for {run} until {early:.3f} s later"


def _sort_runs(jobs):
    return sorted((run for job in jobs for run in job.runs), key=lambda run: run.began)


@invariant
def no_key_has_two_unfinished_jobs(evidence):
    for partition, kind, jobs in evidence.list_partitions():
        # Whatever the faults, a job is unfinished from its first start to the end of the run whose result it has.
        spans = sorted(
            (job.runs[0].began, run.ended, job.key)
            for job in jobs
            for run in job.runs
            if kind.unique and any(stored.result == run.name for stored in job.stored)
            # After a data loss, a job that had finished and freed its key may run again.
            if not is_at_risk_of_data_loss(evidence, job)
        )
        for (_, ended, first), (began, _, second) in pairwise(spans):
            if began < ended:
                yield f"{second} started while {first} held the key {partition}"


@invariant
def one_callback_per_batch(evidence):
    for job in _iterate_jobs_in_role(evidence, CALLBACK):
        if len(job.stored) != 1:
            yield f"the batch of {job.key} has {len(job.stored)} callbacks"
        for member in job.awaits:
            if job.runs and not _had_ended_by(evidence, member, job.runs[0].began):
                yield f"{job.key} started before the member {member.key} had ended"
        ended = (sum(member.is_stored_as(state) for member in job.awaits) for state in ("succeeded", "failed"))
        for wrong in set(job.counts) - {(true := (len(job.awaits), *ended))}:
            yield f"{job.key} was told of {wrong} members, successes and failures, not {true}"


@invariant
def never_before_its_parents(evidence):
    for job in _iterate_jobs_in_role(evidence, CHILD):
        for parent in job.awaits:
            if job.runs and not (
                parent.is_stored_as("succeeded") and _had_ended_by(evidence, parent, job.runs[0].began)
            ):
                yield f"{job.key} started before its parent {parent.key} had succeeded"


def _had_ended_by(evidence, job, at):
    """Only the run whose outcome was accepted counts. An earlier one may have ended after losing its claim."""
    if job.is_stored_as("cancelled"):
        return job.cancel is not None and job.cancel.began <= at
    if job.kind.timeout:
        return any(run.began <= at for run in job.runs) if job.runs else is_timed_out_while_frozen(evidence, job)
    ended = [run for run in job.runs if run.ending == RunResult.DONE and run.ended <= at]
    # The outcome of an erasable run may have been accepted, and then lost.
    return any(is_erasable(evidence, run) for run in ended) or any(
        stored.poisoned or any(stored.state == "failed" or stored.result == run.name for run in ended)
        for stored in job.stored
    )


@invariant
def one_job_per_tick(evidence):
    for job in evidence.jobs.values():
        if job.kind.role == TICK and len(job.stored) != job.committed:
            yield f"{job.key} {'has' if job.committed else 'is no tick, but has'} {len(job.stored)} job(s)"


@invariant
def no_process_fails_by_itself(evidence):
    yield from evidence.process_errors
