"""Cron ticks, compared with a test oracle that checks every minute and does not use croniter."""

import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from django_eddyq.domain.cron import Recurrence
from django_eddyq.domain.values import MICROS_PER_SECOND, from_micros, to_micros

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
FIELD_BOUNDS = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)]
OFFSET_CHANGES = [
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Europe/Dublin", "2024-10-27"),
    ("Australia/Lord_Howe", "2024-04-07"),  # By half an hour.
    ("Australia/Lord_Howe", "2024-10-06"),
    ("America/Havana", "2024-03-10"),  # No midnight.
    ("America/Havana", "2024-11-03"),  # Two midnights.
    ("America/Sao_Paulo", "2018-02-17"),  # From midnight back into the day before.
    ("Antarctica/Troll", "2024-10-27"),  # By two hours.
    ("Pacific/Chatham", "2024-09-29"),  # At 02:45.
    ("Pacific/Apia", "2011-12-30"),  # A whole day is skipped.
    ("Asia/Kathmandu", "2024-02-29"),  # No change.
]


def create_recurrence(cron, zone="UTC", catch_up="all"):
    return Recurrence.create_validated(cron, None, zone, catch_up)


def list_ticks(recurrence, start, end):
    tick, ticks = to_micros(start) - 1, []
    while (tick := recurrence.get_next_tick(tick)) < to_micros(end):
        ticks.append(from_micros(tick))
    return ticks


