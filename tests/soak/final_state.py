"""Reads what a run left in the stores and in the application's tables."""

from django_eddyq import JobHandle, JobNotFound, get_job
from django_eddyq.domain import history
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import WorkerLost, WorkerStopped
from django_eddyq.domain.jobs import JobFilter, State
from django_eddyq.domain.transitions import ISOLATION_LOSS_THRESHOLD, MAX_LOSSES
from django_eddyq.domain.values import MICROS_PER_SECOND, to_micros
from django_eddyq.stores.registry import list_stores
from tests.soak.data_loss import infer_erased_records
from tests.soak.evidence import StoredJob, build_evidence, build_tick_key
from tests.soak.models import CommitMarker, Effect
from tests.soak.tasks import KINDS, tick

WORKER_LOST, WORKER_STOPPED = history.get_class_path(WorkerLost), history.get_class_path(WorkerStopped)


def collect_evidence(ledger):
    committed_offers = set(CommitMarker.objects.values_list("offer", flat=True))
    effects = Effect.objects.values_list("key", flat=True)
    evidence = build_evidence(
        ledger.get_entries(), KINDS, committed_offers, _iterate_stored_jobs(), effects, _get_job_key
    )
    infer_erased_records(evidence)
    return evidence


def _get_job_key(job_id):
    try:
        return get_job(job_id).args[0]
    except JobNotFound:
        return None


def _iterate_stored_jobs():
    for store in list_stores():
        before = None
        while page := store.jobs.find(JobFilter(), 2000, before):
            before = page[-1].id
            for record in page:
                (key,), _ = decode_value(record.payload)
                if record.task == tick.module_path:
                    key = build_tick_key(key, to_micros(JobHandle(record).task.run_after))
                yield key, _build_stored_job(record)


def _build_stored_job(record):
    entries = history.parse_history(record.history)
    lost = [entry for entry in entries if entry.exception_class_path in (WORKER_LOST, WORKER_STOPPED)]
    return StoredJob(
        record.state,
        decode_value(record.result) if record.result else None,
        _parse_pid(record.worker),
        tuple((_parse_pid(entry.worker), entry.finished_at / MICROS_PER_SECOND) for entry in lost),
        poisoned=record.state == State.FAILED and record.losses >= MAX_LOSSES and entries[-1] in lost,
        history_pids=tuple(_parse_pid(entry.worker) for entry in entries if entry.started_at is not None),
        is_history_full=len(entries) >= history.MAX_HISTORY_RECORDS,
        is_suspect=record.losses >= ISOLATION_LOSS_THRESHOLD,
        last_error=entries[-1].message if entries else "",
    )


def _parse_pid(worker):
    """Return None for a claim that was restored after a data loss without its worker's id."""
    return int(worker.split(":")[-2]) if worker else None
