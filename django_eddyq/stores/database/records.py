"""Converts between the domain's ids, filters and records, and the ORM's keys, expressions and rows."""

from collections.abc import Iterable

from django.db.models import (
    BigIntegerField,
    BooleanField,
    ExpressionWrapper,
    Model,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
)
from django.db.models.functions import Coalesce, StrIndex
from django.db.models.lookups import GreaterThan

from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.jobs import FINISHED_STATES, JobFilter, JobRecord, pack_tags
from django_eddyq.models import Addition, Batch, BatchCountDelta, Job

IS_GROUPED = ExpressionWrapper(~Q(group=""), BooleanField())
BATCH_COUNT_FIELDS = ("total", *FINISHED_STATES)


def build_bigint(number: int) -> Value:
    """Return `number` as an expression. With `server_side_binding`, Django binds a bare integer as int4."""
    return Value(number, BigIntegerField())


def parse_primary_keys(ids: Iterable[str]) -> list[int]:
    """Return the job `ids` as integers, omitting those that this store cannot have generated."""
    return [int(text) for text in ids if text.isascii() and text.isdigit() and len(text) < 19 and text[0] != "0"]


def build_job_condition(where: JobFilter) -> Q:
    """Return the ORM condition for the jobs that match `where`."""
    lookups = {
        "queue": where.queue,
        "task__in": None if where.task is None else (where.task, *where.task_aliases),
        "group": where.group,
        "batch": where.batch,
        "state__in": where.states or None,
        "enqueued_at__gte": where.since,
        "enqueued_at__lt": where.until,
        "history__startswith": where.error and f"{where.error}\t",
    }
    condition = Q(**{lookup: value for lookup, value in lookups.items() if value is not None})
    if where.tag is not None:
        # Both tests, because `contains` ignores case on SQLite, and StrIndex does on MySQL.
        line = pack_tags([where.tag])
        condition &= Q(GreaterThan(StrIndex("tags", Value(line)), 0), tags__contains=line)
    return condition


def read_job_records(jobs: QuerySet[Job]) -> list[JobRecord]:
    return [JobRecord(str(row[0]), *row[1:]) for row in jobs.values_list(*JobRecord._fields)]


def read_batch_records(batches: QuerySet[Batch]) -> list[BatchRecord]:
    """Return the records of `batches`. Their counts include the deltas that are not yet applied to their rows."""

    def sum_deltas(model: type[Model], field: str) -> Coalesce:
        deltas: QuerySet[Model] = QuerySet(model, using=batches.db).filter(batch=OuterRef("pk"))
        sums = deltas.values("batch").annotate(sum=Sum(field))
        return Coalesce(Subquery(sums.values("sum")), 0)

    # In the order of BATCH_COUNT_FIELDS.
    delta_sums = [sum_deltas(Addition, "jobs")]
    delta_sums += [sum_deltas(BatchCountDelta, state.value) for state in FINISHED_STATES]
    field_count = len(BatchRecord._fields)
    records = []
    for row in batches.values_list(*BatchRecord._fields, *delta_sums):
        stored = BatchRecord._make(row[:field_count])
        deltas = zip(BATCH_COUNT_FIELDS, row[field_count:], strict=True)
        records.append(stored._replace(**{field: getattr(stored, field) + int(delta) for field, delta in deltas}))
    return records
