import time

import pytest
from django.db import connection

from tests.support.clock import SteppableClock
from tests.support.redis_servers import Redis
from tests.support.skips import start_or_skip
from tests.support.waiting import wait_until


def read_server_time(store):
    if store.name == "redis":
        return store.server.client.time()[0]
    queries = {"postgres": "SELECT extract(epoch FROM clock_timestamp())", "mariadb": "SELECT UNIX_TIMESTAMP()"}
    with connection.cursor() as cursor:
        cursor.execute(queries[store.name])
        return float(cursor.fetchone()[0])


@pytest.mark.stores("postgres", "mariadb", "redis")
def test_a_running_servers_clock_steps_forward_and_back(store, server_clock):
    for step, expected_offset in [(0, 0), (3600, 3600), (-7200, -3600)]:
        server_clock.step(step)
        assert read_server_time(store) - time.time() == pytest.approx(expected_offset, abs=60)


def test_a_cached_clock_steps_too():
    with start_or_skip(SteppableClock) as clock, start_or_skip(Redis) as server:
        server.environment = clock.get_environment(is_cached=True)
        server.restart()
        clock.step(3600)
        wait_until(lambda: server.client.time()[0] > time.time() + 3000, 5, message="the step")
