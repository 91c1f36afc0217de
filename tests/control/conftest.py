import pytest

from tests.support.manual_worker import ManualWorker


@pytest.fixture
def desk(store, configure, monkeypatch):
    configure(QUEUES=["other"])
    return ManualWorker(monkeypatch)
