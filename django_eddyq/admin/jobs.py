"""The pages of jobs: the filtered list, the failures by cause, the details of one job, and the actions on them."""

from datetime import datetime
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_eddyq import control
from django_eddyq.admin.actions import ACTIONS, Action
from django_eddyq.admin.base import POST_METHODS, Route
from django_eddyq.admin.bulk_actions import BulkSection
from django_eddyq.admin.formatting import format_call, format_value
from django_eddyq.admin.job_filters import JobFilterForm
from django_eddyq.admin.state_counts import list_state_counts, sum_queue_stats
from django_eddyq.compat.django_admin import quote_object_id, unquote_object_id
from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.control.inspection.schedules import list_task_names
from django_eddyq.domain.jobs import FINISHED_STATES, State
from django_eddyq.domain.values import sanitize_text
from django_eddyq.models import Job
from django_eddyq.tasks.results.handle import get_job

PAGE_SIZE = 50
MAX_LISTED_LOG_ENTRIES = 10
# The codes of the reasons that the page shows as a warning.
BLOCKING_REASON_CODES = (
    "paused",
    "capped",
    "out_of_tokens",
    "held",
    "no_worker",
    "unknown_task",
    "worker_lost",
    "store_down",
)


class JobSection(BulkSection):
    permission_model = Job

    def get_routes(self) -> list[Route]:
        return [
            Route("", "changelist", self.jobs_view),
            Route("failures/", "failures", self.failures_view),
            # These three views also require the permission of the requested action.
            Route("act/", "act", self.apply_action_view, methods=POST_METHODS),
            Route("all/", "all", self.confirm_all_view),
            Route("steps/", "steps", self.run_operation_view, methods=POST_METHODS),
            Route("<str:object_id>/", "change", self.job_view),
        ]

    def jobs_view(self, request: HttpRequest) -> HttpResponse:
        if job_id := request.GET.get("id", "").strip():
            return self._redirect_to_job(request, job_id)
        form = JobFilterForm(request.GET)
        queues = control.overview().queues
        context = {"title": _("Jobs"), "form": form, "queues": queues, "tasks": list_task_names()}
        if not form.is_valid():
            return self.render(request, "jobs", context)
        filters = form.get_filters()
        cursor = request.GET.get("cursor")
        try:
            page = control.summaries(limit=PAGE_SIZE, cursor=cursor, **filters)
        except ValueError as error:
            return self.redirect_with_error(request, error)
        state = filters.get("state")
        selected_queues = [queue for queue in queues if filters.get("queue") in (None, queue.name)]
        tabs = list_state_counts(sum_queue_stats(selected_queues))
        # The tabs' counts come from the queues' statistics, which no other filter applies to.
        show_tab_counts = filters.keys() <= {"state", "queue"}
        if not cursor and not page.cursor:
            count = control.Count(len(page), False)
        elif show_tab_counts:
            selected_tabs = [tab for tab in tabs if state in (None, tab.state)]
            count = control.Count(sum(tab.number for tab in selected_tabs), any(tab.at_least for tab in selected_tabs))
        else:
            count = control.count(**filters)
        context |= {
            # On a later or a partial page, each refresh would repeat a long scan.
            "auto_refresh": not cursor and not page.partial,
            "state": state,
            "is_filtered": bool(filters.keys() - {"state"}),
            "tabs": tabs,
            "show_tab_counts": show_tab_counts,
            "page": page,
            "count": count,
            "actions": self._list_available_actions(request, state),
        }
        return self.render(request, "jobs", context)

    def _redirect_to_job(self, request: HttpRequest, job_id: str) -> HttpResponse:
        try:
            return HttpResponseRedirect(self.build_url("job_change", quote_object_id(get_job(job_id).id)))
        except JobNotFound as error:
            return self.redirect_with_error(request, error)

    def _list_available_actions(self, request: HttpRequest, state: str | None) -> list[Action]:
        """Return the actions that the user may apply to jobs in `state`, where None is the tab of all states."""
        if state:
            actions = [action for action in ACTIONS.values() if state in action.states]
        else:
            # "Run now" and "Release" each apply to one state, and are offered only on its tab.
            actions = [action for action in ACTIONS.values() if len(action.states) > 1]
        permissions = self.get_permissions_by_section(request)["job"]
        return [action for action in actions if permissions[action.permission]]

    def failures_view(self, request: HttpRequest) -> HttpResponse:
        queue = request.GET.get("queue") or None
        try:
            groups = control.failures(queue)
        except ValueError as error:
            return self.redirect_with_error(request, error)
        context = {
            "title": _("Failures by cause"),
            "auto_refresh": True,
            "queue": queue,
            "groups": groups,
            "total_count": sum(group.count for group in groups),
        }
        return self.render(request, "failures", context)

    def job_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        try:
            job = control.details(unquote_object_id(object_id))
        except JobNotFound as error:
            return self.render_not_found(request, str(error))
        is_lost = any(reason.code == "worker_lost" for reason in job.reasons)
        actions = [
            action for action in self._list_available_actions(request, job.state) if is_lost or action.name != "release"
        ]
        log_entries = LogEntry.objects.filter(content_type=self.get_content_type(), object_id=job.id)
        context = {
            "title": _("Job"),
            "subtitle": job.task,
            "auto_refresh": job.state not in FINISHED_STATES,
            "job": job,
            "is_blocked": any(reason.code in BLOCKING_REASON_CODES for reason in job.reasons),
            "arguments": format_call(job.args, job.kwargs, job.parameters),
            "result": format_value(job.result),
            "metadata": format_value(job.metadata) if job.metadata else "",
            "progress_message": sanitize_text(job.progress.message, 1000) if job.progress else "",
            "attempts": _list_attempts(job),
            "actions": actions,
            "log_entries": log_entries.select_related("user")[:MAX_LISTED_LOG_ENTRIES],
        }
        return self.render(request, "job", context)

    def apply_action_view(self, request: HttpRequest) -> HttpResponse:
        """Apply the posted `action` to each posted job `id`."""
        action = ACTIONS.get(request.POST.get("action", ""))
        if not action:
            return self.redirect_back(request, _("Choose an action."), messages.ERROR)
        self.require_permission(request, action.permission)
        ids = list(dict.fromkeys(request.POST.getlist("id")))
        if not ids:
            return self.redirect_back(request, _("Select some jobs first."), messages.WARNING)
        if action.name == "delete" and not request.POST.get("confirmed"):
            return self._render_delete_confirmation(request, ids)
        changed_count = sum(self._apply_action(request, action, job_id) for job_id in ids)
        if changed_count < len(ids):
            self.message_user(request, _format_unchanged_warning(action, len(ids) - changed_count), messages.WARNING)
        if changed_count:
            return self.redirect_back(request, action.format_result(changed_count))
        return HttpResponseRedirect(self.get_next_url(request))

    def _apply_action(self, request: HttpRequest, action: Action, job_id: str) -> bool:
        """Apply `action` to the job and log it. Return False if the job is gone or its state does not allow it."""
        try:
            job = get_job(job_id)
        except JobNotFound:
            return False
        # "Retry" and "Run now" are the same store operation, but "Retry" must not run the selected scheduled jobs.
        if job.state not in action.states or not control.steer(action.control_action, [job.id]):
            return False
        flag = DELETION if action.name == "delete" else CHANGE
        self.create_log_entry(request, f"{job.task_name} {job.id}", str(action.label), job.id, flag)
        return True

    def _render_delete_confirmation(self, request: HttpRequest, ids: list[str]) -> HttpResponse:
        back_url = self.get_next_url(request)
        # A deleted job has no page to go back to.
        is_from_job_page = back_url == self.build_url("job_change", quote_object_id(ids[0]) or "-")
        context = {
            "title": ngettext("Delete %d job?", "Delete %d jobs?", len(ids)) % len(ids),
            "action": ACTIONS["delete"],
            "ids": ids,
            "back_url": back_url,
            "next": "" if is_from_job_page else back_url,
        }
        return self.render(request, "confirm_delete", context)

    def confirm_all_view(self, request: HttpRequest) -> HttpResponse:
        action = ACTIONS.get(request.GET.get("action", ""))
        form = JobFilterForm(request.GET)
        if not action:
            return self.redirect_back(request, _("Choose an action."), messages.ERROR)
        self.require_permission(request, action.permission)
        back_url = self.build_url("job_changelist", **{name: request.GET.get(name) for name in form.fields})
        if not form.is_valid():
            return HttpResponseRedirect(back_url)
        filters = form.get_filters()
        state = filters.get("state")
        if state and state not in action.states:
            return self.redirect_back(request, _("That cannot be done to jobs in this state."), messages.ERROR)
        if state:
            states = [state]
        elif action.name == "retry":
            # Cancelled jobs were stopped deliberately, so they are retried only from their own tab.
            states = [State.FAILED]
        else:
            states = list(action.states)
        return self.render_confirmation(request, action, filters | {"state": states}, back_url)


