"""The filter form of the job list, and the description of its values for a confirmation page."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from django_eddyq.admin.forms import Form, ParsedField
from django_eddyq.domain import values
from django_eddyq.templatetags.eddyq_admin import STATE_LABELS, format_timestamp


def _parse_state(text: str, label: str) -> str:
    state = text.lower()
    if state not in STATE_LABELS:
        raise ValueError(_("“%s” is not a state.") % text)
    return state


class LocalDateTimeField(forms.DateTimeField):
    def __init__(self, label: Any) -> None:
        super().__init__(label=label, required=False, widget=forms.TextInput({"type": "datetime-local"}))


class JobFilterForm(Form):
    """Each field has the name of a filter of `control`."""

    state = ParsedField(_parse_state, label=_("State"), widget=forms.HiddenInput())
    queue = ParsedField(values.parse_name, label=_("Queue"), datalist_id="eq-queues")
    task = ParsedField(values.parse_name, label=_("Task"), datalist_id="eq-tasks")
    group = ParsedField(values.parse_name, label=_("Group"), strip=False)
    tag = ParsedField(values.parse_name, label=_("Tag"), strip=False)
    batch = ParsedField(values.parse_name, label=_("Batch"))
    error = ParsedField(lambda text, label: text, label=_("Exception"), max_length=1100)
    since = LocalDateTimeField(_("Enqueued from"))
    until = LocalDateTimeField(_("Enqueued before"))

    def get_filters(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value}

    def get_basic_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in ("queue", "task", "group", "tag")]

    def get_advanced_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in ("batch", "error", "since", "until")]

    def has_advanced_filter(self) -> bool:
        return any(field.value() for field in self.get_advanced_fields())


def describe_filters(filters: Mapping[str, Any]) -> list[tuple[Any, str]]:
    """Return the label and the formatted value of each of `filters`, in the order of the form's fields."""
    return [
        (field.label, _format_filter_value(name, filters[name]))
        for name, field in JobFilterForm.base_fields.items()
        if name in filters
    ]


def _format_filter_value(name: str, value: Any) -> str:
    if name == "state":
        return ", ".join(str(STATE_LABELS[state]) for state in value)
    return format_timestamp(value) if isinstance(value, datetime) else str(value)
