"""Converts the stores' timestamps to Django's datetimes."""

from datetime import datetime

from django.conf import settings

from django_eddyq.domain import values


def to_django_datetime(micros: int) -> datetime:
    """Convert microseconds since 1970 to a datetime like timezone.now(): aware if USE_TZ, otherwise naive and local."""
    if settings.USE_TZ:
        return values.from_micros(micros)
    seconds, microsecond = divmod(micros, values.MICROS_PER_SECOND)
    # Unlike astimezone(), fromtimestamp() sets `fold` in the hour that repeats when daylight saving time ends.
    return datetime.fromtimestamp(seconds).replace(microsecond=microsecond)
