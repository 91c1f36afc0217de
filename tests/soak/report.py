"""The result of each invariant, with enough figures to show that the faults did reach running jobs."""

from collections import Counter

from tests.soak.evidence import CALLBACK, CHILD, TICK, RunResult

EXAMPLES = 5


def format_report_lines(evidence, violations_by_invariant):
    jobs = evidence.committed
    stored = [stored for job in jobs for stored in job.stored]
    faults = Counter(fault.name for fault in evidence.faults)
    reruns = sum(run.ending != RunResult.PLANNED for job in jobs for run in job.runs[:-1])
    yield f"Jobs: {len(jobs):,} committed, {len(evidence.jobs) - len(jobs):,} rolled back"
    yield f"Duplicates of a unique job: {sum(job.key_owner not in (None, job.key) for job in jobs):,}"
    roles = Counter(job.kind.role for job in jobs)
    yield f"Batches: {roles[CALLBACK]:,}. Jobs with parents: {roles[CHILD]:,}. Ticks: {roles[TICK]:,}"
    yield f"Atomic effects: {sum(job.effects for job in jobs):,}"
    cancels = [job.cancel for job in jobs if job.cancel]
    yield f"Cancels: {len(cancels):,}, {sum(cancel.in_transaction for cancel in cancels):,} in an open transaction"
    yield f"Jobs past their timeout: {sum(bool(job.kind.timeout) for job in jobs):,}"
    yield f"Jobs that kill their process: {sum(job.kind.crashes for job in jobs):,}"
    yield f"Faults: {faults.total()} ({', '.join(f'{name} {count}' for name, count in sorted(faults.items()))})"
    yield f"Transactions cut off before their producer knew the outcome: {evidence.in_doubt_count:,}"
    yield f"Jobs taken from a lost worker: {sum(bool(each.losses) for each in stored):,}"
    yield f"Jobs failed as poison: {sum(each.poisoned for each in stored):,}"
    yield f"Finished jobs erased by a data loss: {sum(each.is_inferred for each in stored):,}"
    yield f"Unplanned reruns: {reruns:,}"
    for name, violations in violations_by_invariant.items():
        yield f"BROKEN  {name} ({len(violations):,})" if violations else f"ok      {name}"
        yield from (f"          {violation}" for violation in violations[:EXAMPLES])
