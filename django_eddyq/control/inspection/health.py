"""Runs every health check, and contains those of the queues and the schedules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from django.utils.translation import gettext as _

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.control.formatting import format_duration
from django_eddyq.control.inspection.metrics import get_recent_attempt_counts
from django_eddyq.control.inspection.problems import Problem, Status
from django_eddyq.control.inspection.queues import Overview, overview
from django_eddyq.control.inspection.store_health import find_outbox_problems, find_server_problems
from django_eddyq.control.inspection.worker_health import find_worker_problems
from django_eddyq.control.outages import query_database, tolerating_outages
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.registry import get_database_store
from django_eddyq.tasks.schedules import table

FAILURE_RATE_WINDOW_MINUTES = 15
MIN_ATTEMPTS_FOR_FAILURE_RATE = 10  # A smaller sample is not significant.
MAX_LATE_SCHEDULES_REPORTED = 5


@dataclass(frozen=True)
class Health:
    status: Status
    reasons: list[Problem]  # The most severe first.


def health(seen: Overview | None = None) -> Health:
    """Return the status, which is unhealthy if jobs cannot run and degraded if they run late or fail, and its reasons.

    Pass a recent result of `overview()` as `seen` to avoid counting the jobs again.
    """
    with tolerating_outages() as outages:
        snapshot = seen or overview()
        outages.update({store.name: store.error for store in snapshot.stores if store.error})
        problems = [
            *_find_queue_problems(snapshot),
            *_find_high_failure_rates(),
            *find_server_problems(),
            *find_worker_problems(outages),
        ]
        problems += query_database(lambda: [*_find_late_schedules(), *find_outbox_problems()], [])
    # Only now is `outages` complete, because any check can add to it.
    problems = [*_describe_outages(outages), *problems]
    problems.sort(key=lambda problem: problem.status != Status.UNHEALTHY)
    return Health(problems[0].status if problems else Status.HEALTHY, problems)


def _describe_outages(outages: Mapping[str, str]) -> Iterator[Problem]:
    for store, cause in outages.items():
        message = _("Store “%(store)s” is down: %(cause)s") % {"store": store, "cause": cause}
        yield Problem(Status.UNHEALTHY, "store_down", message, store)


def _find_queue_problems(snapshot: Overview) -> Iterator[Problem]:
    shared_queues = [queue for queue in snapshot.queues if queue.store != MEMORY_STORE_NAME and not queue.store_down]
    unserved_queues = [
        queue
        for queue in shared_queues
        if not queue.workers and not queue.paused and (queue.stats.ready or queue.stats.running)
    ]
    for queue in unserved_queues:
        if queue.declared:
            message = _("Queue “%(queue)s” has jobs to run, but no worker serves it. Start one with runworkers.")
        else:
            message = _("Queue “%(queue)s” has jobs to run, but is no longer declared, so no worker serves it.")
        yield Problem(Status.UNHEALTHY, "no_workers", message % {"queue": queue.name}, queue.name)
    if shared_queues and not unserved_queues and not snapshot.workers:
        yield Problem(Status.DEGRADED, "no_workers", _("No worker is running. Start one with runworkers."))
    for queue in snapshot.queues:
        age = queue.stats.oldest_ready_age or 0
        if age > get_config().health.backlog_age and not queue.paused and queue not in unserved_queues:
            message = _("A job in queue “%(queue)s” has been ready for %(time)s without starting.")
            params = {"queue": queue.name, "time": format_duration(age)}
            yield Problem(Status.DEGRADED, "backlog_age", message % params, queue.name)


def _find_high_failure_rates() -> Iterator[Problem]:
    for queue, counts in sorted(get_recent_attempt_counts(FAILURE_RATE_WINDOW_MINUTES).items()):
        if counts.attempts < MIN_ATTEMPTS_FOR_FAILURE_RATE:
            continue
        failure_count = counts.failed + counts.retried
        if failure_count >= counts.attempts * get_config().health.failure_rate:
            message = _(
                "In queue “%(queue)s”, %(failed)d of %(total)d attempts failed in the last %(minutes)d minutes."
            )
            params = {
                "queue": queue,
                "failed": failure_count,
                "total": counts.attempts,
                "minutes": FAILURE_RATE_WINDOW_MINUTES,
            }
            yield Problem(Status.DEGRADED, "failure_rate", message % params, queue)


def _find_late_schedules() -> Iterator[Problem]:
    now = get_database_store().get_time()
    cutoff = now - int(get_config().health.schedule_delay * MICROS_PER_SECOND)
    late_rows = table.get_schedule_queryset().filter(paused=False, next_at__lt=cutoff).order_by("next_at")
    for name, next_at, error in late_rows.values_list("name", "next_at", "error")[:MAX_LATE_SCHEDULES_REPORTED]:
        cause = error or _("No scheduler is running: start runworkers or runscheduler.")
        params = {"name": name, "time": format_duration((now - next_at) / MICROS_PER_SECOND), "cause": cause}
        message = _("Schedule “%(name)s” is %(time)s late. %(cause)s")
        yield Problem(Status.DEGRADED, "late_schedule", message % params, name)
