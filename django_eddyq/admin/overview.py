"""The overview page: health, job counts and activity charts, for all queues or for one."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_eddyq import control
from django_eddyq.admin.base import Route, Section, create_menu_model
from django_eddyq.admin.charts import Chart, Series, round_up_count, round_up_seconds
from django_eddyq.admin.state_counts import list_state_counts, sum_queue_stats
from django_eddyq.models import Job
from django_eddyq.templatetags.eddyq_admin import format_duration, format_number

Overview = create_menu_model("Overview", gettext_lazy("overview"))


class OverviewSection(Section):
    permission_model = Job

    def get_routes(self) -> list[Route]:
        return [Route("", "changelist", self.overview_view)]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        span = "day" if request.GET.get("span") == "day" else "hour"
        queue_name = request.GET.get("queue") or None
        overview = control.overview()
        queues = [queue for queue in overview.queues if queue_name in (None, queue.name)]
        if not queues:
            return self.render_not_found(request, _("There is no queue “%s”.") % queue_name)
        health = control.health(overview)
        total_stats = sum_queue_stats(queues)
        context = {
            "title": _("Queue") if queue_name else _("Overview"),
            "subtitle": queue_name,
            "auto_refresh": True,
            "span": span,
            "health": health,
            "problems": [(problem, *self._get_problem_link(request, problem)) for problem in health.reasons],
            "worker_count": overview.workers,
            "has_lower_bounds": bool(total_stats.at_least),
            "totals": list_state_counts(total_stats),
            "queues": [(queue, list_state_counts(queue.stats)) for queue in queues],
            "charts": _build_charts(control.activity(span, queue_name), span),
        }
        return self.render(request, "overview", context)

    def _get_problem_link(self, request: HttpRequest, problem: control.Problem) -> tuple[str, str]:
        """Return the URL and the label of the page about `problem`, or empty strings if the user can open none."""
        section, route, label, query = {
            "no_workers": ("worker", "changelist", _("See the workers"), {}),
            "backlog_age": ("job", "changelist", _("See the jobs"), {"state": "ready", "queue": problem.subject}),
            "failure_rate": ("job", "failures", _("See the failures"), {"queue": problem.subject}),
            "late_schedule": ("schedule", "changelist", _("See the schedules"), {}),
        }.get(problem.code, ("", "", "", {}))
        if not self.can_view_section(request, section):
            return "", ""
        return self.build_url(f"{section}_{route}", **query), label


def _build_charts(points: list[control.Point], span: str) -> list[Chart]:
    def build_count_series(style: str, label: str, field: str) -> Series:
        values = [getattr(point, field) for point in points]
        return Series(style, label, values, format_number(sum(values)))

    start_times = [point.start for point in points]
    unit = _("per minute") if span == "hour" else _("per 15 minutes")
    attempt_counts = [point.succeeded + point.failed + point.retried for point in points]
    total_wait_seconds = sum(
        count * (point.mean_wait or 0) for count, point in zip(attempt_counts, points, strict=True)
    )
    mean_wait = format_duration(total_wait_seconds / sum(attempt_counts) if any(attempt_counts) else None)
    throughput = [build_count_series("succeeded", _("succeeded"), "succeeded")]
    failures = [
        build_count_series("failed", _("failed"), "failed"),
        build_count_series("warning", _("retried"), "retried"),
    ]
    waits = [Series("wait", _("on average"), [point.mean_wait for point in points], mean_wait)]
    return [
        Chart(_("Throughput"), unit, start_times, throughput, format_number, round_up_count),
        Chart(_("Failures"), unit, start_times, failures, format_number, round_up_count),
        Chart(_("Wait"), _("from due to started"), start_times, waits, format_duration, round_up_seconds),
    ]
