"""Undocumented parts of Django's template support."""

from datetime import datetime

from django.utils.timezone import template_localtime  # type: ignore[attr-defined]


def to_template_time(value: datetime) -> datetime:
    """Return `value` in the current time zone, as a template shows it. Without USE_TZ, or if naive, it is unchanged."""
    return template_localtime(value)
