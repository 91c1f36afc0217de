"""Undocumented parts of Django's test runner."""

import sys

from django.db.backends.base.creation import TEST_DATABASE_PREFIX

IN_MEMORY_DATABASE_PREFIX = "file:memorydb_"  # Of the name of an in-memory SQLite test database.


def get_default_test_database_name(name: str) -> str:
    """Return the test database's name for the database `name`, if the settings have no TEST["NAME"]."""
    return f"{TEST_DATABASE_PREFIX}{name}"


def get_parallel_worker_number() -> int:
    """Return this process's number among the workers of `test --parallel`, from 1, or 0 in any other process."""
    return getattr(sys.modules.get("django.test.runner"), "_worker_id", 0)
