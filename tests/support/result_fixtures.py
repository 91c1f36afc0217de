"""Fixtures for tests that wait for results or read streams."""

import pytest

from django_eddyq import Workers
from django_eddyq.tasks.results import job_watcher


@pytest.fixture
def local_workers(store, ledger):
    """A worker in this process, which serves the memory store too."""
    with Workers(threads=2, grace=1, scheduler=False) as workers:
        yield workers
        ledger.open_all_gates()


@pytest.fixture(autouse=True)
def short_watcher_idle_timeout(monkeypatch):
    """Stop idle JobWatcher threads early, or one would still be connected when the test's database is dropped."""
    monkeypatch.setattr(job_watcher, "IDLE_TIMEOUT_SECONDS", 0.2)