@cache
def list_minutes(zone, day):
    """Return each minute of the five days around `day`, as a UTC datetime and a naive local one."""
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - 2 * DAY
    instants = (start + n * MINUTE for n in range(5 * 1440))
    return [(instant, instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for instant in instants]


def compute_expected_ticks(fields, timeline):
    minutes, hours, days, months, weekdays = (allowed for _, allowed in fields)
    is_either_day_enough = fields[2][0] != "*" and fields[4][0] != "*"

    def matches(local_time):
        if local_time.minute not in minutes or local_time.hour not in hours or local_time.month not in months:
            return False
        return (any if is_either_day_enough else all)([local_time.day in days, local_time.isoweekday() % 7 in weekdays])

    if len(hours) == 24:
        return [instant for instant, local_time in timeline if matches(local_time)]
    ticks, latest_local_time = [], timeline[0][1] - MINUTE
    for instant, local_time in timeline:
        is_due = False
        while latest_local_time < local_time:
            latest_local_time += MINUTE
            is_due |= matches(latest_local_time)
        ticks += [instant] * is_due
    return ticks


def generate_field(rng, low, high, likely_values):
    """Return the text of a random cron field, and the values that it allows."""

    def generate_part():
        first = rng.choice([*likely_values, rng.randint(low, high)])
        last, step = rng.choice([first, rng.randint(first, high)]), rng.randint(2, high)
        return rng.choice(
            [
                (f"{first}", [first]),
                (f"{first}", [first]),
                (f"{first}-{last}", range(first, last + 1)),
                (f"{first}-{last}/{step}", range(first, last + 1, step)),
                (f"{first}/{step}", range(first, high + 1, step)),
            ]
        )

    parts = [generate_part() for _ in range(rng.choice([1, 1, 2]))]
    return ",".join(text for text, _ in parts), {value for _, allowed in parts for value in allowed}


def generate_fields(rng, day):
    likely_values = [(0, 15, 30, 45, 59), (0, 1, 2, 3, 23), (day.day,), (day.month,), (day.isoweekday() % 7,)]
    fields = []
    for (low, high), values, star_probability in zip(FIELD_BOUNDS, likely_values, (0, 0.4, 0.6, 0.7, 0.7), strict=True):
        text, allowed = generate_field(rng, low, high, values)
        # Crons disagree on whether a day field that lists every value counts as a star.
        is_star = rng.random() < star_probability or len(allowed) > high - low
        fields.append(("*", set(range(low, high + 1))) if is_star else (text, allowed))
    return fields


@pytest.mark.parametrize(("zone", "day"), OFFSET_CHANGES)
def test_ticks_agree_with_the_oracle(zone, day):
    rng, minutes = random.Random(zone + day), list_minutes(zone, day)
    start, end = minutes[0][0], minutes[-1][0] + MINUTE
    for _ in range(25):
        fields = generate_fields(rng, datetime.fromisoformat(day))
        cron = " ".join(text for text, _ in fields)
        expected = compute_expected_ticks(fields, minutes)
        if len(expected) > 250 or not expected:
            continue
        recurrence = create_recurrence(cron, zone, "latest")
        assert list_ticks(recurrence, start, end) == expected, cron
        ticks = list(map(to_micros, expected))
        for before, after in rng.sample(list(pairwise(ticks)), min(3, len(ticks) - 1)):
            now = rng.randrange(before, after)
            assert recurrence.get_due_ticks(ticks[0], now) == ([before], after), cron
            assert recurrence.get_next_tick(now) == after, cron


@pytest.mark.parametrize(("zone", "day"), OFFSET_CHANGES)
def test_a_yearly_day_of_hourly_ticks_is_found_from_months_away(zone, day):
    date, minutes = datetime.fromisoformat(day), list_minutes(zone, day)
    expected = [
        instant for instant, local_time in minutes if local_time.date() == date.date() and local_time.minute == 15
    ]
    recurrence = create_recurrence(f"15 * {date.day} {date.month} *", zone)
    for days in (30, 150, 270, 350):
        assert list_ticks(recurrence, minutes[0][0] - days * DAY, minutes[-1][0]) == expected


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/20 * * * * *", ["01 00:00:00", "01 00:00:20", "01 00:00:40"]),
        ("0 */5 * * * *", ["01 00:00:00", "01 00:05:00", "01 00:10:00"]),
        ("59/15 * * * * *", ["01 00:00:59", "01 00:01:59", "01 00:02:59"]),
        (" @Daily ", ["01 00:00:00", "02 00:00:00", "03 00:00:00"]),
        ("@weekly", ["03 00:00:00", "10 00:00:00", "17 00:00:00"]),
        ("0 9 * * MON-FRI", ["01 09:00:00", "04 09:00:00", "05 09:00:00"]),
        ("0 9 * * 6-7", ["02 09:00:00", "03 09:00:00", "09 09:00:00"]),
        ("0 9 * * sat/2", ["02 09:00:00", "09 09:00:00", "16 09:00:00"]),
        ("0 9 * * sun-0", ["03 09:00:00", "10 09:00:00", "17 09:00:00"]),
        ("0 9 * * 0-7", ["01 09:00:00", "02 09:00:00", "03 09:00:00"]),
        # Both day fields must match if either starts with a star, and otherwise one is enough.
        ("0 0 */2 * mon", ["11 00:00:00", "25 00:00:00", "01 00:00:00"]),
        ("0 0 0 */2 * mon", ["11 00:00:00", "25 00:00:00", "01 00:00:00"]),
        ("0 0 1-7 * */7", ["03 00:00:00", "07 00:00:00", "07 00:00:00"]),
        ("0 0 */1 * mon", ["04 00:00:00", "11 00:00:00", "18 00:00:00"]),
        ("0 0 1-31/2 * mon", ["01 00:00:00", "03 00:00:00", "04 00:00:00"]),
        ("0 0 1-31 * mon", ["01 00:00:00", "02 00:00:00", "03 00:00:00"]),
        ("0 0 L * *", ["31 00:00:00", "28 00:00:00", "31 00:00:00"]),
    ],
)
def test_other_ways_to_write_an_expression(cron, expected):
    tick, ticks = to_micros(datetime(2027, 1, 1, tzinfo=UTC)) - 1, []
    for _ in expected:
        tick = create_recurrence(cron).get_next_tick(tick)
        ticks.append(f"{from_micros(tick):%d %T}")
    assert ticks == expected


def test_years_of_missed_ticks_are_not_iterated():
    now = to_micros(datetime(2027, 1, 1, tzinfo=UTC))
    assert create_recurrence("* * * * * *", "Europe/Paris", "latest").get_due_ticks(0, now + 5) == (
        [now],
        now + MICROS_PER_SECOND,
    )
