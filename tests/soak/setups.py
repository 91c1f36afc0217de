"""The stores to soak. Each set-up starts its servers on ``stack``, and says how to reach them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.clock import SteppableClock
from tests.support.databases import Databases, MariaDBDatabases, PostgresDatabases
from tests.support.redis_servers import Redis
from tests.support.servers import Postgres, create_mariadb_or_mysql

SETUPS = {}
SQL_REQUESTS = (b"COMMIT", b"SET state = 'running'", b"SET state = 'succeeded'")
REDIS_REQUESTS = (b"_enqueue\r\n", b"_claim_jobs\r\n", b"_complete_jobs\r\n")


@dataclass(frozen=True)
class Setup:
    databases: Databases
    clock: SteppableClock  # The wall clock of every server.
    # Those that faults restart. Each process reaches them through proxies of its own.
    servers: list
    # Given a proxy's port for each server, the keyword arguments of WorkerLauncher.start_python that send a process
    # there.
    route: Callable[..., dict]
    # For each server, parts of the requests whose replies are worth losing.
    requests: list[tuple[bytes, ...]]
    eddyq: dict = field(default_factory=dict)  # The queues are "default" and "other".
    redis: Redis | None = None
    redis_queues: tuple[str, ...] = ()


def setup(function):
    SETUPS[function.__name__] = function
    return function


@setup
def postgres(stack):
    clock, server = _start_servers(stack, Postgres())
    return Setup(PostgresDatabases(server), clock, [server], _build_database_options, [SQL_REQUESTS])


@setup
def mariadb(stack):
    clock, server = _start_servers(stack, create_mariadb_or_mysql())
    return Setup(MariaDBDatabases(server), clock, [server], _build_database_options, [SQL_REQUESTS])


@setup
def redis(stack):
    """Both queues on Redis, which takes every network fault. PostgreSQL holds the outbox and the atomic jobs."""
    clock, database, server = _start_servers(stack, Postgres(), Redis(durable=True))
    return Setup(
        PostgresDatabases(database),
        clock,
        [server],
        route=lambda port: {"eddyq": _build_redis_settings(server, port)},
        requests=[REDIS_REQUESTS],
        eddyq={**_build_redis_settings(server), "DEFAULT_STORE": "redis"},
        redis=server,
        redis_queues=("default", "other"),
    )


@setup
def mixed(stack):
    """One queue on PostgreSQL and one on Redis, with faults on both."""
    clock, database, server = _start_servers(stack, Postgres(), Redis(durable=True))
    return Setup(
        PostgresDatabases(database),
        clock,
        [database, server],
        route=lambda sql_port, port: {
            **_build_database_options(sql_port),
            "eddyq": _build_redis_settings(server, port),
        },
        requests=[SQL_REQUESTS, REDIS_REQUESTS],
        eddyq={**_build_redis_settings(server), "QUEUES": {"other": {"STORE": "redis"}}},
        redis=server,
        redis_queues=("other",),
    )


def _start_servers(stack, *servers):
    """Return the clock that the servers share, followed by the servers."""
    clock = stack.enter_context(SteppableClock())
    for server in servers:
        # PostgreSQL's processes must agree on the time.
        server.environment = clock.get_environment(is_cached=not isinstance(server, Postgres))
        stack.enter_context(server)
    return clock, *servers


def _build_database_options(port):
    return {"database": {"PORT": port}}


def _build_redis_settings(server, port=None):
    return {"STORES": {"redis": {"URL": server.get_url(port=port)}}}
