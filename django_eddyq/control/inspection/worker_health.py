"""The health checks of the workers, from the problems that each reports with its heartbeat."""

from collections.abc import Collection, Iterator

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from django_eddyq.conf import get_config
from django_eddyq.control.formatting import format_duration
from django_eddyq.control.inspection.problems import Problem, Status
from django_eddyq.control.inspection.workers import list_live_workers

MAX_PROBLEMS_PER_CODE = 5

MESSAGES = {
    "store_error": gettext_noop("Worker %(worker)s cannot use store “%(subject)s”: %(detail)s"),
    "process_unresponsive": gettext_noop(
        "Worker %(worker)s has not responded for over %(lease)s. A task probably holds the GIL."
    ),
    "event_loop_blocked": gettext_noop(
        "The event loop of worker %(worker)s has been blocked for over %(lease)s, so its async jobs do not run."
    ),
    "event_loop_stopped": gettext_noop("A task stopped the event loop of worker %(worker)s, which started it again."),
    "job_not_stopping": gettext_noop(
        "Job %(subject)s has timed out or was cancelled, but is still running on worker %(worker)s."
    ),
    "long_job": gettext_noop("Job %(subject)s has been running on worker %(worker)s for over %(job_duration)s."),
    "internal_error": gettext_noop(
        "Worker %(worker)s raised %(detail)s outside the task of job %(subject)s. Its log has the traceback."
    ),
    "outcome_simplified": gettext_noop(
        "The outcome of job %(subject)s was stored in a simpler form, because the store refused it: %(detail)s"
    ),
}


def find_worker_problems(down_stores: Collection[str]) -> Iterator[Problem]:
    """Yield each distinct problem once. An error from one of `down_stores` is left to the `store_down` check."""
    durations = {
        "lease": format_duration(get_config().lease),
        "job_duration": format_duration(get_config().health.job_duration),
    }
    subjects_by_code: dict[str, set[str]] = {code: set() for code in MESSAGES}
    for worker in list_live_workers():
        for problem in worker.problems:
            subject = problem.subject or worker.id
            # During a deploy, a newer release may report codes that this one does not know.
            subjects = subjects_by_code.get(problem.code)
            if subjects is None or subject in subjects or len(subjects) >= MAX_PROBLEMS_PER_CODE:
                continue
            is_store_error = problem.code == "store_error"
            if is_store_error and subject in down_stores:
                continue
            subjects.add(subject)
            message = _(MESSAGES[problem.code]) % {**problem._asdict(), **durations, "worker": worker.id}
            yield Problem(Status.UNHEALTHY if is_store_error else Status.DEGRADED, problem.code, message, subject)
