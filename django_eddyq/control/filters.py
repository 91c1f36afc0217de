"""Parses the job filters that `control` and `manage.py eddyq` accept into a JobFilter."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypedDict

from django.conf import settings
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from django_eddyq.conf.parser import parse_name_list, parse_stripped_name
from django_eddyq.domain import values
from django_eddyq.domain.history import MAX_SUMMARY_LENGTH, get_class_path
from django_eddyq.domain.jobs import JobFilter, State
from django_eddyq.stores.registry import get_clock
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.keys import normalize_group_name
from django_eddyq.tasks.definition.options import MAX_DELAY_SECONDS

COMPACT_DATE_PATTERN = r"20\d\d[01]\d[0-3]\d"  # Such as "20300131", which would also parse as a number of seconds.


class Filters(TypedDict, total=False):
    state: str | Iterable[str] | None
    queue: str | None
    task: Any  # A task or its stored name, which match its aliases too. An alias matches only itself.
    group: Any
    tag: str | None
    batch: Any  # A batch, or its id.
    error: str | type[BaseException] | None  # The latest exception's class, or its path.
    since: datetime | timedelta | float | str | None  # Enqueued at or after this time, or this duration ago.
    until: datetime | timedelta | float | str | None  # Enqueued before this time, or this duration ago.


def _parse_states(value: Any, filter_name: str) -> tuple[str, ...]:
    states = [state.lower() for state in parse_name_list(value, filter_name)]
    for state in states:
        if state not in State:
            suggestion = values.format_suggestion(state, map(str, State))
            raise ValueError(f"{values.abbreviate_repr(state)} is not a state. {suggestion}")
    return tuple(dict.fromkeys(states))


def _parse_task(value: Any, filter_name: str) -> str:
    # A task of Django's own framework has a module_path, but no stored_name.
    task_name = getattr(value, "stored_name", getattr(value, "module_path", value))
    return parse_stripped_name(task_name, filter_name)


def _parse_group(value: Any, filter_name: str) -> str:
    return values.parse_name(normalize_group_name(value, filter_name), filter_name)


def _parse_batch(value: Any, filter_name: str) -> str:
    return parse_stripped_name(getattr(value, "id", value), filter_name)


def _parse_error(value: Any, filter_name: str) -> str:
    path = get_class_path(value) if isinstance(value, type) else str(value).strip()
    return values.sanitize_text(path if "." in path else f"builtins.{path}", MAX_SUMMARY_LENGTH)


def _parse_time(value: Any, filter_name: str) -> int:
    """Return microseconds since 1970. `value` is an absolute time, or a duration before now."""
    if isinstance(value, str) and re.fullmatch(COMPACT_DATE_PATTERN, value.strip()):
        return _parse_absolute_time(value, filter_name)
    try:
        age_seconds = values.parse_seconds(value, filter_name)
    except ValueError:
        return _parse_absolute_time(value, filter_name)
    # Read as a duration, a Unix timestamp would reach back to 1970 and match every job.
    if age_seconds > MAX_DELAY_SECONDS and not isinstance(value, timedelta):
        raise ValueError(
            f"{filter_name}={values.abbreviate_repr(value)} is over ten years ago. "
            "A number is seconds ago; give a time as 2030-01-31 09:30."
        )
    return get_clock().get_time() - int(age_seconds * values.MICROS_PER_SECOND)


def _parse_absolute_time(value: Any, filter_name: str) -> int:
    with suppress(ValueError, OverflowError):
        parsed = value if isinstance(value, datetime) else parse_datetime(str(value).strip())
        if parsed:
            if settings.USE_TZ and timezone.is_naive(parsed):
                parsed = timezone.make_aware(parsed)
            return values.to_micros(parsed)
    raise ValueError(
        f"{filter_name} must be a time such as 2030-01-31 09:30, or seconds ago, not {values.abbreviate_repr(value)}."
    )


FILTER_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "state": _parse_states,
    "queue": parse_stripped_name,
    "task": _parse_task,
    "group": _parse_group,
    "tag": values.parse_name,
    "batch": _parse_batch,
    "error": _parse_error,
    "since": _parse_time,
    "until": _parse_time,
}


def parse_filters(filters: Mapping[str, Any]) -> JobFilter:
    """Return the JobFilter for `filters`, ignoring those whose value is None or "".

    Raise TypeError for an unknown filter name, and ValueError for an invalid value.
    """
    for name in filters:
        if name not in FILTER_PARSERS:
            raise TypeError(f"{name!r} is not a filter. {values.format_suggestion(name, FILTER_PARSERS)}")
    parsed = {
        name: FILTER_PARSERS[name](value, name) for name, value in filters.items() if value is not None and value != ""
    }
    aliases = registry.get_aliases(parsed["task"]) if "task" in parsed else ()
    return JobFilter(states=parsed.pop("state", ()), task_aliases=aliases, **parsed)


def reject_empty_filters(filters: Mapping[str, Any]) -> None:
    """Raise ValueError if a filter has an empty value, so that an unset variable cannot select every job to change."""
    for name, value in filters.items():
        if parse_filters({name: value}) == JobFilter():
            raise ValueError(
                f"The filter {name} is empty, so it would match every job. Give it a value, or leave it out."
            )
