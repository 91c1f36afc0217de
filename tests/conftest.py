import pytest
from django.core.checks.registry import registry

from tests.support.clock import SteppableClock
from tests.support.databases import MariaDBDatabases, PostgresDatabases, SqliteDatabases
from tests.support.ledger import Ledger
from tests.support.overrides import merge_dicts
from tests.support.processes import enable_bytecode_cache
from tests.support.proxy import Proxy
from tests.support.redis_servers import Redis
from tests.support.servers import PgBouncer, Postgres, create_mariadb_or_mysql
from tests.support.skips import (  # noqa: F401
    pytest_make_collect_report,
    pytest_runtest_makereport,
    pytest_terminal_summary,
    start_or_skip,
)
from tests.support.stores import STORES, StoreEnvironment, select_quick_stores, select_stores
from tests.support.variants import VARIANTS, combine_variants
from tests.support.workers import WorkerLauncher


def pytest_addoption(parser):
    parser.addoption(
        "--database-variant",
        action="append",
        default=[],
        choices=VARIANTS,
        help="Run the PostgreSQL and MariaDB stores in this configuration. Repeat the option to combine several.",
    )


def pytest_configure(config):
    enable_bytecode_cache()


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        names = select_stores(metafunc.definition, metafunc.fixturenames)
        quick_names = select_quick_stores(metafunc.definition, metafunc.fixturenames, names)
        cases = [pytest.param(name, marks=() if name in quick_names else pytest.mark.extended) for name in names]
        metafunc.parametrize("store", cases, indirect=True)


@pytest.fixture(autouse=True)
def isolated_system_checks():
    """Unregister the checks of apps that the test installed, which would fail in a later test without those apps."""
    checks = set(registry.registered_checks), set(registry.deployment_checks)
    yield
    registry.registered_checks, registry.deployment_checks = checks


@pytest.fixture(scope="session")
def database_variant(pytestconfig):
    return combine_variants(pytestconfig.getoption("database_variant"))


@pytest.fixture(scope="session")
def postgres_server(database_variant):
    """This test process's own cluster."""
    with start_or_skip(Postgres, settings=database_variant.postgres_parameters) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_databases(postgres_server, database_variant):
    return PostgresDatabases(postgres_server, database_variant.postgres_options)


@pytest.fixture(scope="session")
def mariadb_databases(database_variant):
    with start_or_skip(create_mariadb_or_mysql) as server:
        yield MariaDBDatabases(server, database_variant.mariadb_options)


@pytest.fixture(scope="session")
def shared_redis():
    with start_or_skip(Redis) as server:
        yield server


@pytest.fixture
def redis_server(shared_redis):
    """This test process's own Redis, empty. A test that changes its configuration starts another instead."""
    shared_redis.reset()
    return shared_redis


@pytest.fixture(scope="session")
def sqlite_databases(tmp_path_factory):
    return SqliteDatabases(tmp_path_factory.mktemp("sqlite"))


@pytest.fixture
def store(request, configure, django_db_blocker):
    """Runs the test once on each store, with a new, migrated database as ``default`` and real commits."""
    kind = STORES[request.param]
    databases = request.getfixturevalue(kind.databases)
    server = request.getfixturevalue(kind.server) if kind.server else databases.server
    with django_db_blocker.unblock(), StoreEnvironment(request.param, databases, server) as store:
        configure(**kind.eddyq(server))
        yield store


@pytest.fixture
def server_clock(store):
    """Restarts the store's server under libfaketime. ``server_clock.step(60)`` then steps its wall clock."""
    server = store.server
    with start_or_skip(SteppableClock) as clock:
        server.environment = clock.get_environment()
        try:
            server.restart()
            store.reconnect()
            yield clock
        finally:
            server.environment = {}
            server.restart()


@pytest.fixture
def configure(settings):
    """``configure(LEASE=2)`` merges keys into ``EDDYQ``, for this test and the workers that it starts afterwards."""

    def configure(**keys):
        settings.EDDYQ = merge_dicts(settings.EDDYQ, keys)

    return configure


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """What this test's tasks have recorded, and the gates that they wait at."""
    directory = tmp_path / "ledger"
    directory.mkdir()
    monkeypatch.setenv(Ledger.DIRECTORY_VARIABLE, str(directory))
    ledger = Ledger(directory)
    yield ledger
    ledger.open_all_gates()


@pytest.fixture
def workers(store, ledger, tmp_path):
    """Starts real ``manage.py`` processes on the test's store, and kills whatever is left of them."""
    with WorkerLauncher(tmp_path) as workers:
        yield workers
    # pytest shows this only when the test has failed.
    for process in workers.processes:
        print(process.format_report())


@pytest.fixture
def proxy(store):
    """A faulty network in front of the store's server: ``workers.start(**store.get_proxy_options(proxy))``."""
    with Proxy(store.server.port) as proxy:
        yield proxy


@pytest.fixture
def pgbouncer(store):
    """Transaction pooling in front of PostgreSQL: ``workers.start(database={"PORT": pgbouncer.port})``."""
    with start_or_skip(PgBouncer, store.server) as server:
        yield server
