"""Importing products from CSV: a job for each line, and one that sums up."""

import csv
from collections.abc import Iterable

from django.db import transaction

from django_eddyq import BatchHandle, enqueue_batch
from example_project.shop.models import Report
from example_project.shop.tasks import import_product, summarise_import


@transaction.atomic
def start_import(name: str, lines: Iterable[str]) -> BatchHandle:
    """The columns are name, price and stock. If the file turns out to be unreadable, none of it is imported."""
    report = Report.objects.create(title=f"Import of {name}")
    rows = (import_product.prepare(row) for row in csv.reader(lines, strict=True) if row)
    return enqueue_batch(rows, on_complete=summarise_import.prepare(report.pk))
