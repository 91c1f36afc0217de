"""The pages of batches: the list, the progress and members of one batch, and retrying or cancelling its members."""

from contextlib import suppress

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_eddyq import control
from django_eddyq.admin.actions import ACTIONS
from django_eddyq.admin.base import POST_METHODS, Route
from django_eddyq.admin.bulk_actions import BulkOperation, BulkSection
from django_eddyq.compat.django_admin import unquote_object_id
from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.domain.jobs import UNFINISHED_STATES, State
from django_eddyq.models import Batch
from django_eddyq.tasks.enqueue.batches import get_batch

PAGE_SIZE = 50
MAX_LISTED_MEMBERS = 20
MEMBER_STATES_BY_ACTION = {"retry": [State.FAILED], "cancel": list(UNFINISHED_STATES)}


class BatchSection(BulkSection):
    permission_model = Batch

    def get_routes(self) -> list[Route]:
        return [
            Route("", "changelist", self.batches_view),
            Route("steps/", "steps", self.run_operation_view, "change", POST_METHODS),
            Route("<str:object_id>/", "change", self.batch_view),
            Route("<str:object_id>/all/", "all", self.confirm_all_view, "change"),
        ]

    def batches_view(self, request: HttpRequest) -> HttpResponse:
        try:
            page = control.batches(limit=PAGE_SIZE, cursor=request.GET.get("cursor"))
        except ValueError as error:
            return self.redirect_with_error(request, error)
        return self.render(request, "batches", {"title": _("Batches"), "auto_refresh": True, "page": page})

    def batch_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        try:
            batch = get_batch(unquote_object_id(object_id))
        except JobNotFound as error:
            return self.render_not_found(request, str(error))
        can_view_jobs = self.can_view_section(request, "job")
        context = {
            "title": _("Batch"),
            "subtitle": batch.id,
            "auto_refresh": bool(batch.pending) or not batch.is_finished,
            "batch": batch,
            "page": control.summaries(batch=batch.id, limit=MAX_LISTED_MEMBERS) if can_view_jobs else None,
        }
        return self.render(request, "batch", context)

    def confirm_all_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        action_name = request.GET.get("action", "")
        if action_name not in MEMBER_STATES_BY_ACTION:
            return self.redirect_back(request, _("Choose an action."), messages.ERROR)
        try:
            batch = get_batch(unquote_object_id(object_id))
        except JobNotFound as error:
            return self.render_not_found(request, str(error))
        filters = {"batch": batch.id, "state": MEMBER_STATES_BY_ACTION[action_name]}
        return self.render_confirmation(
            request, ACTIONS[action_name], filters, self.build_url("batch_change", batch.id)
        )

    def get_log_object_id(self, operation: BulkOperation) -> str:
        return str(operation.filters["batch"])

    def finish_operation(self, operation: BulkOperation) -> None:
        if operation.action == "cancel":
            # Running members may have added more members since the confirmation.
            with suppress(JobNotFound):
                get_batch(operation.filters["batch"]).cancel()
