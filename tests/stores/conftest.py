import pytest

from django_eddyq.stores.registry import get_store
from django_eddyq.testing.clock import adjustable_clock
from tests.support.redis_servers import Redis
from tests.support.skips import start_or_skip


@pytest.fixture
def advance(monkeypatch):
    """Return a function that advances the clock of every store in this process by `seconds`."""
    return lambda seconds: monkeypatch.setattr(adjustable_clock, "offset", adjustable_clock.offset + int(seconds * 1e6))


@pytest.fixture
def start_redis(request):
    """Return a function that starts a server for this test alone."""

    def start_server(server_class=Redis, *args, **options):
        context = start_or_skip(server_class, *args, **options)
        server = context.__enter__()
        request.addfinalizer(lambda: context.__exit__(None, None, None))
        return server

    return start_server


@pytest.fixture
def use_redis(store, configure):
    """Return a function that routes every queue to a Redis store with the settings `keys`, and returns that store."""

    def configure_redis(**keys):
        configure(DEFAULT_STORE="redis", STORES={"redis": keys})
        return get_store("redis")

    return configure_redis
