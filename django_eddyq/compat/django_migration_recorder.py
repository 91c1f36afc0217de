"""Django's undocumented record of the applied migrations."""

from datetime import datetime
from typing import Any

from django.db.migrations.recorder import MigrationRecorder


def get_first_migration_time(connection: Any, app_label: str) -> datetime | None:
    """Return when the first migration of `app_label` was applied on `connection`, or None if none was."""
    migrations = MigrationRecorder(connection).migration_qs.filter(app=app_label).order_by("applied")
    return migrations.values_list("applied", flat=True).first()
