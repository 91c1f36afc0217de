"""The queries of the admin, the commands and `control`. Each reads a bounded range of one index."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db.models import Case, Count, F, QuerySet, TextField, Value, When
from django.db.models.functions import Substr

from django_eddyq.compat.django_backends import compile_queryset
from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.history import MAX_SUMMARY_LENGTH
from django_eddyq.domain.jobs import FINISHED_STATES, JobFilter, JobRecord, State
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.models import Activity, Batch, Dependency, Gate, Parking
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.records import build_job_condition, read_batch_records
from django_eddyq.stores.inspector import (
    MAX_LISTED_PAYLOAD_LENGTH,
    MAX_READY_COUNT,
    GroupJobCounts,
    IndexPosition,
    Inspector,
    JobIndex,
    ScanResult,
    strip_large_fields,
)

# The ordering of the index for each state. An IndexPosition is a job's values for these fields.
INDEX_ORDERINGS: dict[str, tuple[str, ...]] = {
    "": ("-id",),
    State.SCHEDULED: ("run_at", "id"),
    State.WAITING: ("run_at", "id"),
    State.READY: ("group", "-priority", "run_at", "id"),
    State.RUNNING: ("claim", "id"),
} | dict.fromkeys(FINISHED_STATES, ("-finished_at", "-id"))
TRUNCATED_FIELDS = {
    "payload": Substr("payload", 1, MAX_LISTED_PAYLOAD_LENGTH + 1),
    "metadata": Substr("metadata", 1, MAX_LISTED_PAYLOAD_LENGTH + 1),
    "history": Substr("history", 1, MAX_SUMMARY_LENGTH),
    "result": Value("", TextField()),
}
MAX_SAMPLED_JOBS = 5000
MAX_GROUPS_PER_QUERY = 100


class DatabaseInspector(Inspector):
    max_scanned_jobs = max_range_size = 250_000

    def __init__(self, db: Dialect) -> None:
        self._db = db

    def scan_range(
        self, job_index: JobIndex, where: JobFilter, after: IndexPosition, limit: int, range_size: int
    ) -> tuple[ScanResult, int]:
        ordering = INDEX_ORDERINGS[job_index.state]
        sort_keys = {f"key{index}": F(field.lstrip("-")) for index, field in enumerate(ordering)}
        jobs = self._select_range(job_index, where, after).annotate(**sort_keys)
        # The filter is a column and not a WHERE clause, so that `range_size` bounds the rows that are read.
        condition = build_job_condition(where)
        flagged = jobs.annotate(hit=Case(When(condition, then=1), default=0) if condition else Value(1))
        range_sql, params = compile_queryset(flagged.values_list(*sort_keys, "hit")[:range_size])
        columns = ", ".join(sort_keys)
        order_by = ", ".join(
            f"{key} DESC" if field.startswith("-") else key for key, field in zip(sort_keys, ordering, strict=True)
        )
        positions = self._db.fetch_rows(
            f"SELECT {columns} FROM ({range_sql}) AS index_range WHERE hit = 1 ORDER BY {order_by} LIMIT {limit:d}",
            params,
        )
        records = self._read_truncated_records([position[-1] for position in positions])
        matches = [(position, records[position[-1]]) for position in positions if position[-1] in records]
        if len(positions) == limit:
            return ScanResult(matches, positions[-1]), range_size
        last_in_range = jobs.values_list(*sort_keys)[range_size - 1 : range_size]
        if last_positions := self._db.fetch_rows(*compile_queryset(last_in_range)):
            return ScanResult(matches, last_positions[0]), range_size
        # This range is exhausted. The next one follows the position without its last key.
        return ScanResult(matches, after[:-1] or None), 0

    def _select_range(self, job_index: JobIndex, where: JobFilter, after: IndexPosition) -> QuerySet[Any]:
        """Return the jobs that equal `after` in all of its keys but the last, and follow it in that one.

        Unlike the usual OR of keyset pagination, that is a single range of the index.
        """
        ordering = INDEX_ORDERINGS[job_index.state]
        jobs = self._db.job_rows.order_by(*ordering)
        if job_index.state:
            jobs = jobs.filter(state=job_index.state, queue=job_index.queue)
            if job_index.state in FINISHED_STATES:
                jobs = jobs.filter(finished_at__isnull=False)
        elif where.batch:
            jobs = jobs.filter(batch=where.batch)
        for index, (field, value) in enumerate(zip(ordering, after, strict=False)):
            lookup = "exact"
            if index == len(after) - 1:
                lookup = "lt" if field.startswith("-") else "gt"
            jobs = jobs.filter(**{f"{field.lstrip('-')}__{lookup}": value})
        return jobs

    def _read_truncated_records(self, keys: Sequence[int]) -> dict[int, JobRecord]:
        fields = [TRUNCATED_FIELDS.get(field, field) for field in JobRecord._fields]
        rows = self._db.job_rows.filter(pk__in=keys).values_list(*fields)
        return {key: strip_large_fields(JobRecord(str(key), *rest)) for key, *rest in rows}

    def list_batches(self, after: IndexPosition, limit: int) -> list[tuple[IndexPosition, BatchRecord]]:
        batches = self._db.get_queryset(Batch).order_by("-pk")
        if after:
            batches = batches.filter(pk__lt=after[0])
        return [([record.id], record) for record in read_batch_records(batches[:limit])]

    def _count_running_by_group(self) -> Counter[str]:
        running = self._db.job_rows.filter(state=State.RUNNING).exclude(group="")
        return Counter(dict(running.values_list("group").annotate(jobs=Count("*"))))

    def list_active_groups(self, queues: Sequence[str], limit: int) -> list[str]:
        groups = [group for group, _ in self._count_running_by_group().most_common(limit)]
        groups += self._db.get_queryset(Parking).order_by("group").values_list("group", flat=True)[:limit]
        for queue in queues:
            exposed = self._db.job_rows.filter(state=State.READY, exposed=Value(True), queue=queue)
            sample = exposed.order_by("-priority", "group").values_list("group")[:MAX_SAMPLED_JOBS]
            sql, params = compile_queryset(sample)
            groups += [group for (group,) in self._db.fetch_rows(f"SELECT DISTINCT * FROM ({sql}) AS sampled", params)]
        return list(dict.fromkeys(groups))[:limit]

    def count_jobs_by_group(self, groups: Sequence[str], queues: Sequence[str]) -> dict[str, GroupJobCounts]:
        running_counts = self._count_running_by_group()
        ready_counts = Counter[str]()
        ready = self._db.job_rows.filter(state=State.READY, queue__in=queues).values_list("queue")
        for page in split_into_batches(groups if queues else [], MAX_GROUPS_PER_QUERY):
            subqueries = [compile_queryset(ready.filter(group=group)[:MAX_READY_COUNT]) for group in page]
            columns = ", ".join(f"(SELECT count(*) FROM ({sql}) AS counted)" for sql, _ in subqueries)
            values = [value for _, params in subqueries for value in params]
            (counts,) = self._db.fetch_rows(f"SELECT {columns}", values)
            ready_counts.update(dict(zip(page, counts, strict=True)))
        return {group: GroupJobCounts(ready_counts[group], running_counts[group]) for group in groups}

    def get_limiter_times(self, names: Collection[str]) -> Mapping[str, int]:
        return dict(self._db.get_queryset(Gate).filter(pk__in=names).values_list("name", "until"))

    def list_unmet_dependencies(self, job_id: str, limit: int) -> list[str]:
        unmet = self._db.get_queryset(Dependency).filter(child=job_id, met=False)
        return list(unmet.order_by("pk").values_list("parent", flat=True)[:limit])

    def get_attempt_counts(self, period: int, starts: Sequence[int]) -> dict[tuple[int, str], AttemptCounts]:
        rows = self._db.get_queryset(Activity).filter(period=period, start__range=(starts[0], starts[-1]))
        return {row[:2]: AttemptCounts(*row[2:]) for row in rows.values_list("start", "queue", *AttemptCounts._fields)}
