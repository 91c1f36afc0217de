"""The pages of schedules. Any can be paused and run, and run-time ones can also be added, edited and deleted."""

from collections.abc import Callable

from django.contrib import messages
from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_eddyq import control
from django_eddyq.admin.base import FORM_METHODS, POST_METHODS, Route, get_form_data
from django_eddyq.admin.formatting import format_call
from django_eddyq.admin.forms import to_validation_error
from django_eddyq.admin.pause_section import PausableSection
from django_eddyq.admin.schedule_forms import CATCH_UP_LABELS, ScheduleForm, TimingForm, to_schedule_time_zone
from django_eddyq.compat.django_admin import quote_object_id, unquote_object_id
from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.control.actions.schedule_editing import create_schedule, update_schedule
from django_eddyq.control.inspection.schedules import ScheduleStatus, find_schedule, search_schedules
from django_eddyq.domain.errors import QueueFull
from django_eddyq.models import Schedule

PAGE_SIZE = 100
INPUT_ERRORS = (ValueError, LookupError, InvalidTask, QueueFull)


class ScheduleSection(PausableSection):
    permission_model = Schedule
    paused_message = gettext_lazy("Paused schedule “%s”.")
    resumed_message = gettext_lazy("Resumed schedule “%s”. The runs that it missed are skipped.")

    def get_routes(self) -> list[Route]:
        return [
            Route("", "changelist", self.schedules_view),
            Route("add/", "add", self.add_schedule_view, "add", FORM_METHODS),
            Route("preview/", "preview", self.preview_view, "preview"),
            Route("run/", "run", self.run_schedule_view, "change", POST_METHODS),
            # The prefix keeps a name such as ".." or "add" from resolving to another URL.
            Route("name=<str:object_id>/", "change", self.schedule_view),
            Route("name=<str:object_id>/edit/", "edit", self.edit_schedule_view, "change", FORM_METHODS),
            Route("name=<str:object_id>/delete/", "delete", self.delete_schedule_view, "delete", FORM_METHODS),
            *super().get_routes(),
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_model_permission(request, "add")

    def has_preview_permission(self, request: HttpRequest) -> bool:
        return self.has_add_permission(request) or self.has_change_permission(request)

    def get_log_object_id(self, name: str) -> str:
        return name

    def schedules_view(self, request: HttpRequest) -> HttpResponse:
        search = request.GET.get("q", "").strip()
        page = search_schedules(search, request.GET.get("cursor", ""), PAGE_SIZE)
        context = {"title": _("Schedules"), "auto_refresh": True, "search": search, "page": page}
        return self.render(request, "schedules", context)

    def schedule_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        name = unquote_object_id(object_id)
        status = find_schedule(name)
        if not status:
            return self._render_unknown_schedule(request, name)
        context = {
            "title": _("Schedule"),
            "subtitle": status.row.name,
            "auto_refresh": True,
            "status": status,
            "arguments": format_call(*status.get_masked_call()),
            "runs": to_schedule_time_zone(status.list_upcoming_runs(), status.row.timing),
            "catch_up": CATCH_UP_LABELS[status.row.catch_up],
        }
        return self.render(request, "schedule", context)

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        form = TimingForm(request.GET)
        errors = [error for field_errors in form.errors.values() for error in field_errors]
        context = {"runs": form.list_upcoming_runs(), "timing_errors": errors}
        return TemplateResponse(request, "admin/eddyq/parts/runs.html", context)

    def add_schedule_view(self, request: HttpRequest) -> HttpResponse:
        form = ScheduleForm(get_form_data(request))
        if _save_form(form, create_schedule):
            name = form.cleaned_data["name"]
            message = _("Added schedule “%s”.") % name
            self.create_log_entry(request, name, message, name, ADDITION)
            return self.redirect_back(request, message)
        return self.render(
            request, "schedule_form", {"title": _("Add schedule"), "form": form, "runs": form.list_upcoming_runs()}
        )

    def _find_editable_schedule(self, request: HttpRequest, name: str) -> ScheduleStatus | HttpResponse:
        """Return the schedule `name`, or the response to send if it does not exist or is declared in code."""
        status = find_schedule(name)
        if not status:
            return self._render_unknown_schedule(request, name)
        return self._reject_declared_schedule(request, name) if status.is_declared else status

    def edit_schedule_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        name = unquote_object_id(object_id)
        status = self._find_editable_schedule(request, name)
        if isinstance(status, HttpResponse):
            return status
        form = ScheduleForm(get_form_data(request), status)
        if _save_form(form, update_schedule):
            # Only the labels are logged, because the values may be secret.
            fields = ", ".join(str(form[field].label) for field in form.changed_data) or _("nothing")
            self.create_log_entry(request, name, _("Changed: %s.") % fields, name, CHANGE)
            return self.redirect_back(request, _("Saved schedule “%s”.") % name)
        runs = (
            form.list_upcoming_runs()
            if form.is_bound
            else to_schedule_time_zone(status.list_upcoming_runs(), status.row.timing)
        )
        context = {"title": _("Edit schedule"), "subtitle": name, "form": form, "runs": runs}
        return self.render(request, "schedule_form", context)

    def delete_schedule_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        name = unquote_object_id(object_id)
        status = self._find_editable_schedule(request, name)
        if isinstance(status, HttpResponse):
            return status
        if request.method != "POST":
            return self.render(request, "schedule_delete", {"title": _("Delete schedule"), "subtitle": name})
        control.remove_schedule(name)
        message = _("Deleted schedule “%s”.") % name
        self.create_log_entry(request, name, message, name, DELETION)
        return self.redirect_back(request, message)

    def run_schedule_view(self, request: HttpRequest) -> HttpResponse:
        name = request.POST.get("name", "")
        try:
            job = control.run_schedule(name)
        except INPUT_ERRORS as error:
            return self.redirect_with_error(request, error)
        if job.duplicate:
            message = _("No job was added for “%s”, because its previous one has not finished.") % name
        else:
            message = _("Enqueued a job for “%s”.") % name
            self.create_log_entry(request, name, message, name)
        if self.can_view_section(request, "job"):
            link = self.build_url("job_change", quote_object_id(job.id))
            message = format_html('{} <a href="{}">{}</a>', message, link, _("See the job"))
        return self.redirect_back(request, message, messages.WARNING if job.duplicate else messages.SUCCESS)

    def _render_unknown_schedule(self, request: HttpRequest, name: str) -> HttpResponse:
        return self.render_not_found(request, _("There is no schedule named “%s”.") % name)

    def _reject_declared_schedule(self, request: HttpRequest, name: str) -> HttpResponse:
        message = _("Schedule “%s” is declared in code or settings. Change it there, or pause it.") % name
        return self.redirect_back(request, message, messages.ERROR)


def _save_form(form: ScheduleForm, save: Callable[..., None]) -> bool:
    """Call `save` with the values of a valid `form`, and add any input error to it. Return whether it was saved."""
    if form.is_valid():
        try:
            save(**form.cleaned_data)
        except INPUT_ERRORS as error:
            form.add_error(None, to_validation_error(error))
    return form.is_valid()
