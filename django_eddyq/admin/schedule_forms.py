"""The forms that create and edit a run-time schedule, and preview its upcoming runs."""

import json
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.conf import settings
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_eddyq.admin.forms import Form, ParsedField, to_validation_error
from django_eddyq.conf import get_config
from django_eddyq.control.inspection.schedules import ScheduleStatus, list_task_names, list_upcoming_runs
from django_eddyq.domain import limits, values
from django_eddyq.domain.codec import Encoder, decode_value
from django_eddyq.domain.cron import Recurrence, parse_cron_expression, parse_time_zone
from django_eddyq.templatetags.eddyq_admin import format_interval

CATCH_UP_LABELS = {"latest": _("Run once"), "skip": _("Skip them"), "all": _("Run each of them")}


def _parse_interval(text: str, label: str) -> float:
    """Return the seconds in `text`, which is a number, or a duration with a unit, such as "5m"."""
    try:
        if text[-1].isalpha():
            return round(1 / limits.parse_rate(f"1/{text}", label), 6)
        return values.parse_seconds(text, label, positive=True)
    except ValueError:
        raise ValueError(gettext("Enter seconds, or a time such as 30s, 5m, 2h or 1d.")) from None


class ArgumentsField(forms.CharField):
    """Parses the tagged JSON of stored payloads, so that an edit preserves a Decimal or a datetime."""

    def __init__(self, container_type: type, type_error_message: Any, **kwargs: Any) -> None:
        super().__init__(required=False, widget=forms.Textarea({"rows": 3, "spellcheck": "false"}), **kwargs)
        self.container_type = container_type
        self.type_error_message = type_error_message

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            parsed = decode_value(json.dumps(json.loads(text))) if text else self.container_type()
        except json.JSONDecodeError as error:
            raise forms.ValidationError(gettext("This is not valid JSON: %s.") % error) from None
        except ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError:
            message = gettext('A value cannot be read. An object whose one key starts with "$" stands for a type.')
            raise forms.ValidationError(message) from None
        if not isinstance(parsed, self.container_type):
            raise forms.ValidationError(self.type_error_message)
        return parsed


def _format_json(value: Any) -> str:
    if not value:
        return ""
    encoded = Encoder(values.MAX_COUNT).encode(value)
    return json.dumps(json.loads(encoded), ensure_ascii=False)


class TimingForm(Form):
    cron = ParsedField(
        parse_cron_expression,
        label=_("Cron"),
        help_text=_("Minute, hour, day, month and weekday: 0 3 * * * is every night at three."),
    )
    every = ParsedField(_parse_interval, label=_("Or every"), help_text=_("Such as 30s, 5m, 2h or 1d."))
    timezone = ParsedField(parse_time_zone, label=_("Time zone"), help_text=_("For cron. Such as Europe/Paris."))

    recurrence: Recurrence | None = None  # Set by `clean` if the three fields are valid.

    def clean(self) -> None:
        if self.errors.keys() & TimingForm.base_fields.keys():
            return
        cron, every, zone = (self.cleaned_data[name] for name in TimingForm.base_fields)
        if (cron is None) == (every is None):
            return self.add_error("cron", gettext("Give either a cron expression or an interval."))
        try:
            self.recurrence = Recurrence.create_validated(cron, every, zone or settings.TIME_ZONE or "UTC", "latest")
        except ValueError as error:
            self.add_error("every", to_validation_error(error))

    def list_upcoming_runs(self) -> list[datetime]:
        if not self.recurrence:
            return []
        return to_schedule_time_zone(list_upcoming_runs(self.recurrence), self.recurrence)


def to_schedule_time_zone(runs: list[datetime], recurrence: Recurrence) -> list[datetime]:
    return [run.astimezone(ZoneInfo(recurrence.timezone)) for run in runs]


class ScheduleForm(TimingForm):
    """Each field has the name of a parameter of `create_schedule`."""

    name = ParsedField(values.parse_name, label=_("Name"), required=True)
    task = forms.ChoiceField(label=_("Task"))
    args = ArgumentsField(
        list,
        _('Enter a JSON list, such as [7, "eu"].'),
        label=_("Arguments"),
        help_text=_('A JSON list, such as [7, "eu"].'),
    )
    kwargs = ArgumentsField(
        dict,
        _('Enter a JSON object, such as {"days": 30}.'),
        label=_("Keyword arguments"),
        help_text=_('A JSON object, such as {"days": 30}. Leave ******** as it is to keep a secret.'),
    )
    queue = forms.ChoiceField(label=_("Queue"), required=False)
    catch_up = forms.ChoiceField(
        label=_("Missed runs"),
        choices=CATCH_UP_LABELS.items(),
        help_text=_("What to do about the runs that fell due while no scheduler was running."),
    )
    overlap = forms.BooleanField(
        label=_("Overlap"),
        required=False,
        initial=True,
        help_text=_("Enqueue a job even if the previous one has not finished."),
    )

    def __init__(self, data: Any, status: ScheduleStatus | None = None) -> None:
        super().__init__(data, initial=_get_initial_values(status) if status else {"timezone": settings.TIME_ZONE})
        tasks = set(list_task_names())
        queues = set(get_config().queues)
        if status:
            # These remain choices even if they are no longer declared, or saving would silently select others.
            tasks.add(status.row.task)
            queues.add(status.queue)
        self._set_choices("task", "---------", tasks)
        self._set_choices("queue", gettext("The task's own"), queues)
        self.fields["name"].disabled = status is not None

    def _set_choices(self, name: str, blank_label: str, choices: set[str]) -> None:
        field: Any = self.fields[name]
        field.choices = [("", blank_label), *((choice, choice) for choice in sorted(choices))]

    def get_call_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in ("name", "task", "args", "kwargs", "queue")]

    def get_timing_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in TimingForm.base_fields]

    def get_policy_fields(self) -> list[forms.BoundField]:
        return [self["catch_up"], self["overlap"]]


def _get_initial_values(status: ScheduleStatus) -> dict[str, Any]:
    row = status.row
    args, kwargs, _names = status.get_masked_call()
    return {
        **{name: getattr(row, name) for name in ("name", "task", "cron", "timezone", "catch_up", "overlap")},
        "every": format_interval(row.every) if row.every else "",
        "queue": status.queue,
        "args": _format_json(args),
        "kwargs": _format_json(kwargs),
    }
