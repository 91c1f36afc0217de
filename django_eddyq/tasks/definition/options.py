"""The types, names and parsers of a task's options."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypedDict

from django.conf import settings

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.domain import values
from django_eddyq.domain.retry import Backoff
from django_eddyq.tasks.base.encoding import encode_value
from django_eddyq.tasks.base.keys import normalize_group_name, normalize_unique_key
from django_eddyq.tasks.definition.dependencies import parse_dependencies

Duration = float | timedelta
MAX_CHUNK_SIZE = 10_000
MAX_DELAY_SECONDS = 10 * 365 * 86_400


class JobOptions(TypedDict, total=False):
    """The options that both `@task` and `.using()` accept."""

    priority: int | None
    queue_name: str | None
    backend: str | None
    max_attempts: int | None
    backoff: Duration | Callable[[int], Duration] | None
    retry_on: type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]] | None
    timeout: Duration | None
    expires: datetime | Duration | None
    tags: list[str] | tuple[str, ...] | None
    metadata: dict[str, Any] | None
    keep: Duration | None
    group: str | int | Callable[..., str | int | None] | None
    unique: bool | str | int | Callable[..., str | int | None] | None
    debounce: bool | Duration | None


class UsingOptions(JobOptions, total=False):
    """The options of `.using()`."""

    after: Any
    run_after: datetime | Duration | None


class DeclarationOptions(JobOptions, total=False):
    """The options of `@task`, except `takes_context`."""

    name: str
    aliases: list[str] | tuple[str, ...]
    atomic: bool
    chunk_size: int
    chunk_wait: Duration
    stream_buffer: int
    stream_limit: int


def _parse_time_or_delay(value: Any, label: str) -> datetime | timedelta:
    """Parse a point in time, or a delay in seconds or as a timedelta."""
    if not isinstance(value, datetime):
        if isinstance(value, timedelta | int | float) and not isinstance(value, bool):
            # `deadline - now()` may have just turned negative.
            value = max(value, type(value)(0))
        delay = values.parse_seconds(value, f"{label}, if not a datetime,")
        if delay > MAX_DELAY_SECONDS:
            raise ValueError(
                f"{label} is over ten years away. A number is a delay; pass a point in time as a datetime."
            )
        return timedelta(seconds=delay)
    if settings.USE_TZ and value.utcoffset() is None:
        raise ValueError(f"{label} must be an aware datetime. Use django.utils.timezone.now() or make_aware().")
    if not 1970 < value.year < 9999:
        raise ValueError(f"{label} must lie between the years 1971 and 9998, not in {value.year}.")
    return value


def _parse_backoff(value: Any, label: str) -> Callable[[int], Duration]:
    if isinstance(value, type):
        raise ValueError(f"{label} is the class {value.__name__}. Pass an instance, such as Backoff(base=2).")
    return value if callable(value) else Backoff(values.parse_seconds(value, label), factor=1, jitter=0)


def _parse_exception_classes(value: Any, label: str) -> tuple[type[BaseException], ...]:
    classes = tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)
    if not all(isinstance(item, type) and issubclass(item, BaseException) for item in classes):
        raise ValueError(f"{label} must be an exception class or a list of them, not {values.abbreviate_repr(value)}.")
    return classes


def _parse_metadata(value: Any, label: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{label} must be a dict, not {values.abbreviate_repr(value)}.")
    encode_value(value, "store the metadata", label)
    return deepcopy(value)


def _parse_debounce(value: Any, label: str) -> bool | float:
    """Return a bool, or the wait in seconds. A wait of zero becomes True, since 0.0 would turn debouncing off."""
    if isinstance(value, bool):
        return value
    try:
        return values.parse_seconds(value, label) or True
    except ValueError as error:
        raise ValueError(f"{error} True means no wait. The key goes in unique=.") from None


def _parse_group(value: Any, label: str) -> Any:
    return value if callable(value) else normalize_group_name(value, label)


def _parse_unique(value: Any, label: str) -> Any:
    return value if callable(value) or isinstance(value, bool) else normalize_unique_key(value, label)


# Each parser takes an option's value and a label for its ValueError, and returns the normalized value.
_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "priority": partial(values.parse_count, minimum=-100, maximum=100),
    "queue_name": values.parse_name,
    "backend": values.parse_name,
    "run_after": _parse_time_or_delay,
    "max_attempts": values.parse_count,
    "backoff": _parse_backoff,
    "retry_on": _parse_exception_classes,
    "timeout": partial(values.parse_seconds, positive=True),
    "expires": _parse_time_or_delay,
    "tags": values.parse_names,
    "metadata": _parse_metadata,
    "keep": values.parse_seconds,
    "group": _parse_group,
    "unique": _parse_unique,
    "debounce": _parse_debounce,
    "after": parse_dependencies,
    "name": values.parse_name,
    "aliases": values.parse_names,
    "atomic": values.parse_boolean,
    "chunk_size": partial(values.parse_count, maximum=MAX_CHUNK_SIZE),
    "chunk_wait": values.parse_seconds,
    "stream_buffer": values.parse_count,
    "stream_limit": values.parse_count,
    "takes_context": values.parse_boolean,
}
USING_OPTION_NAMES = frozenset(UsingOptions.__annotations__)
DECLARATION_OPTION_NAMES = frozenset({*DeclarationOptions.__annotations__, "takes_context"})


def validate_option_names(options: Mapping[str, Any], allowed_names: frozenset[str], task_name: str) -> None:
    """Raise TypeError if `options` has an option that is not in `allowed_names`."""
    for option in options.keys() - allowed_names:
        if option in USING_OPTION_NAMES:
            raise TypeError(f"{task_name}: {option} cannot be set on the decorator. Use .using({option}=…).")
        if option in DECLARATION_OPTION_NAMES:
            raise TypeError(f"{task_name}: {option} can be set only on the decorator.")
        raise TypeError(
            f"{task_name}: there is no option {option!r}. {values.format_suggestion(option, allowed_names)}"
        )


def parse_task_options(options: Mapping[str, Any], task_name: str) -> dict[str, Any]:
    """Return the normalized values of the options that are not None. Raise InvalidTask for an invalid one."""
    try:
        return {option: _PARSERS[option](value, option) for option, value in options.items() if value is not None}
    except ValueError as error:
        raise InvalidTask(f"{task_name}: {error}") from None
