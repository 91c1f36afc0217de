import pytest

from tests.support.manual_worker import ManualWorker


@pytest.fixture
def manual_worker(store, configure, monkeypatch):
    configure(QUEUES={"other": {}})
    return ManualWorker(monkeypatch)
