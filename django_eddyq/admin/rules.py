"""The pages of rules: the list of limits and pauses, and the form that sets the limit of a group pattern."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_eddyq import control
from django_eddyq.admin.base import FORM_METHODS, POST_METHODS, Route, Section, get_form_data
from django_eddyq.admin.forms import Form, ParsedField, to_validation_error
from django_eddyq.compat.django_admin import unquote_object_id
from django_eddyq.control.inspection.rules import list_paused_groups
from django_eddyq.domain import limits, values
from django_eddyq.models import Rule
from django_eddyq.templatetags.eddyq_admin import format_limit, format_rate


class LimitForm(Form):
    pattern = ParsedField(
        values.parse_name,
        required=True,
        label=gettext_lazy("Groups"),
        help_text=gettext_lazy("A group's name, or a pattern such as tenant:*. Each group gets the whole limit."),
    )
    concurrency = ParsedField(
        values.parse_count, label=gettext_lazy("Concurrency"), help_text=gettext_lazy("How many jobs may run at once.")
    )
    rate = ParsedField(
        limits.parse_rate,
        label=gettext_lazy("Rate"),
        help_text=gettext_lazy("How often a job may start, such as 10/s, 100/m or 5/30s."),
    )
    burst = ParsedField(
        values.parse_count,
        label=gettext_lazy("Burst"),
        help_text=gettext_lazy("How many jobs may start together after a quiet time. It needs a rate."),
    )
    ordered = forms.BooleanField(
        required=False,
        label=gettext_lazy("Ordered"),
        help_text=gettext_lazy("Run one job at a time, in the order of enqueueing."),
    )


class RuleSection(Section):
    permission_model = Rule

    def get_routes(self) -> list[Route]:
        return [
            Route("", "changelist", self.rules_view),
            Route("add/", "add", self.add_limit_view, "change", FORM_METHODS),
            Route("remove/", "remove", self.remove_limit_view, "change", POST_METHODS),
            # The prefix keeps a name such as ".." or "add" from resolving to another URL.
            Route("name=<str:object_id>/", "change", self.edit_limit_view, "change", FORM_METHODS),
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_change_permission(request)

    def rules_view(self, request: HttpRequest) -> HttpResponse:
        current_rules = control.rules()
        context = {
            "title": _("Rules"),
            "limits": control.limits(),
            "paused_queues": sorted(current_rules.paused_queues),
            "paused_groups": list_paused_groups(),
        }
        return self.render(request, "rules", context)

    def add_limit_view(self, request: HttpRequest) -> HttpResponse:
        group = request.GET.get("group", "")
        form = _build_limit_form(request, group, control.rules().of_group(group))
        if form.is_valid() and _find_limit_rule(form.cleaned_data["pattern"]):
            form.add_error("pattern", _("There is already a limit for these groups. Edit that one."))
        return self._process_form(request, form, ADDITION, {"title": _("Add limit")})

    def edit_limit_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        pattern = unquote_object_id(object_id)
        rule = _find_limit_rule(pattern)
        if not rule:
            return self.render_not_found(request, _("There is no limit for “%s”.") % pattern)
        form = _build_limit_form(request, pattern, rule.limit)
        form.fields["pattern"].disabled = True
        return self._process_form(request, form, CHANGE, {"title": _("Limit"), "subtitle": pattern, "rule": rule})

    def _process_form(self, request: HttpRequest, form: LimitForm, flag: int, context: dict[str, Any]) -> HttpResponse:
        if form.is_valid():
            options = dict(form.cleaned_data)
            pattern = options.pop("pattern")
            try:
                control.set_limit(pattern, **options)
            except ValueError as error:
                form.add_error(None, to_validation_error(error))
            else:
                params = {"pattern": pattern, "limit": format_limit(limits.Limit(**options))}
                message = _("Set the limit for “%(pattern)s”: %(limit)s.") % params
                self.create_log_entry(request, pattern, message, pattern, flag)
                return self.redirect_back(request, message)
        return self.render(request, "limit_form", {"form": form, **context})

    def remove_limit_view(self, request: HttpRequest) -> HttpResponse:
        pattern = request.POST.get("name", "")
        rule = _find_limit_rule(pattern)
        if not rule or not control.remove_limit(pattern):
            return self.redirect_back(request, _("No limit for “%s” was set at run time.") % pattern, messages.WARNING)
        params = {"pattern": pattern, "limit": format_limit(rule.limit)}
        message = _("Removed the limit for “%(pattern)s”, which was: %(limit)s.") % params
        self.create_log_entry(request, pattern, message, pattern, DELETION)
        if rule.in_settings:
            message += " " + _("The one in the settings applies again.")
        return self.redirect_back(request, message)


def _find_limit_rule(pattern: str) -> control.LimitRule | None:
    return next((rule for rule in control.limits() if rule.pattern == pattern), None)


def _build_limit_form(request: HttpRequest, pattern: str, limit: limits.Limit) -> LimitForm:
    initial = {**limit._asdict(), "pattern": pattern, "rate": format_rate(limit.rate)}
    return LimitForm(get_form_data(request), initial=initial)
