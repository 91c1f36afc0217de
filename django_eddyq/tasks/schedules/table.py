"""Reads the Schedule table, and synchronizes it with the declared schedules."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from django.db.models import Count, QuerySet

from django_eddyq.conf import get_config
from django_eddyq.domain.jobs import JobRecord, build_job_record
from django_eddyq.domain.serialization import deserialize_job
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import Release, Schedule
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.registry import get_database_store
from django_eddyq.tasks.schedules.declarations import ScheduleDefinition

# A schedule is deleted once no running code has declared it for this long. Until then it keeps its next tick.
UNDECLARED_RETENTION_MICROS = 3600 * MICROS_PER_SECOND
RELEASE_RETENTION_MICROS = 30 * 86_400 * MICROS_PER_SECOND


def get_schedule_queryset() -> QuerySet[Schedule]:
    return Schedule.objects.using(get_database_store().alias)


def build_schedule_row(definition: ScheduleDefinition, now: int, release: str = "") -> Schedule:
    """Return an unsaved row whose next tick follows `now`, in microseconds. `release` is "" at run time."""
    return Schedule(
        name=definition.name,
        release=release,
        next_at=definition.recurrence.get_next_tick(now),
        **definition.get_model_fields(),
    )


def build_schedule_job_record(row: Schedule) -> JobRecord:
    """Return the schedule's call as a JobRecord, which the masking functions take."""
    return build_job_record("", deserialize_job(row.job), 0)


def get_changed_fields(row: Schedule, definition: ScheduleDefinition, now: int) -> dict[str, Any]:
    """Return the updates that make `row` match `definition`. `next_at` changes only if the recurrence does."""
    changes = {field: value for field, value in definition.get_model_fields().items() if getattr(row, field) != value}
    if changes.keys() & {"cron", "every"} or ("timezone" in changes and not row.every):
        changes["next_at"] = definition.recurrence.get_next_tick(now)
    if changes:
        changes["error"] = ""
    return changes


def compute_release_id(declared: Mapping[str, ScheduleDefinition]) -> str:
    """Return a hash that identifies the set of `declared` schedules.

    The id is stored, and every version of this package must compute the same one. So the hashed text is a fixed
    format, and does not follow the names of classes or fields.
    """
    entries = []
    for name, definition in sorted(declared.items()):
        recurrence = definition.recurrence
        entries.append(
            f"({name!r}, Definition(name={definition.name!r}, task={definition.task!r}, job={definition.job!r}, "
            f"timing=Timing(cron={recurrence.cron!r}, timezone={recurrence.timezone!r}, every={recurrence.every!r}, "
            f"catch_up={recurrence.catch_up!r}), overlap={definition.overlap!r}))"
        )
    text = f"[{', '.join(entries)}]"
    return blake2b(text.encode(), digest_size=16).hexdigest()


class ScheduleReconciler:
    """Creates, updates and deletes rows so that the table matches the `declared` schedules.

    Each declared row belongs to a release: one version of the project's set of schedules. During a rolling deploy
    the newest running release owns a row, so that old and new workers do not undo each other's changes.
    """

    def __init__(self, declared: Mapping[str, ScheduleDefinition]) -> None:
        self.declared = declared
        self.release_id = compute_release_id(declared)

    def reconcile(self) -> None:
        """Update the table. Any number of processes may do so at once, and it is cheap if nothing has changed."""
        store = get_database_store()
        releases = Release.objects.using(store.alias)
        if self.declared:
            self._record_release(releases)
        declared_rows = get_schedule_queryset().exclude(release="")
        row_counts_by_release = dict(declared_rows.values_list("release").annotate(Count("pk")))
        own_row_count = row_counts_by_release.pop(self.release_id, 0)
        if own_row_count < len(self.declared):
            self._create_missing_rows(store.get_time())
        if row_counts_by_release:
            now = store.get_time()
            other_rows = list(declared_rows.exclude(release=self.release_id).values_list("pk", "name", "release"))
            self._reconcile_other_releases(other_rows, {release.pk: release for release in releases}, now)
            releases.filter(last_seen__lt=now - RELEASE_RETENTION_MICROS).delete()

    def _record_release(self, releases: QuerySet[Release]) -> None:
        """Set this release's `last_seen` to the current time, creating its row if necessary."""
        store = get_database_store()
        updated_count = releases.filter(pk=self.release_id).update(last_seen=store.build_past_time_expression(0))
        if not updated_count:
            now = store.get_time()
            releases.bulk_create([Release(id=self.release_id, first_seen=now, last_seen=now)], ignore_conflicts=True)

    def _create_missing_rows(self, now: int) -> None:
        release_ids_by_name = dict(get_schedule_queryset().values_list("name", "release"))
        missing_rows = [
            build_schedule_row(definition, now, self.release_id)
            for name, definition in self.declared.items()
            if name not in release_ids_by_name
        ]
        get_schedule_queryset().bulk_create(missing_rows, ignore_conflicts=True, batch_size=500)
        # A declared schedule replaces one of the same name that was added at run time.
        self._take_ownership([name for name in self.declared if release_ids_by_name.get(name) == ""], now)

    def _reconcile_other_releases(
        self, rows: list[tuple[int, str, str]], releases: Mapping[str, Release], now: int
    ) -> None:
        """Take over or delete other releases' `rows`, each given as (primary key, name, release id)."""
        liveness_cutoff = now - int(get_config().lease * MICROS_PER_SECOND)
        names_to_take = []
        ids_to_delete = []
        for row_id, name, release_id in rows:
            owner = releases.get(release_id) or Release(first_seen=0, last_seen=0)
            if name not in self.declared:
                if owner.last_seen < now - UNDECLARED_RETENTION_MICROS:
                    ids_to_delete.append(row_id)
            elif owner.last_seen < liveness_cutoff or owner.first_seen < releases[self.release_id].first_seen:
                names_to_take.append(name)
        self._take_ownership(names_to_take, now)
        owner_ids = {release_id for _, _, release_id in rows}
        for id_batch in split_into_batches(ids_to_delete):
            # The filter on `release` spares a row that a running release has taken over since it was read.
            get_schedule_queryset().filter(pk__in=id_batch, release__in=owner_ids).delete()

    def _take_ownership(self, names: list[str], now: int) -> None:
        """Update the rows `names` to their declared definitions, and assign them to this release."""
        for name_batch in split_into_batches(names):
            with get_database_store().begin_write_transaction():
                rows = get_schedule_queryset().filter(name__in=name_batch)
                for row in rows.select_for_update().order_by("pk"):
                    if changes := get_changed_fields(row, self.declared[row.name], now):
                        get_schedule_queryset().filter(pk=row.pk).update(**changes)
                rows.update(release=self.release_id)
