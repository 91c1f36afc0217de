"""Concurrency caps, rate limits and pauses: which apply to a group or queue, and how many jobs they let start.

A rate limit is a token bucket that is stored as one timestamp, as in the generic cell rate algorithm (GCRA).
"""

import fnmatch
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from django_eddyq.domain.values import MAX_COUNT, MAX_SECONDS, MICROS_PER_SECOND, abbreviate_repr

# The maximum microseconds until a blocked group is evaluated again, in case a change of the rules was missed.
MAX_RECHECK_DELAY_MICROS = 600 * MICROS_PER_SECOND
# A job that may start within this many microseconds counts as due.
DUE_SOON_THRESHOLD_MICROS = 60 * MICROS_PER_SECOND
MAX_RATE_PER_SECOND = 100_000

_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_BY_UNIT |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400}
# The count, then optionally the period's length and unit.
_RATE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:(?:/|per)\s*(\d+\.?\d*)?\s*([a-z]+))?")


def parse_rate(value: Any, label: str) -> float:
    """Return the job starts per second in `value`, which is a number or a string such as "10/s", "100/m" or "5/30s"."""
    per_second = math.nan
    if isinstance(value, int | float) and not isinstance(value, bool):
        per_second = value
    elif isinstance(value, str) and len(value) < 100:
        per_second = _parse_rate_text(value)
    if not 1 / MAX_SECONDS <= per_second <= MAX_RATE_PER_SECOND:
        raise ValueError(
            f'{label} must be a rate such as "10/s", "100/m", "5/30s" or "1000/h", above zero and at most '
            f"{MAX_RATE_PER_SECOND}/s, not {abbreviate_repr(value)}. To stop jobs altogether, pause them."
        )
    return float(per_second)


def _parse_rate_text(text: str) -> float:
    """Return the starts per second, or NaN if `text` is not a rate."""
    match = _RATE.fullmatch(text.strip().lower())
    if not match:
        return math.nan
    start_count, unit_count, unit = match[1], match[2] or 1, match[3] or "s"
    unit_seconds = _SECONDS_BY_UNIT.get(unit) or _SECONDS_BY_UNIT.get(unit.removesuffix("s"), 0)
    period_seconds = float(unit_count) * unit_seconds
    return float(start_count) / period_seconds if period_seconds else math.nan


class LimiterState(NamedTuple):
    """The stored state of a group or a queue, to which a Limit is applied."""

    running: int = 0  # The number of its running jobs.
    full_at: int = 0  # When its token bucket is full again: the theoretical arrival time of GCRA.
    held_until: int = 0  # When the group's snooze ends. No job starts before this time.


class Limit(NamedTuple):
    """The restrictions on starting the jobs of one group or queue."""

    concurrency: int | None = None  # The maximum number of running jobs.
    rate: float | None = None  # The maximum starts per second.
    burst: int | None = None  # The size of the token bucket. None derives it from `rate`.
    ordered: bool = False  # Whether jobs run one at a time, in order.
    paused: bool = False  # Whether no job may start.

    @classmethod
    def create_validated(cls, label: str, **fields: Any) -> Limit:
        """Return a Limit, or raise a ValueError that names `label` if `fields` contradict each other."""
        limit = cls(**fields)
        if limit.burst is not None and limit.rate is None:
            raise ValueError(f"{label} has a burst but no rate. Add the rate that refills it.")
        if limit.ordered and limit.concurrency not in (None, 1):
            raise ValueError(f"{label} is ordered, which runs one job at a time. Remove its concurrency.")
        if limit.rate and limit.bucket_size / limit.rate > MAX_SECONDS:
            raise ValueError(f"{label} has a burst that would take over 100 years to refill.")
        return limit

    @property
    def max_running(self) -> int:
        return 1 if self.ordered else self.concurrency or MAX_COUNT

    @property
    def token_interval(self) -> int:
        """The microseconds between two tokens, or 0 if there is no rate."""
        return math.ceil(MICROS_PER_SECOND / self.rate) if self.rate else 0

    @property
    def bucket_size(self) -> int:
        # The default is the tokens of 0.1 seconds, which compensates for a worker that wakes slightly late.
        return self.burst or math.ceil((self.rate or 1) / 10)

    @property
    def is_capped(self) -> bool:
        return bool(self.concurrency or self.ordered)

    def get_bucket_name(self, name: str) -> str:
        """Return the stored name of the token bucket of `name`. It includes the rate, so a new rate starts full."""
        return f"{name}\t{self.token_interval}"

    def get_refill_time(self, state: LimiterState, now: int) -> int:
        """Return when the token bucket is full, or `now` if it already is."""
        return max(state.full_at, now)

    def get_refill_time_after(self, state: LimiterState, now: int, start_count: int) -> int:
        """Return the new `full_at` after `start_count` jobs start at the time `now`."""
        return self.get_refill_time(state, now) + start_count * self.token_interval

    def get_next_start_time(self, state: LimiterState, now: int) -> int:
        """Return when the rate, snooze and pause next let a job start, from `now` to MAX_RECHECK_DELAY_MICROS later."""
        if self.paused:
            return now + MAX_RECHECK_DELAY_MICROS
        next_token_at = self.get_refill_time(state, now) - (self.bucket_size - 1) * self.token_interval
        return min(max(now, next_token_at, state.held_until), now + MAX_RECHECK_DELAY_MICROS)

    def get_available_capacity(self, state: LimiterState, now: int) -> int:
        """Return how many jobs may start at the time `now`."""
        if self.paused or state.held_until > now:
            return 0
        free_slots = max(0, self.max_running - state.running)
        if not self.rate:
            return free_slots
        token_count = self.bucket_size + (now - self.get_refill_time(state, now)) // self.token_interval
        return max(0, min(free_slots, token_count))


