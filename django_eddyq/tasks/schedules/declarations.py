"""Declaring schedules, in code and in the settings."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.conf.parser import parse_stripped_name
from django_eddyq.domain import values
from django_eddyq.domain.cron import Recurrence
from django_eddyq.domain.errors import UnknownTask
from django_eddyq.domain.serialization import serialize_job
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.enqueue.submission import require_queue_accepts_task


@dataclass(frozen=True)
class ScheduleDefinition:
    """A validated schedule. `task` is the task's stored name, and `job` is the serialized call."""

    name: str
    task: str
    job: str
    recurrence: Recurrence
    overlap: bool

    def get_model_fields(self) -> dict[str, Any]:
        """Return the values for the corresponding fields of the Schedule model."""
        return {"task": self.task, "job": self.job, "overlap": self.overlap, **vars(self.recurrence)}


def build_schedule_definition(
    name: str,
    call: Call[Any],
    *,
    cron: str | None = None,
    every: float | timedelta | None = None,
    timezone: Any = None,
    catch_up: str = "latest",
    overlap: bool = True,
) -> ScheduleDefinition:
    """Validate the arguments of `schedule()`. Raise InvalidTask if one is invalid."""
    try:
        if type(call) is not Call:
            raise ValueError(f"it takes a task.prepare(…) call, not {values.abbreviate_repr(call)}.")
        if call.attributes.after or call.task.run_after is not None:
            raise ValueError("its ticks say when the call runs, so the call cannot have run_after or after.")
        overlap = values.parse_boolean(overlap, "overlap")
        if not overlap and call.attributes.debounce:
            raise ValueError("debounce lets a second job wait while one runs, which overlap=False forbids.")
        require_queue_accepts_task(call.attributes.queue, call.attributes.task)
        recurrence = Recurrence.create_validated(cron, every, timezone or settings.TIME_ZONE or "UTC", catch_up)
        job = serialize_job((call.attributes, call.payload))
        return ScheduleDefinition(parse_stripped_name(name, "its name"), call.attributes.task, job, recurrence, overlap)
    except (InvalidTask, ValueError) as error:
        raise InvalidTask(f"Schedule {values.abbreviate_repr(name)}: {error}") from None


_code_schedules: dict[str, ScheduleDefinition] = {}


def schedule(
    name: str,
    call: Call[Any],
    *,
    cron: str | None = None,
    every: float | timedelta | None = None,
    timezone: Any = None,
    catch_up: str = "latest",
    overlap: bool = True,
) -> None:
    """Declare a schedule, at module level in a tasks.py. Workers store it when they start."""
    definition = build_schedule_definition(
        name, call, cron=cron, every=every, timezone=timezone, catch_up=catch_up, overlap=overlap
    )
    if _code_schedules.setdefault(definition.name, definition) != definition:
        raise InvalidTask(f"Two schedules are named {definition.name!r}. Rename one of them.")


@cache_per_settings
def _load_settings_schedules() -> dict[str, ScheduleDefinition]:
    definitions = {}
    for name, entry in get_config().schedules.items():
        arguments = dict(entry)
        try:
            task = registry.resolve_task(arguments.pop("task"))
            task = task.using(queue_name=arguments.pop("queue", None), **arguments.pop("options", {}))
            call = task.prepare(*arguments.pop("args", ()), **arguments.pop("kwargs", {}))
        except (UnknownTask, TypeError, ValueError) as error:
            raise InvalidTask(f'EDDYQ["SCHEDULES"]["{name}"]: {error}') from None
        definitions[name] = build_schedule_definition(name, call, **arguments)
    return definitions


def get_declared_schedules() -> dict[str, ScheduleDefinition]:
    """Return the schedules that the code and EDDYQ["SCHEDULES"] declare, by name."""
    registry.discover_tasks()
    settings_schedules = _load_settings_schedules()
    for name in settings_schedules.keys() & _code_schedules.keys():
        raise InvalidTask(f'The schedule {name!r} is declared both in code and in EDDYQ["SCHEDULES"]. Remove one.')
    return _code_schedules | settings_schedules
