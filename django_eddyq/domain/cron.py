"""Computes the ticks of a schedule: the times at which it enqueues a job. Times are microseconds since 1970."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django_eddyq.domain import values
from django_eddyq.domain.values import MICROS_PER_SECOND, abbreviate_repr, from_micros, to_micros

CATCH_UP_POLICIES = ("latest", "skip", "all")  # The policies for missed ticks.
MISSED_TICK_THRESHOLD_MICROS = 2 * MICROS_PER_SECOND  # A tick that is overdue by more than this counts as missed.
MIN_INTERVAL_SECONDS = 0.1
MAX_TICKS_PER_CALL = 500  # Of `get_due_ticks`.

_EXPRESSIONS_BY_ALIAS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBERS_BY_NAME = {name: str(number) for number, name in (*enumerate(_WEEKDAYS), *enumerate(_MONTHS, 1))}
_FIELD_MAXIMUMS = (59, 59, 23, 31, 12, 6)  # Second, minute, hour, day of month, month and day of week.
_SECOND = timedelta(seconds=1)
_DAY = timedelta(days=1)


def parse_cron_expression(value: Any, label: str) -> str:
    """Return `value` as a normalized expression of five or six fields, or raise a ValueError that names `label`."""
    text = " ".join(str(value)[:1000].lower().split())
    fields = _EXPRESSIONS_BY_ALIAS.get(text, text).split()
    problem = None
    if not isinstance(value, str) or len(value) > values.MAX_NAME_LENGTH or len(fields) not in (5, 6):
        problem = f"it needs five fields, or six with seconds first, or one of {', '.join(_EXPRESSIONS_BY_ALIAS)}"
    elif any(re.match(r"[rh]($|[(/])", part) for field in fields for part in field.split(",")):
        problem = "R and H would tick at another time in every process"
    else:
        expression = " ".join(map(_normalize_field, fields, _FIELD_MAXIMUMS[-len(fields) :], strict=True))
        try:
            _find_next_local_time(expression, datetime(2000, 1, 1))
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            problem = "no such date ever comes" if "BadDate" in type(error).__name__ else str(error).rstrip(".")
    if problem:
        raise ValueError(f"{label} {abbreviate_repr(value)} is not a valid cron expression: {problem}.")
    return expression


def _normalize_field(field: str, maximum: int) -> str:
    """Replace each range of one value with that value.

    croniter reads such a range, as in 5-5, fri-5 or (in some versions) 59/15, as "every value".
    """

    def normalize_range(part: str) -> str:
        match = re.fullmatch(r"(\w+)(?:-(\w+))?(/0*[1-9]\d*)?", part)
        if not match:
            return part
        bounds = (match[1], match[2] or str(maximum))
        first, last = (_NUMBERS_BY_NAME.get(bound, bound.lstrip("0") or "0") for bound in bounds)
        return match[1] if first == last else part

    return ",".join(map(normalize_range, field.split(",")))


def parse_time_zone(value: Any, label: str) -> str:
    """Return the IANA name of `value`, which is a ZoneInfo or a name in any letter case."""
    name = str(getattr(value, "key", value)).strip()
    zone_names = _load_zone_names()
    if name.lower() not in zone_names:
        suggestion = values.format_suggestion(name, zone_names.values())
        raise ValueError(f"{label} {abbreviate_repr(value)} is not a time zone. {suggestion}")
    return zone_names[name.lower()]


@lru_cache(maxsize=1)
def _load_zone_names() -> dict[str, str]:
    """Return each time zone's name by its lower-case form."""
    return {name.lower(): name for name in available_timezones() | {"UTC"}}


def _import_croniter() -> Any:
    # Imported lazily: every process of the project loads this module, but few parse a cron expression.
    from croniter import croniter

    return croniter


def _find_next_local_time(expression: str, after: datetime) -> datetime:
    """Return the first naive datetime later than the naive `after` that matches `expression`."""
    # As in Vixie cron and cronie, both day fields must match if either starts with "*". Otherwise one is enough.
    *_, day_of_month, _, day_of_week = expression.split()
    day_or = not day_of_month.startswith("*") and not day_of_week.startswith("*")
    matches = _import_croniter()(expression, after.replace(microsecond=0), day_or=day_or, second_at_beginning=True)
    local_time: datetime = matches.get_next(datetime)
    return local_time


def _to_local_time(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None)


def _find_offset_change(before: datetime, after: datetime, zone: ZoneInfo) -> datetime:
    """Return the first second up to `after` whose UTC offset differs from that of `before`, by binary search."""
    offset = before.astimezone(zone).utcoffset()
    while after - before > _SECOND:
        middle = before + (after - before) // _SECOND // 2 * _SECOND
        if middle.astimezone(zone).utcoffset() == offset:
            before = middle
        else:
            after = middle
    return after


@lru_cache(maxsize=1024)
def _matches_every_hour(expression: str) -> bool:
    hours = _import_croniter().expand(expression, second_at_beginning=True)[0][1]
    return hours == ["*"] or len(hours) == 24


