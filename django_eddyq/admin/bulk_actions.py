"""Confirms an action on all matching jobs, and then runs it over a series of short requests."""

from dataclasses import asdict, dataclass
from datetime import datetime
from time import monotonic
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from django_eddyq import control
from django_eddyq.admin.actions import ACTIONS, Action
from django_eddyq.admin.base import Section
from django_eddyq.admin.job_filters import describe_filters

SECONDS_PER_REQUEST = 2.0
SIGNATURE_MAX_AGE_SECONDS = 3600


@dataclass
class BulkOperation:
    """A confirmed action and its progress. Each request passes it to the next in a signed hidden field."""

    action: str  # A key of ACTIONS.
    filters: dict[str, Any]
    filter_summary: str
    expected_count: int | None  # None if only a lower bound is known.
    changed_count: int = 0
    cursor: str | None = None  # Of `control.steer_in_steps`.
    log_entry_id: int | None = None


class BulkSection(Section):
    """A section with bulk actions. A subclass must route the name "steps" to `run_operation_view`."""

    def render_confirmation(
        self, request: HttpRequest, action: Action, filters: dict[str, Any], back_url: str
    ) -> HttpResponse:
        # The confirmation does not cover jobs that are enqueued while the user reads it.
        now = timezone.now()
        filters = filters | {"until": min(filters.get("until", now), now)}
        count = control.count(**filters)
        descriptions = describe_filters(filters)
        json_filters = {
            name: value.isoformat() if isinstance(value, datetime) else value for name, value in filters.items()
        }
        operation = BulkOperation(
            action=action.name,
            filters=json_filters,
            filter_summary="; ".join(f"{label}: {text}" for label, text in descriptions),
            expected_count=None if count.at_least else count.number,
        )
        context = {"count": count, "filters": descriptions, "next": back_url}
        return self._render_operation(request, "confirm_all", operation, context)

    def run_operation_view(self, request: HttpRequest) -> HttpResponse:
        """Run the posted operation for about SECONDS_PER_REQUEST. If incomplete, render a form that resumes it."""
        signed_operation = request.POST.get("operation", "")
        try:
            fields = signing.loads(signed_operation, salt=self._salt, max_age=SIGNATURE_MAX_AGE_SECONDS)
        except signing.BadSignature:
            return self.redirect_back(request, _("That confirmation has expired. Start again."), messages.ERROR)
        operation = BulkOperation(**fields)
        action = ACTIONS[operation.action]
        self.require_permission(request, action.permission)
        # Logged first, so that there is an entry even if the process is killed during this request.
        operation.log_entry_id = operation.log_entry_id or self.create_log_entry(
            request,
            f"{action.bulk_label}: {operation.filter_summary}",
            operation.filter_summary,
            self.get_log_object_id(operation),
            DELETION if action.name == "delete" else CHANGE,
        )
        try:
            self._run_until_deadline(operation)
        finally:
            result = action.format_result(operation.changed_count)
            summary = f"{result} {operation.filter_summary}"
            LogEntry.objects.filter(pk=operation.log_entry_id).update(change_message=summary)
        if operation.cursor:
            context = {"result_message": result, "next": self.get_next_url(request)}
            return self._render_operation(request, "progress", operation, context)
        return self.redirect_back(request, result, messages.SUCCESS if operation.changed_count else messages.WARNING)

    def get_log_object_id(self, operation: BulkOperation) -> str | None:
        """Return the id of the object that the log entry links to, if any."""
        return None

    def finish_operation(self, operation: BulkOperation) -> None:
        """Hook that runs after the last chunk of `operation`."""

    def _run_until_deadline(self, operation: BulkOperation) -> None:
        deadline = monotonic() + SECONDS_PER_REQUEST
        control_action = ACTIONS[operation.action].control_action
        for step in control.steer_in_steps(control_action, cursor=operation.cursor, **operation.filters):
            operation.changed_count += step.changed
            operation.cursor = step.cursor
            if step.cursor and monotonic() >= deadline:
                return
        self.finish_operation(operation)

    @property
    def _salt(self) -> str:
        # It differs by section, because each section requires different permissions.
        return f"django_eddyq.admin.{self.opts.model_name}"

    def _render_operation(
        self, request: HttpRequest, template: str, operation: BulkOperation, context: dict[str, Any]
    ) -> HttpResponse:
        action = ACTIONS[operation.action]
        base_context = {
            "title": action.bulk_label,
            "action": action,
            "operation": operation,
            "signed_operation": signing.dumps(asdict(operation), salt=self._salt, compress=True),
            "run_url": self.build_url(f"{self.opts.model_name}_steps"),
        }
        return self.render(request, template, base_context | context)