def _format_unchanged_warning(action: Action, count: int) -> str:
    if action.name == "release":
        return ngettext("%d job is not held by a lost worker.", "%d jobs are not held by a lost worker.", count) % count
    message = ngettext(
        "%d job was left as it is: it is gone, or its state does not allow this.",
        "%d jobs were left as they are: they are gone, or their state does not allow this.",
        count,
    )
    return message % count


def _get_elapsed_seconds(start: datetime | None, end: datetime | None) -> float | None:
    return end.timestamp() - start.timestamp() if start and end else None


def _list_attempts(job: control.JobDetails) -> list[dict[str, Any]]:
    """Return the job's attempts, latest first: the failed ones in its history, and a running or succeeded one."""
    attempts = [
        {
            **vars(entry),
            "state": State.FAILED,
            "seconds": _get_elapsed_seconds(entry.started_at, entry.finished_at),
        }
        for entry in job.history
    ]
    if job.state in (State.RUNNING, State.SUCCEEDED) and job.started_at:
        attempts.append(
            {
                "attempt": job.attempts,
                "state": job.state,
                "worker": job.worker,
                "started_at": job.started_at,
                "finished_at": job.finished_at,
                "seconds": _get_elapsed_seconds(job.started_at, job.finished_at or timezone.now()),
            }
        )
    return attempts[::-1]
