"""The `eddyq` pytest fixture. pytest loads this module before Django is set up, so it imports nothing of Django."""

import sys
from types import ModuleType

import pytest


@pytest.fixture
def eddyq(request: pytest.FixtureRequest) -> ModuleType:
    """Return `django_eddyq.testing`, and enable database access if pytest-django is active."""
    django_plugin = sys.modules.get("pytest_django.plugin")
    if django_plugin is not None and django_plugin in request.config.pluginmanager.get_plugins():
        request.getfixturevalue("db")
    from django_eddyq import testing

    return testing


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown() -> None:
    """Reset the clock and remove the fake clients, if the test helpers have been imported."""
    if cleanup := sys.modules.get("django_eddyq.testing.cleanup"):
        cleanup.run_cleanups()
