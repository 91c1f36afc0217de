"""Helpers for tests of schedules."""

from datetime import datetime

from django_eddyq.domain.values import MICROS_PER_SECOND, to_micros
from django_eddyq.stores.registry import get_database_store
from django_eddyq.testing.clock import advance_clock

TICK_TASK_NAME = "tests.testapp.schedule_tasks.tick"
HOUR = 3600
DAY = 24 * HOUR


def set_clock(iso_time):
    advance_clock(to_micros(datetime.fromisoformat(iso_time)) - get_database_store().get_time())


def advance_seconds(seconds):
    """Advance the stores' clock without firing any schedule."""
    advance_clock(int(seconds * MICROS_PER_SECOND))


def get_tick_times(ledger, **data):
    """Return the `scheduled_for` of every run so far, sorted, in microseconds since 1970."""
    return sorted(to_micros(datetime.fromisoformat(entry.data["at"])) for entry in ledger.get_entries("tick", **data))
