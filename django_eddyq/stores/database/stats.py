"""Counts jobs and attempts, and reports conditions that endanger the queue."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any

from django.db.models import F, Min, Q

from django_eddyq.compat.django_backends import compile_queryset
from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.jobs import FINISHED_STATES, QueueStats, State
from django_eddyq.domain.metrics import RETENTION_SECONDS_BY_PERIOD, AttemptCounts, get_bucket_start
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import Activity, DeferredOutcome
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.records import build_bigint
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.interfaces import StatsOperations

NO_LIMIT = 2**62
MAX_GROUPS_PER_QUERY = 100
MAX_REJECTION_WARNINGS = 3
# The column that follows `queue` in each state's index. For the finished states it is `finished_at`.
INDEX_COLUMNS = {State.SCHEDULED: "run_at", State.WAITING: "run_at", State.READY: "group_key", State.RUNNING: "claim"}


class DatabaseStats(StatsOperations):
    def __init__(self, db: Dialect) -> None:
        self._db = db

    def count_jobs_by_state(self, limit: int | None = None) -> dict[str, QueueStats]:
        now = self._db.get_time()
        stats_by_queue = {}
        queue: str | None = ""  # No queue has this name, so its query only finds the first queue.
        while queue is not None:
            rows = self._db.fetch_rows(_build_count_sql(), {"queue": queue, "limit": limit + 1 if limit else NO_LIMIT})
            stats = _build_queue_stats(rows, now, limit)
            if stats != QueueStats():
                stats_by_queue[queue] = stats
            queue = min((next_queue for *_, next_queue in rows if next_queue), default=None)
        return stats_by_queue

    def record_attempt_counts(self, counts_by_queue: Mapping[str, AttemptCounts]) -> None:
        now_seconds = self._db.get_time() // MICROS_PER_SECOND
        rows = self._db.get_queryset(Activity)
        buckets = [
            {"period": period, "start": get_bucket_start(period, now_seconds)} for period in RETENTION_SECONDS_BY_PERIOD
        ]
        current = rows.filter(reduce(or_, [Q(**bucket) for bucket in buckets]))
        if current.filter(queue__in=counts_by_queue).count() < len(counts_by_queue) * len(buckets):
            new_rows = [Activity(queue=queue, **bucket) for queue in sorted(counts_by_queue) for bucket in buckets]
            rows.bulk_create(new_rows, ignore_conflicts=True)
            expired = [
                Q(period=period, start__lt=now_seconds - retention)
                for period, retention in RETENTION_SECONDS_BY_PERIOD.items()
                if retention
            ]
            delete_without_signals(rows.filter(reduce(or_, expired)))
        for queue, counts in counts_by_queue.items():
            sums = {field: F(field) + build_bigint(increment) for field, increment in counts._asdict().items()}
            current.filter(queue=queue).update(**sums)

    def sample_group_jobs(self, groups: Sequence[str], queues: Sequence[str]) -> list[str]:
        if not queues:
            return []
        jobs = self._db.job_rows
        ready = jobs.filter(state=State.READY, queue__in=queues).order_by("queue", "-priority", "run_at", "pk")
        keys: list[int | None] = []
        for page in split_into_batches(groups, MAX_GROUPS_PER_QUERY):
            running = jobs.filter(state=State.RUNNING, group__in=page).values_list("group").annotate(Min("pk"))
            running_keys = dict(running)
            keys += running_keys.values()
            idle_groups = [group for group in page if group not in running_keys]
            if subqueries := [compile_queryset(ready.filter(group=group).values("pk")[:1]) for group in idle_groups]:
                columns = ", ".join(f"({sql})" for sql, _ in subqueries)
                values = [value for _, params in subqueries for value in params]
                keys += self._db.fetch_rows(f"SELECT {columns}", values)[0]
        return [str(key) for key in keys if key is not None]

    def list_server_warnings(self) -> list[str]:
        rejected = self._db.get_queryset(DeferredOutcome).exclude(error="").order_by("pk").values_list("job", "error")
        return [
            f"The database rejects the outcome of job {job_key}, which stays running: {error}"
            for job_key, error in rejected[:MAX_REJECTION_WARNINGS]
        ]


@cache
def _build_count_sql() -> str:
    """Return one statement that counts a queue's jobs, with one row of count_jobs_in_state.sql for each state."""
    selects = []
    for state in State:
        where = f"state = '{state}'"
        if state in FINISHED_STATES:
            where += " AND finished_at IS NOT NULL"
        # The other states are counted from their index alone.
        columns = "attempts, run_at" if state in (State.SCHEDULED, State.READY) else "0 AS attempts, 0 AS run_at"
        order = INDEX_COLUMNS.get(state, "finished_at")
        selects.append(load_sql("count_jobs_in_state").format(state=state, where=where, columns=columns, order=order))
    return " UNION ALL ".join(selects)


def _build_queue_stats(rows: list[Any], now: int, limit: int | None) -> QueueStats:
    stats = QueueStats()
    for state, job_count, retrying_count, oldest_run_at, _ in rows:
        setattr(stats, state, min(job_count, limit or job_count))
        stats.retrying += int(retrying_count or 0)
        if limit and job_count > limit:
            stats.at_least |= {state}
        if state == State.READY and job_count:
            stats.oldest_ready_age = max(0, now - oldest_run_at) / MICROS_PER_SECOND
    return stats
