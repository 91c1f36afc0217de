"""Converts the replies of Lua operations, in which text is bytes and a number can be text."""

from collections.abc import Iterable

from django_eddyq.domain.values import MICROS_PER_SECOND


def decode_strings(values: Iterable[bytes]) -> list[str]:
    return [value.decode() for value in values]


def decode_hash(fields_and_values: list[bytes]) -> dict[str, str]:
    """Convert a flat list of fields and values, as HGETALL returns it."""
    strings = decode_strings(fields_and_values)
    return dict(zip(strings[::2], strings[1::2], strict=True))


def get_age_seconds(now: bytes, time: bytes) -> float:
    """Return the seconds from `time` to `now`, both in microseconds, or 0 if `time` is later."""
    return max(0, int(now) - int(time)) / MICROS_PER_SECOND
