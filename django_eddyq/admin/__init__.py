"""The admin's pages, one Section per menu entry. Django imports this only if django.contrib.admin is installed."""

from django.contrib import admin
from django.db.models import Model

from django_eddyq.admin.base import Section
from django_eddyq.admin.batches import BatchSection
from django_eddyq.admin.groups import Group, GroupSection
from django_eddyq.admin.jobs import JobSection
from django_eddyq.admin.overview import Overview, OverviewSection
from django_eddyq.admin.queues import Queue, QueueSection
from django_eddyq.admin.rules import RuleSection
from django_eddyq.admin.schedules import ScheduleSection
from django_eddyq.admin.workers import WorkerSection
from django_eddyq.models import Batch, Job, Rule, Schedule, Worker

__all__ = ["register", "unregister"]

_SECTIONS: dict[type[Model], type[Section]] = {
    Overview: OverviewSection,
    Job: JobSection,
    Queue: QueueSection,
    Group: GroupSection,
    Rule: RuleSection,
    Batch: BatchSection,
    Schedule: ScheduleSection,
    Worker: WorkerSection,
}


def register(site: admin.AdminSite) -> None:
    """Add the pages to `site`. The default site has them already."""
    for model, section in _SECTIONS.items():
        if not site.is_registered(model):
            site.register(model, section)


def unregister(site: admin.AdminSite) -> None:
    """Remove the pages from `site`."""
    site.unregister([model for model in _SECTIONS if site.is_registered(model)])


register(admin.site)
