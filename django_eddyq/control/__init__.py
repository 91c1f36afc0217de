"""The public API for operators: reads and changes jobs, queues, limits and schedules on every store.

`inspection` only reads, and `actions` makes changes. The management commands and the admin are built on both.
"""

from django_eddyq.control.actions.bulk import Step, cancel_all, delete_all, prune, retry_all, steer_in_steps
from django_eddyq.control.actions.jobs import cancel, delete, release, retry, steer
from django_eddyq.control.actions.limits import remove_limit, set_limit
from django_eddyq.control.actions.pauses import pause, resume
from django_eddyq.control.actions.schedules import add_schedule, remove_schedule, run_schedule
from django_eddyq.control.inspection.batches import batches
from django_eddyq.control.inspection.details import JobDetails, JobSummary, details
from django_eddyq.control.inspection.failures import FailureGroup, failures
from django_eddyq.control.inspection.groups import GroupStatus, groups
from django_eddyq.control.inspection.health import Health, health
from django_eddyq.control.inspection.jobs import Count, count, jobs, summaries
from django_eddyq.control.inspection.metrics import Point, activity, totals
from django_eddyq.control.inspection.problems import Problem, Status
from django_eddyq.control.inspection.queues import Overview, QueueStatus, StoreStatus, overview, stats
from django_eddyq.control.inspection.reasons import Reason
from django_eddyq.control.inspection.rules import LimitRule, limits, rules
from django_eddyq.control.inspection.schedules import schedules
from django_eddyq.control.inspection.workers import WorkerStatus, workers
from django_eddyq.control.outages import tolerating_outages
from django_eddyq.control.pagination import Page

__all__ = [
    "Count",
    "FailureGroup",
    "GroupStatus",
    "Health",
    "JobDetails",
    "JobSummary",
    "LimitRule",
    "Overview",
    "Page",
    "Point",
    "Problem",
    "QueueStatus",
    "Reason",
    "Status",
    "Step",
    "StoreStatus",
    "WorkerStatus",
    "activity",
    "add_schedule",
    "batches",
    "cancel",
    "cancel_all",
    "count",
    "delete",
    "delete_all",
    "details",
    "failures",
    "groups",
    "health",
    "jobs",
    "limits",
    "overview",
    "pause",
    "prune",
    "release",
    "remove_limit",
    "remove_schedule",
    "resume",
    "retry",
    "retry_all",
    "rules",
    "run_schedule",
    "schedules",
    "set_limit",
    "stats",
    "steer",
    "steer_in_steps",
    "summaries",
    "tolerating_outages",
    "totals",
    "workers",
]
