"""Formats durations for messages, tables and admin pages."""

from django.utils.translation import gettext as _


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded in a single unit, such as "250 ms" or "3 h"."""
    if seconds < 1:
        return _("%(n).3g ms") % {"n": min(seconds * 1000, 999)}
    if seconds < 100:
        return _("%(n).3g s") % {"n": round(seconds, 1)}
    if seconds < 100 * 60:
        return _("%(n)d min") % {"n": round(seconds / 60)}
    if seconds < 48 * 3600:
        return _("%(n)d h") % {"n": round(seconds / 3600)}
    return _("%(n)d days") % {"n": round(seconds / 86_400)}
