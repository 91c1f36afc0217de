"""State changes of jobs that have not started, shared by jobs, batches and dependencies. The caller locks the rows."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Case, F, QuerySet, Value, When
from django.db.models.functions import Greatest

from django_eddyq.domain.jobs import State
from django_eddyq.models import Job
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.locking import LockedJob
from django_eddyq.stores.database.records import build_bigint
from django_eddyq.stores.notifications import Notifier, StoreEvent


def release_locked_jobs(db: Dialect, notifier: Notifier, jobs: Iterable[LockedJob]) -> int:
    """Make the waiting ones among `jobs` ready, or scheduled if they are not due yet. Return how many."""
    keys = [job.pk for job in jobs if job.state == State.WAITING]
    if not keys:
        return 0
    now = db.get_time()
    row_count = db.job_rows.filter(pk__in=keys).update(
        state=Case(When(run_at__gt=now, then=Value("scheduled")), default=Value("ready")),
        run_at=Greatest("run_at", build_bigint(now)),
    )
    notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
    return row_count


def cancel_unstarted_jobs(db: Dialect, jobs: QuerySet[Job], **fields: Any) -> int:
    """Make `jobs` cancelled, release their unique keys and set `fields`. Return how many."""
    now = db.get_time()
    prune_at = F("keep") + build_bigint(now)
    return jobs.update(state=State.CANCELLED, finished_at=now, prune_at=prune_at, unique_key=None, **fields)
