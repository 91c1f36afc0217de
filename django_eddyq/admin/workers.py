"""The page of worker processes and their running jobs."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_eddyq import control
from django_eddyq.admin.base import Route, Section
from django_eddyq.models import Worker

MAX_TASK_NAME_LOOKUPS = 500  # Further jobs are shown by id.
MAX_JOBS_PER_WORKER = 50


class WorkerSection(Section):
    permission_model = Worker

    def get_routes(self) -> list[Route]:
        return [Route("", "changelist", self.workers_view)]

    def workers_view(self, request: HttpRequest) -> HttpResponse:
        workers = sorted(control.workers(), key=lambda worker: (not worker.is_lost, worker.host, worker.pid))
        can_view_jobs = self.can_view_section(request, "job")
        running_jobs = control.summaries(state="running", limit=MAX_TASK_NAME_LOOKUPS) if can_view_jobs else []
        tasks_by_job_id = {job.id: job.task for job in running_jobs}
        rows = [
            {
                "worker": worker,
                "jobs": [
                    (job_id, tasks_by_job_id.get(job_id, job_id))
                    for job_id in worker.jobs[:MAX_JOBS_PER_WORKER]
                    if can_view_jobs
                ],
                "omitted_count": max(0, len(worker.jobs) - MAX_JOBS_PER_WORKER),
            }
            for worker in workers
        ]
        return self.render(request, "workers", {"title": _("Workers"), "auto_refresh": True, "rows": rows})
