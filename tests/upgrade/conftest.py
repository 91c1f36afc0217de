from contextlib import closing

import pytest

from tests.support.processes import REPOSITORY_ROOT
from tests.support.redis_servers import Redis
from tests.support.skips import start_or_skip
from tests.upgrade import RELEASES
from tests.upgrade.versions import Version, extract_release


@pytest.fixture(scope="session", params=RELEASES)
def release_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    extract_release(RELEASES[request.param], directory)
    return directory


@pytest.fixture
def durable_redis(store, configure):
    """The store "redis", which keeps its data through a restart. Each database thus also has an outbox."""
    with start_or_skip(Redis, durable=True) as server:
        configure(
            STORES={"redis": {"URL": server.get_url()}},
            QUEUES={"on-redis": {"STORE": "redis"}, "on-database": {"STORE": "database"}, "first": {}, "second": {}},
            SCHEDULES={"in-settings": {"TASK": "tests.upgrade.app.tasks.echo", "ARGS": [1], "CRON": "@yearly"}},
        )
        yield server


@pytest.fixture
def released(release_directory, store, durable_redis, workers):
    """The released version, on a database that it has migrated from empty."""
    store.add_database("default", migrated=False)
    with closing(Version(release_directory, workers)) as version:
        version.migrate()
        yield version


@pytest.fixture
def current(durable_redis, workers):
    with closing(Version(REPOSITORY_ROOT, workers)) as version:
        yield version
