"""Explains why an unfinished job is not running: its due time, parents, pauses, limits and workers."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.utils.translation import gettext as _

from django_eddyq.control.formatting import format_duration
from django_eddyq.control.inspection.groups import count_available_tokens, read_group_statuses
from django_eddyq.control.inspection.rules import rules
from django_eddyq.control.inspection.workers import filter_jobs_of_lost_workers, list_live_store_workers
from django_eddyq.control.outages import query_store, tolerating_outages
from django_eddyq.domain import history
from django_eddyq.domain.batches import get_callback_batch_id
from django_eddyq.domain.ids import is_client_id
from django_eddyq.domain.jobs import FINISHED_STATES, JobRecord, State
from django_eddyq.domain.limits import Rules, get_queue_limiter_name
from django_eddyq.domain.masking import Masker
from django_eddyq.domain.transitions import UNKNOWN_TASK_CLASS_PATH
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.interfaces import Store

MAX_PARENTS_REPORTED = 10


@dataclass(frozen=True)
class Reason:
    code: str
    message: str
    job_id: str | None = None  # The parent job that the job waits for.
    batch_id: str | None = None  # The batch that the job waits for.


def list_reasons(job: JobRecord, store: Store, masker: Masker) -> list[Reason]:
    """Return why `job` is not running, with `masker` applied to the names of its group and its pauses."""
    if job.state in FINISHED_STATES:
        return []
    with tolerating_outages():
        reasons = query_store(store, lambda: list(_find_reasons(job, store, masker)), None)
    return [Reason("store_down", _("Its store is down."))] if reasons is None else reasons


def _find_reasons(job: JobRecord, store: Store, masker: Masker) -> Iterator[Reason]:
    if job.state == State.RUNNING:
        if filter_jobs_of_lost_workers([job], store):
            yield Reason("worker_lost", _("Its worker has gone silent. Any other worker will take the job back."))
        return
    if is_client_id(job.id) and not store.jobs.get([job.id]):
        yield Reason("outbox", _("It is in the outbox, on its way to its store."))
    elif job.state == State.WAITING:
        yield from _find_unmet_dependencies(job, store)
    elif history.get_latest_error(job.history)[0] == UNKNOWN_TASK_CLASS_PATH:
        yield Reason("unknown_task", _("The worker that took it does not know its task. Deploy the code that has it."))
    elif job.state == State.SCHEDULED:
        yield _describe_due_time(job, store.get_time())
    current_rules = rules()
    blockers = [
        *_find_queue_blockers(job, store, current_rules),
        *_find_group_blockers(job, store, current_rules, masker),
    ]
    if job.state != State.READY:
        # Running counts and tokens will have changed by the time that the job is ready.
        yield from (reason for reason in blockers if reason.code in ("paused", "no_worker"))
    elif blockers:
        yield from blockers
    else:
        yield Reason("in_line", _("Nothing holds it back. It starts when a worker has a free slot for it."))


def _find_unmet_dependencies(job: JobRecord, store: Store) -> Iterator[Reason]:
    if batch_id := get_callback_batch_id(job.options):
        yield Reason("waiting", _("It waits for batch %(id)s to end.") % {"id": batch_id}, batch_id=batch_id)
    for parent in store.inspector.list_unmet_dependencies(job.id, MAX_PARENTS_REPORTED):
        if store.batches.get_batch(parent):
            yield Reason("waiting", _("It waits for batch %(id)s to succeed.") % {"id": parent}, batch_id=parent)
        else:
            yield Reason("waiting", _("It waits for job %(id)s to succeed.") % {"id": parent}, job_id=parent)


def _describe_due_time(job: JobRecord, now: int) -> Reason:
    params = {"time": format_duration(max(0, job.run_at - now) / MICROS_PER_SECOND)}
    if job.attempts > (job.forgiven or 0):
        return Reason("retry", _("Its next attempt is due in %(time)s.") % params)
    return Reason("scheduled", _("It is due in %(time)s.") % params)


def _find_queue_blockers(job: JobRecord, store: Store, current_rules: Rules) -> Iterator[Reason]:
    limit = current_rules.of_queue(job.queue)
    params = {"queue": job.queue, "cap": limit.max_running}
    if limit.paused:
        yield Reason("paused", _("Queue “%(queue)s” is paused.") % params)
    if not any(job.queue in worker.queues for worker in list_live_store_workers(store)):
        yield Reason("no_worker", _("No running worker serves queue “%(queue)s”.") % params)
    if limit.is_capped and len(store.claims.list_running_jobs(queues=[job.queue])) >= limit.max_running:
        yield Reason("capped", _("Queue “%(queue)s” is at its limit of %(cap)d running.") % params)
    if limit.rate:
        bucket_name = limit.get_bucket_name(get_queue_limiter_name(job.queue))
        full_at = store.inspector.get_limiter_times([bucket_name]).get(bucket_name, 0)
        if not count_available_tokens(limit, full_at, store.get_time()):
            yield Reason("out_of_tokens", _("Queue “%(queue)s” has used up its rate for the moment.") % params)


def _find_group_blockers(job: JobRecord, store: Store, current_rules: Rules, masker: Masker) -> Iterator[Reason]:
    for group in read_group_statuses(store, [job.group] if job.group else [], current_rules):
        params = {
            "group": masker.mask_text(group.name),
            "cap": group.limit.max_running,
            "time": format_duration(group.held_for),
        }
        for pause in group.paused_by:
            if pause == group.name:
                yield Reason("paused", _("Group “%(group)s” is paused.") % params)
            else:
                params["pause"] = masker.mask_text(pause)
                yield Reason("paused", _("Group “%(group)s” is paused by “%(pause)s”.") % params)
        if group.held_for:
            yield Reason("held", _("A job has snoozed group “%(group)s” for another %(time)s.") % params)
        if group.running >= group.limit.max_running:
            yield Reason("capped", _("Group “%(group)s” is at its limit of %(cap)d running.") % params)
        elif group.limit.ordered:
            yield Reason("ordered", _("Group “%(group)s” runs in order, so any earlier job must end first.") % params)
        if group.tokens == 0:
            yield Reason("out_of_tokens", _("Group “%(group)s” has used up its rate for the moment.") % params)
