"""Filters and tags that format times, counts and limits. Django imports this even if the admin is not installed."""

import math
from datetime import datetime

from django import template
from django.template.defaultfilters import floatformat
from django.utils.formats import date_format
from django.utils.html import format_html, format_html_join
from django.utils.timezone import now
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_eddyq.compat.django_templates import to_template_time
from django_eddyq.control import formatting
from django_eddyq.domain.limits import Limit
from django_eddyq.domain.values import MICROS_PER_SECOND

register = template.Library()

STATE_LABELS = {
    "scheduled": gettext_lazy("Scheduled"),
    "waiting": gettext_lazy("Waiting"),
    "ready": gettext_lazy("Ready"),
    "running": gettext_lazy("Running"),
    "succeeded": gettext_lazy("Succeeded"),
    "failed": gettext_lazy("Failed"),
    "cancelled": gettext_lazy("Cancelled"),
}
SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@register.filter(name="number")
def format_number(value: float, at_least: bool = False) -> str:
    """Return `value` with thousands separators, and with a "+" if it is a lower bound."""
    return floatformat(value, "-1g") + ("+" if at_least else "")


@register.filter(name="duration")
def format_duration(seconds: float | None) -> str:
    return "—" if seconds is None else formatting.format_duration(max(seconds, 0))


@register.filter(name="interval")
def format_interval(micros: int) -> str:
    """Return `micros` without rounding, in the syntax of the schedule form, such as "5m"."""
    for unit, seconds in reversed(SECONDS_BY_UNIT.items()):
        count, remainder = divmod(micros, seconds * MICROS_PER_SECOND)
        if remainder == 0:
            return f"{count}{unit}"
    return f"{micros / MICROS_PER_SECOND}s"


@register.filter(name="class_name")
def get_class_name(class_path: str) -> str:
    return class_path.rpartition(".")[2]


@register.filter(name="task_name")
def format_task_name(path: str) -> str:
    """Return HTML for the dotted `path`, with its last segment emphasized, and a line break allowed after each dot."""
    *modules, name = path.split(".")
    return format_html('<span class="eq-module">{}</span>{}', format_html_join("", "{}.<wbr>", zip(modules)), name)


@register.filter(name="timestamp")
def format_timestamp(value: datetime) -> str:
    local_time = to_template_time(value)
    return f"{date_format(local_time, 'DATE_FORMAT')}, {date_format(local_time, 'H:i:s T')}".strip()


@register.filter(name="relative_time")
def format_relative_time(value: datetime | None) -> str:
    """Return a <time> element, such as "5 min ago" or "in 2 h", with the exact time as its tooltip."""
    if value is None:
        return "—"
    age_seconds = now().timestamp() - value.timestamp()
    if abs(age_seconds) < 1:
        text = _("now")
    elif age_seconds > 0:
        text = _("%s ago") % format_duration(round(age_seconds))
    else:
        text = _("in %s") % format_duration(round(-age_seconds))
    return format_html('<time datetime="{}" title="{}">{}</time>', value.isoformat(), format_timestamp(value), text)


@register.filter(name="rate")
def format_rate(per_second: float | None) -> str:
    """Return the rate in the syntax of the limit form, such as "100/m", as a whole number if any unit allows that."""
    if per_second is None:
        return ""
    for unit, seconds in SECONDS_BY_UNIT.items():
        count = per_second * seconds
        if math.isclose(count, round(count)):
            return f"{round(count)}/{unit}"
    return f"{per_second:.12g}/s" if per_second > 1 else f"1/{1 / per_second:.12g}s"


@register.filter(name="limit_summary")
def format_limit(limit: Limit) -> str:
    parts = []
    if limit.ordered:
        parts.append(_("one at a time, in order"))
    elif limit.concurrency:
        parts.append(_("%s at a time") % format_number(limit.concurrency))
    if limit.rate:
        parts.append(format_rate(limit.rate))
    if limit.burst:
        parts.append(_("bursts of %s") % format_number(limit.burst))
    return ", ".join(parts) or _("No limit")


@register.simple_tag(name="state_badge")
def render_state_badge(state: str) -> str:
    return format_html('<span class="eq-badge eq-{}">{}</span>', state, STATE_LABELS.get(state, state))


@register.simple_tag(name="meter")
def render_meter(total: float | None, **values_by_style: float) -> str:
    """Return a stacked bar with a segment of CSS class eq-<style> for each value, in proportion to `total`.

    It is SVG because a strict Content-Security-Policy forbids a width in a style attribute.
    """
    if not total:
        return ""
    segments = []
    x = 0.0
    for style, value in values_by_style.items():
        # At least 1%, so that a small value is visible.
        width = min(max(100 * value / total, 1), 100) if value > 0 else 0
        segments.append((style, f"{min(x, 100 - width):.1f}", f"{width:.1f}"))
        x += width
    rects = format_html_join("", '<rect class="eq-{}" x="{}%" width="{}%" height="100%"/>', segments)
    return format_html('<svg class="eq-meter" aria-hidden="true">{}</svg>', rects)
