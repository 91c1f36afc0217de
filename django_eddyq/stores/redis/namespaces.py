"""Gives each test run Redis namespaces of its own. This module does not import redis-py, which is optional."""

import atexit
import os
import secrets
import sys
from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from django_eddyq import conf
from django_eddyq.compat import django_test_runner
from django_eddyq.stores.django_database import get_database_alias

# The suffix, the parallel test worker's number and the database's name. Processes that a test starts inherit it.
ENVIRONMENT_VARIABLE = "EDDYQ_TEST_NAMESPACE"

_configured_names: dict[str, str] = {}  # By alias, from before a test runner replaced them.
_cleanups: dict[tuple[int, str, str], Callable[[], None]] = {}  # By pid, store name and key prefix.


def install_test_hooks() -> None:
    """Connect the signals that detect a test database. Call it before a test runner replaces the databases' names."""
    if not _configured_names:
        _configured_names.update({alias: str(settings["NAME"]) for alias, settings in connections.settings.items()})
    connection_created.connect(_detect_test_database)
    post_migrate.connect(_clear_after_flush)


def get_test_suffix() -> str:
    """Return what to append to each namespace, which is empty outside tests."""
    _export_suffix()
    suffix, _, database_name = os.environ.get(ENVIRONMENT_VARIABLE, "  ").split(" ", 2)
    return suffix if database_name == _get_database_name() else ""


def register_cleanup(store_name: str, prefix: str, clear: Callable[[], None]) -> None:
    """In the test runner's process, call `clear` when the database is flushed and at exit."""
    if _is_running_tests():
        if not _cleanups:
            atexit.register(_clear_namespaces)
        _cleanups[os.getpid(), store_name, prefix] = clear


def _get_database_name() -> str:
    return str(connections[get_database_alias()].settings_dict["NAME"])


def _is_running_tests() -> bool:
    """Return whether a test runner has set up this process, on the configured database or its test database."""
    # Django's setup_test_environment() adds this attribute, and so pytest-django does too.
    if not hasattr(sys.modules.get("django.core.mail"), "outbox"):
        return False
    alias = get_database_alias()
    name, configured_name = _get_database_name(), _configured_names.get(alias)
    default_test_name = django_test_runner.get_default_test_database_name(str(configured_name))
    test_name = connections[alias].settings_dict["TEST"]["NAME"] or default_test_name
    # A parallel worker's copy has a number before any file extension.
    test_name_prefixes = (os.path.splitext(test_name)[0], django_test_runner.IN_MEMORY_DATABASE_PREFIX)
    return name == configured_name or name.startswith(test_name_prefixes)


def _export_suffix() -> bool:
    """In a test run, put a random suffix for the current database in the environment. Return whether it is new."""
    if not _is_running_tests():
        return False
    # Forked workers of `test --parallel` have the same name for their in-memory SQLite databases.
    scope = f"{django_test_runner.get_parallel_worker_number()} {_get_database_name()}"
    if os.environ.get(ENVIRONMENT_VARIABLE, "").partition(" ")[2] == scope:
        return False
    os.environ[ENVIRONMENT_VARIABLE] = f"-test-{secrets.token_hex(4)} {scope}"
    return True


def _detect_test_database(**kwargs: Any) -> None:
    if _export_suffix() and conf.load_config()[0].redis:
        # A store that was used before the tests began has the real namespace.
        conf.clear_settings_caches(setting="DATABASES")


def _clear_after_flush(app_config: Any, using: str, **kwargs: Any) -> None:
    # A TransactionTestCase ends with a flush, which empties the database store too.
    if _cleanups and app_config.label == "django_eddyq" and using == get_database_alias():
        _clear_namespaces()


def _clear_namespaces() -> None:
    for (pid, _, _), clear in list(_cleanups.items()):
        if pid == os.getpid():
            clear()