UNLIMITED = Limit()


def get_queue_limiter_name(queue: str) -> str:
    """Return the name of a queue's own limiter. It cannot equal a group's name, since those contain no tab."""
    return f"\t{queue}"


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return a regular expression for `pattern`, in which only `*` and `?` are special."""
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


class Rules:
    """The limits and pauses in force. `of_group(name)` and `of_queue(name)` return the Limit that applies.

    One limit applies to a group: that of its exact name, or else of the longest pattern. Every matching pause applies.
    """

    def __init__(
        self,
        groups: Mapping[str, Limit] | None = None,
        queues: Mapping[str, Limit] | None = None,
        paused_groups: Iterable[str] = (),
        paused_queues: Iterable[str] = (),
    ) -> None:
        self.groups = dict(groups or {})
        self.queues = {name: limit for name, limit in (queues or {}).items() if limit != UNLIMITED}
        self.all_queues = tuple(queues or ())  # Including those without a limit.
        self.paused_groups = frozenset(paused_groups)
        self.paused_queues = frozenset(paused_queues)
        patterns = [pattern for pattern in self.groups if is_pattern(pattern)]
        # Most specific first: the longest, and then the one with the fewest wildcards.
        patterns.sort(key=lambda pattern: (-len(pattern), pattern.count("*"), pattern.count("?"), pattern))
        self._patterns = [(compile_pattern(pattern), pattern) for pattern in patterns]
        pause_patterns = sorted(filter(is_pattern, self.paused_groups))
        self._pause_patterns = {pattern: compile_pattern(pattern) for pattern in pause_patterns}
        self.of_group = lru_cache(maxsize=20_000)(self._compute_group_limit)

    @property
    def has_group_rules(self) -> bool:
        return bool(self.groups or self.paused_groups)

    def find_pattern(self, group: str) -> str | None:
        """Return the name or pattern in `groups` whose limit applies to `group`, or None."""
        if group in self.groups:
            return group
        return next((pattern for compiled, pattern in self._patterns if compiled.match(group)), None)

    def find_pauses(self, group: str) -> tuple[str, ...]:
        """Return the paused names and patterns that match `group`, its exact name first."""
        exact = [group] if group in self.paused_groups else []
        patterns = [name for name, compiled in self._pause_patterns.items() if name != group and compiled.match(group)]
        return (*exact, *patterns) if group else ()

    def _compute_group_limit(self, group: str) -> Limit:
        pattern = self.find_pattern(group) if group else None
        limit = UNLIMITED if pattern is None else self.groups[pattern]
        return limit._replace(paused=True) if self.find_pauses(group) else limit

    def of_queue(self, queue: str) -> Limit:
        limit = self.queues.get(queue, UNLIMITED)
        return limit._replace(paused=True) if queue in self.paused_queues else limit


NO_RULES = Rules()
