from contextlib import closing
from unittest import mock

import pytest
from django.db import connections
from django.db.backends.signals import connection_created

from django_eddyq.compat import django_connection_hooks as hooks
from tests.support.marks import on_sqlite_only

pytestmark = on_sqlite_only


@pytest.fixture
def connection(store):
    with closing(connections.create_connection("default")) as connection:
        yield connection


def create_wrapper():
    return mock.Mock(side_effect=lambda execute, *args: execute(*args))


def test_baseline_keeps_only_the_wrappers_of_connection_created_receivers(connection):
    receiver_wrapper, temporary_wrapper = create_wrapper(), create_wrapper()

    def install_wrapper(connection, **kwargs):
        hooks.install_execute_wrapper(connection, receiver_wrapper)
        hooks.install_execute_wrapper(connection, receiver_wrapper)

    baselines = hooks.ExecuteWrapperBaselines()
    baselines.record_baseline(connection)
    hooks.install_execute_wrapper(connection, temporary_wrapper)
    connection_created.connect(install_wrapper)
    try:
        connection.ensure_connection()
    finally:
        connection_created.disconnect(install_wrapper)
    assert baselines.has_changes()
    baselines.restore_baselines()
    assert not baselines.has_changes()
    connection.cursor().execute("SELECT 1")
    assert (receiver_wrapper.call_count, temporary_wrapper.call_count) == (1, 0)


def test_pre_use_hook_runs_before_a_query_and_may_end_the_session(connection):
    hooks.open_session(connection)
    first_session = connection.connection
    closed_connections = []

    def close_once(connection):
        if not closed_connections:
            closed_connections.append(connection)
            connection.close()

    hooks.install_pre_use_hook(connection, close_once)
    connection.cursor().execute("SELECT 1")
    assert closed_connections == [connection]
    assert connection.connection not in (None, first_session)
