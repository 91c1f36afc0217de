"""Reads schedules for display: with masked arguments, upcoming run times, and declared ones that have no row yet."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django_eddyq.control.inspection.details import get_masked_call
from django_eddyq.control.pagination import Page
from django_eddyq.domain.cron import Recurrence
from django_eddyq.domain.masking import mask_text
from django_eddyq.domain.values import MAX_NAME_LENGTH, sanitize_text
from django_eddyq.models import Schedule
from django_eddyq.stores.registry import get_clock
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.datetimes import to_django_datetime
from django_eddyq.tasks.schedules import table
from django_eddyq.tasks.schedules.declarations import get_declared_schedules
from django_eddyq.tasks.secrets import collect_secrets_to_mask

UPCOMING_RUN_COUNT = 5


def schedules() -> list[Schedule]:
    """Return the stored schedules, sorted by name."""
    return list(table.get_schedule_queryset().order_by("name"))


def list_task_names() -> list[str]:
    return [task.stored_name for task in registry.list_declared_tasks()]


def list_upcoming_runs(recurrence: Recurrence, first_tick: int | None = None) -> list[datetime]:
    """Return UPCOMING_RUN_COUNT run times, from `first_tick` (microseconds since 1970) or else from the next tick."""
    ticks = [first_tick or recurrence.get_next_tick(get_clock().get_time())]
    while len(ticks) < UPCOMING_RUN_COUNT:
        ticks.append(recurrence.get_next_tick(ticks[-1]))
    return [to_django_datetime(tick) for tick in ticks]


@dataclass(frozen=True)
class ScheduleStatus:
    row: Schedule
    is_declared: bool  # In code or in the settings. Such a schedule can be paused and run, but not edited.

    @property
    def is_stored(self) -> bool:
        """False for a declared schedule whose row no scheduler has created yet."""
        return self.row.pk is not None

    @property
    def queue(self) -> str:
        return table.build_schedule_job_record(self.row).queue

    @property
    def next_at(self) -> datetime:
        return to_django_datetime(self.row.next_at)

    @property
    def last_at(self) -> datetime | None:
        return to_django_datetime(self.row.last_at) if self.row.last_at else None

    @property
    def error(self) -> str:
        return mask_text(self.row.error, collect_secrets_to_mask(table.build_schedule_job_record(self.row)))

    def get_masked_call(self) -> tuple[list[Any], dict[str, Any], list[str]]:
        return get_masked_call(table.build_schedule_job_record(self.row))

    def list_upcoming_runs(self) -> list[datetime]:
        first_tick = self.row.timing.get_upcoming_tick(self.row.next_at, get_clock().get_time())
        return list_upcoming_runs(self.row.timing, first_tick)


def find_schedule(name: str) -> ScheduleStatus | None:
    rows = table.get_schedule_queryset().filter(name=sanitize_text(name, MAX_NAME_LENGTH))
    statuses = _build_statuses(rows, [name])
    return statuses[0] if statuses else None


def search_schedules(search: str, after: str, limit: int) -> Page[ScheduleStatus]:
    """Return up to `limit` schedules whose name or task contains `search`, sorted by name, from after the name `after`.

    The page's cursor is its last name.
    """
    tasks_by_name = {name: definition.task for name, definition in get_declared_schedules().items()}
    tasks_by_name.update(table.get_schedule_queryset().values_list("name", "task"))
    matching_names = sorted(
        name for name, task in tasks_by_name.items() if name > after and search.lower() in f"{name}\n{task}".lower()
    )
    page_names = matching_names[:limit]
    rows = table.get_schedule_queryset().filter(name__in=page_names)
    return Page(_build_statuses(rows, page_names), page_names[-1] if len(matching_names) > limit else None)


def _build_statuses(stored_rows: Iterable[Schedule], names: Iterable[str]) -> list[ScheduleStatus]:
    """Return the statuses, sorted by name, of `stored_rows` and of the declared `names` that have no row."""
    declared = get_declared_schedules()
    declared_names = declared.keys() & names
    rows = {row.name: row for row in stored_rows}
    for name in declared_names - rows.keys():
        rows[name] = table.build_schedule_row(declared[name], get_clock().get_time())
    return [ScheduleStatus(rows[name], bool(rows[name].release) or name in declared_names) for name in sorted(rows)]
