"""Parsers for user-supplied durations, counts and names, and helpers for messages and times.

Each parser takes a `label`, the name of the parameter or setting, for the message of the ValueError that it raises.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from reprlib import Repr
from typing import Any

MICROS_PER_SECOND = 1_000_000
MAX_SECONDS = 100 * 365 * 86_400
MAX_COUNT = 2**31 - 1
MAX_NAME_LENGTH = 200
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_TRUE_WORDS = {"true", "yes", "on", "1"}
_FALSE_WORDS = {"false", "no", "off", "0"}

abbreviate_repr: Callable[[object], str] = Repr(maxstring=60, maxother=60).repr


def parse_seconds(value: Any, label: str, *, positive: bool = False) -> float:
    """Return the seconds in `value`, a number, a numeric string or a timedelta. `positive` rejects 0."""
    number = float("nan")
    if isinstance(value, timedelta):
        number = value.total_seconds()
    elif isinstance(value, int | float | str | Decimal) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value)
    if not 0 <= number <= MAX_SECONDS or (positive and number == 0):
        lower_bound = "more than zero" if positive else "zero or more"
        raise ValueError(
            f"{label} must be seconds or a timedelta, {lower_bound} and at most 100 years, "
            f"not {abbreviate_repr(value)}."
        )
    return number


def parse_count(value: Any, label: str, *, minimum: int = 1, maximum: int = MAX_COUNT) -> int:
    """Return `value`, a whole number or its string, as an int from `minimum` to `maximum`."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if float(value).is_integer() and minimum <= float(value) <= maximum:
                return int(float(value))
    raise ValueError(f"{label} must be a whole number between {minimum} and {maximum}, not {abbreviate_repr(value)}.")


def parse_boolean(value: Any, label: str) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE_WORDS | _FALSE_WORDS:
        raise ValueError(f"{label} must be True or False, not {abbreviate_repr(value)}.")
    return word in _TRUE_WORDS


def parse_name(value: Any, label: str) -> str:
    """Validate a name that is stored unchanged and compared exactly, such as a queue, a task's name or a tag."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_NAME_LENGTH:
        raise ValueError(
            f"{label} must be a string of 1 to {MAX_NAME_LENGTH} characters, not {abbreviate_repr(value)}."
        )
    if _UNPRINTABLE.search(value):
        raise ValueError(f"{label} must not contain control characters or lone surrogates: {abbreviate_repr(value)}.")
    return "".join(value)  # A plain str, also for enum members.


def parse_names(values: Any, label: str, *, max_count: int = 100) -> tuple[str, ...]:
    """Validate a collection of up to `max_count` names, and return them without duplicates."""
    if not isinstance(values, list | tuple | set | frozenset) or len(values) > max_count:
        raise ValueError(
            f'{label} must be a list of at most {max_count} strings, such as ["a"], not {abbreviate_repr(values)}.'
        )
    return tuple(dict.fromkeys(parse_name(value, f"Each of {label}") for value in values))


def format_suggestion(word: object, choices: Iterable[str], max_choices: int = 50) -> str:
    """Return a sentence that suggests the closest of `choices` to `word`, or else lists up to `max_choices`."""
    choices_by_lower_case = {choice.lower(): choice for choice in choices}
    normalized_word = str(word)[:MAX_NAME_LENGTH].strip().lower()
    if matches := get_close_matches(normalized_word, choices_by_lower_case, n=1):
        return f"Did you mean {choices_by_lower_case[matches[0]]!r}?"
    if len(choices_by_lower_case) > max_choices:
        return "Check its spelling."
    return f"Choose from: {', '.join(sorted(choices_by_lower_case.values()))}."


def sanitize_text(text: str, limit: int, *, keep: str = "") -> str:
    """Return `text` in a form that is safe for a terminal and any database.

    Truncate it in the middle to about `limit` characters, and escape the unprintable characters not in `keep`.
    """
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {len(text) - limit} characters cut … {text[-limit // 2 :]}"
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def to_micros(value: datetime) -> int:
    """Return the microseconds since 1970. A naive datetime is local time, as it is with USE_TZ off."""
    aware = value if value.utcoffset() is not None else value.astimezone()
    return (aware - EPOCH) // timedelta(microseconds=1)


def from_micros(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)