@lru_cache(maxsize=4096)
def _find_next_cron_tick(expression: str, zone_name: str, after: int) -> int:
    find_tick = _find_next_hourly_tick if _matches_every_hour(expression) else _find_next_fixed_hour_tick
    return to_micros(find_tick(expression, ZoneInfo(zone_name), from_micros(after).replace(microsecond=0)))


def _find_next_hourly_tick(expression: str, zone: ZoneInfo, after: datetime) -> datetime:
    """Follow elapsed time: an hour that daylight saving skips has no ticks, and one that it repeats has them twice."""
    cursor = after  # The instant whose UTC offset the search assumes.
    while True:
        offset = cursor.astimezone(zone).utcoffset() or timedelta()
        local_time = _find_next_local_time(expression, (after + offset).replace(tzinfo=None))
        tick = (local_time - offset).replace(tzinfo=UTC)
        # Look at most a day ahead: over a longer time the offset may change and change back.
        lookahead = min(tick, cursor + _DAY)
        if lookahead.astimezone(zone).utcoffset() != offset:
            cursor = _find_offset_change(cursor, lookahead, zone)
        elif lookahead == tick:
            return tick
        else:
            cursor = max(lookahead, tick - 2 * _DAY)
        after = cursor - _SECOND


def _find_next_fixed_hour_tick(expression: str, zone: ZoneInfo, after: datetime) -> datetime:
    """Tick once for each local time: at its first occurrence if it is repeated, or after the gap if it is skipped."""
    local_time = _to_local_time(after, zone)
    while True:
        local_time = _find_next_local_time(expression, local_time)
        tick = local_time.replace(tzinfo=zone, fold=0).astimezone(UTC)
        is_skipped = _to_local_time(tick, zone) != local_time
        if is_skipped:
            tick = _find_offset_change(local_time.replace(tzinfo=zone, fold=1).astimezone(UTC), tick, zone)
        if tick > after:
            return tick


@dataclass(frozen=True)
class Recurrence:
    """When a schedule ticks: by a cron expression or at a fixed interval."""

    cron: str = ""  # A normalized expression, or "" for an interval.
    timezone: str = "UTC"  # The IANA time zone of `cron`.
    every: int | None = None  # The interval in microseconds, or None for a cron expression.
    catch_up: str = "latest"  # Which missed ticks get a job: the "latest", "all", or none ("skip").

    @classmethod
    def create_validated(cls, cron: Any, every: Any, timezone: Any, catch_up: Any) -> Recurrence:
        """Parse a user's values, in which `every` is seconds or a timedelta. Raise ValueError if one is invalid."""
        if (cron is None) == (every is None):
            raise ValueError("give either cron or every.")
        policy = str(catch_up).strip().lower()
        if policy not in CATCH_UP_POLICIES:
            suggestion = values.format_suggestion(catch_up, CATCH_UP_POLICIES)
            raise ValueError(f"catch_up cannot be {abbreviate_repr(catch_up)}. {suggestion}")
        zone_name = parse_time_zone(timezone, "timezone")
        if cron is not None:
            return cls(parse_cron_expression(cron, "cron"), zone_name, None, policy)
        interval_seconds = values.parse_seconds(every, "every", positive=True)
        if interval_seconds < MIN_INTERVAL_SECONDS:
            raise ValueError(f"every must be at least {MIN_INTERVAL_SECONDS} seconds, not {abbreviate_repr(every)}.")
        return cls("", zone_name, round(interval_seconds * MICROS_PER_SECOND), policy)

    def get_next_tick(self, tick: int) -> int:
        """Return the tick after `tick`. An interval counts from the tick, not its job's start, to avoid drift."""
        return tick + self.every if self.every else _find_next_cron_tick(self.cron, self.timezone, tick)

    def get_due_ticks(self, next_at: int, now: int) -> tuple[list[int], int]:
        """Return the ticks from `next_at` to `now` that get a job under `catch_up`, and the new `next_at`."""
        missed_before = now - MISSED_TICK_THRESHOLD_MICROS
        ticks: list[int] = []
        if self.catch_up != "all" and next_at < missed_before:
            latest = self._find_latest_tick(next_at, now)
            if self.catch_up == "latest" or latest >= missed_before:
                ticks.append(latest)
            return ticks, self.get_next_tick(latest)
        while next_at <= now and len(ticks) < MAX_TICKS_PER_CALL:
            ticks.append(next_at)
            next_at = self.get_next_tick(next_at)
        return ticks, next_at

    def get_upcoming_tick(self, next_at: int, now: int) -> int:
        """Return the first tick that is later than `now` and not earlier than the tick `next_at`."""
        return next_at if next_at > now else self.get_next_tick(self._find_latest_tick(next_at, now))

    def _find_latest_tick(self, known_tick: int, now: int) -> int:
        """Return the last tick up to `now`, given any `known_tick` up to `now`."""
        if self.every:
            return now - (now - known_tick) % self.every
        # A binary search, since there may have been millions of ticks.
        upper_bound = now
        while (next_tick := self.get_next_tick(known_tick)) <= now:
            middle = (next_tick + upper_bound) // 2
            tick_after_middle = self.get_next_tick(middle)
            if tick_after_middle <= now:
                known_tick = tick_after_middle
            else:
                known_tick, upper_bound = next_tick, middle
        return known_tick
