"""Adds, removes, runs, pauses and resumes schedules at run time."""

from typing import Any

from django_eddyq.conf.parser import parse_stripped_name
from django_eddyq.domain import values
from django_eddyq.models import Schedule
from django_eddyq.stores.registry import get_database_store
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.enqueue.submission import enqueue_scheduled_calls
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.tasks.schedules import table
from django_eddyq.tasks.schedules.declarations import build_schedule_definition, get_declared_schedules
from django_eddyq.tasks.schedules.firing import build_tick_calls

MAX_SUGGESTION_CANDIDATES = 1000  # How many stored names are compared with an unknown schedule name.


def add_schedule(name: str, call: Call[Any], **timing: Any) -> Schedule:
    """Create a run-time schedule, or replace the one named `name`. `timing` is the options of `schedule()`."""
    definition = build_schedule_definition(name, call, **timing)
    store = get_database_store()
    with store.begin_write_transaction():
        now = store.get_time()
        _reject_declared_schedule(definition.name, "change")
        table.get_schedule_queryset().bulk_create([table.build_schedule_row(definition, now)], ignore_conflicts=True)
        rows = table.get_schedule_queryset().filter(name=definition.name)
        locked_row = rows.select_for_update().get()
        rows.update(release="", **table.get_changed_fields(locked_row, definition, now))
        return rows.get()


def remove_schedule(name: str) -> bool:
    """Remove a run-time schedule, but not the jobs that it has enqueued. Return False if there was none."""
    name = _parse_schedule_name(name)
    _reject_declared_schedule(name, "remove")
    rows = table.get_schedule_queryset().filter(name=name)
    return bool(get_database_store().delete_queryset(rows))


def run_schedule(name: str) -> JobHandle[Any]:
    """Enqueue the schedule's call now, even if it is paused. Its next tick does not change."""
    row = _get_schedule_for_write(name)
    calls = build_tick_calls(row, [get_database_store().get_time()])
    return enqueue_scheduled_calls(calls)[0]


def pause_schedule(name: str) -> None:
    row = _get_schedule_for_write(name)
    table.get_schedule_queryset().filter(pk=row.pk, paused=False).update(paused=True)


def resume_schedule(name: str) -> bool:
    """Resume the schedule, skipping the ticks that fell due during the pause. Return whether it was paused."""
    row = _get_schedule_for_write(name)
    next_at = row.timing.get_upcoming_tick(row.next_at, get_database_store().get_time())
    table.get_schedule_queryset().filter(pk=row.pk, paused=True).update(paused=False, next_at=next_at)
    return bool(row.paused)


def _parse_schedule_name(name: str) -> str:
    return parse_stripped_name(name, "The schedule's name")


def _get_schedule_for_write(name: str) -> Schedule:
    """Return the schedule's row, creating it if it is declared but not stored yet. Raise LookupError if unknown."""
    get_database_store().prepare_write_transaction()
    name = _parse_schedule_name(name)
    declared = get_declared_schedules()
    rows = table.get_schedule_queryset().filter(name=name)
    if name in declared and not rows.exists():
        table.ScheduleReconciler(declared).reconcile()
    if row := rows.first():
        return row
    stored_names = table.get_schedule_queryset().values_list("name", flat=True)[:MAX_SUGGESTION_CANDIDATES]
    known_names = {*declared, *stored_names}
    suggestion = values.format_suggestion(name, known_names) if known_names else ""
    raise LookupError(f"There is no schedule {name!r}. {suggestion}".strip())


def _reject_declared_schedule(name: str, verb: str) -> None:
    if name in get_declared_schedules():
        raise ValueError(f"The schedule {name!r} is declared in code or settings, so {verb} it there, or pause it.")
