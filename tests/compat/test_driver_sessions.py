from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from django.db import DatabaseError, Error, connections

from django_eddyq.compat import driver_sessions
from django_eddyq.compat.django_connection_state import share_between_threads
from tests.support.marks import on_database_stores
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.worker.stopping_tasks import SLOW_QUERIES


@pytest.fixture
def connection(store):
    with closing(connections.create_connection("default")) as connection:
        connection.ensure_connection()
        yield connection


@on_database_stores
def test_query_of_another_thread_is_cancelled(connection):
    def run_slow_query():
        with suppress(DatabaseError), connection.cursor() as cursor:
            cursor.execute(SLOW_QUERIES[connection.vendor])

    def cancel_query():
        driver_sessions.cancel_queries([connection])
        return future.done()

    with share_between_threads([connection]), ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_slow_query)
        wait_until(cancel_query, timeout=10)


@on_database_stores
def test_rolled_back_session_releases_its_locks_and_rejects_statements(connection):
    Order.objects.create(customer="locked", total=1)
    connection.set_autocommit(False)
    connection.cursor().execute("UPDATE testapp_order SET total = 2")
    driver_sessions.roll_back_sessions([connection])
    assert Order.objects.filter(total=1).update(total=3) == 1
    with pytest.raises(Error):
        connection.cursor().execute("SELECT 1")


@on_database_stores
def test_closed_session_is_replaced_on_the_next_use(connection):
    session, cursor = connection.connection, connection.cursor()
    driver_sessions.close_cursor(connection, cursor)
    driver_sessions.close_session(connection)
    connection.cursor().execute("SELECT 1")
    assert connection.connection is not session


@pytest.mark.stores("postgres")
def test_pool_replaces_a_closed_session(store):
    store.configure_database(OPTIONS={"pool": {"min_size": 1, "max_size": 1, "timeout": 10}})
    connection = connections["default"]
    connection.ensure_connection()
    session = connection.connection
    driver_sessions.close_session(connection)
    connection.ensure_connection()
    assert session.closed
    assert connection.connection is not session
