from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files

import pytest
from django.db import DatabaseError, connections, transaction

from django_eddyq.compat import django_connection_state as connection_state
from tests.support.marks import on_database_stores, on_sqlite_only
from tests.support.waiting import wait_until

on_postgres = pytest.mark.stores("postgres")


@pytest.fixture
def connection(store):
    with closing(connections.create_connection("default")) as connection:
        yield connection


def execute(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


@on_database_stores
def test_idle_session_is_reusable_until_autocommit_is_disabled(connection):
    assert not connection_state.has_session(connection)
    assert connection_state.is_session_dead(connection)
    execute(connection, "SELECT 1")
    assert connection_state.is_session_usable(connection)
    assert connection_state.is_in_autocommit_mode(connection)
    assert not connection_state.is_session_dead(connection)
    assert not connection_state.has_open_transaction(connection)
    assert not connection_state.is_unsafe_to_reuse(connection)
    connection.set_autocommit(False)
    execute(connection, "DELETE FROM testapp_order")
    assert connection_state.has_open_transaction(connection)
    assert connection_state.is_unsafe_to_reuse(connection)
    assert not connection_state.is_in_autocommit_mode(connection)


@on_sqlite_only
def test_atomic_blocks_and_their_rollback_mark_are_visible(store):
    connection = connections["default"]
    outer_block, inner_block = transaction.atomic(), transaction.atomic()
    with outer_block, inner_block:
        assert connection_state.list_atomic_blocks(connection) == [outer_block, inner_block]
        assert not connection_state.is_marked_for_rollback(connection)
        transaction.set_rollback(True)
        assert connection_state.is_marked_for_rollback(connection)


@on_postgres
def test_terminated_session_is_dead_and_its_query_sets_the_error_flag(connection):
    execute(connection, "SELECT 1")
    execute(connections["default"], f"SELECT pg_terminate_backend({connection.connection.info.backend_pid})")
    wait_until(lambda: connection_state.is_session_dead(connection))
    with pytest.raises(DatabaseError):
        execute(connection, "SELECT 1")
    assert connection_state.has_error_flag(connection)
    connection_state.clear_error_flag(connection)
    assert not connection_state.has_error_flag(connection)


@on_sqlite_only
@pytest.mark.parametrize(("max_age", "expected"), [(0, False), (None, False), (600, False), (1e-9, True)])
def test_max_age_applies_only_if_it_is_positive(connection, max_age, expected):
    connection.settings_dict = {**connection.settings_dict, "CONN_MAX_AGE": max_age}
    connection.ensure_connection()
    assert connection_state.is_past_max_age(connection) == expected


@on_sqlite_only
def test_query_log_is_emptied_and_disabled(connection):
    connection.force_debug_cursor = True
    execute(connection, "SELECT 1")
    assert connection.queries
    connection_state.reset_query_log(connection)
    execute(connection, "SELECT 1")
    assert connection.queries == []


@on_postgres
def test_pool_is_disabled_for_one_connection_only(store):
    store.configure_database(OPTIONS={"pool": True})
    with closing(connections.create_connection("default")) as connection:
        connection_state.disable_pool(connection)
        assert connection_state.get_pool(connection) is None
    assert connection_state.get_pool(connections["default"]) is not None


@on_sqlite_only
def test_shared_connection_works_on_another_thread(connection):
    with connection_state.share_between_threads([connection]), ThreadPoolExecutor(1) as executor:
        assert connection_state.is_shared_between_threads(connection)
        executor.submit(execute, connection, "SELECT 1").result()
    assert not connection_state.is_shared_between_threads(connection)


@on_postgres
def test_only_a_chunked_cursor_is_server_side(connection):
    with connection.cursor() as cursor, connection.chunked_cursor() as chunked_cursor:
        assert not connection_state.is_server_side_cursor(cursor)
        assert connection_state.is_server_side_cursor(chunked_cursor)


def test_django_tenants_has_the_search_path_flag():
    # Importing the backend requires django-tenants' settings.
    backend_path = files("django_tenants") / "postgresql_backend" / "base.py"
    assert "self._setting_search_path = True" in backend_path.read_text()
