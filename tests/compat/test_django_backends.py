import pytest
from django.db import OperationalError, close_old_connections, connection, connections, transaction
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.transaction import TransactionManagementError

from django_eddyq.compat import django_backends
from django_eddyq.models import Leader
from tests.support.marks import on_sqlite_only


@on_sqlite_only
def test_a_compiled_queryset_runs_as_raw_sql(store):
    Leader.objects.bulk_create(Leader(role=role, holder="", until=0) for role in "ab")
    with connection.cursor() as cursor:
        cursor.execute(*django_backends.compile_queryset(Leader.objects.filter(role="b").values_list("role")))
        assert cursor.fetchall() == [("b",)]


@on_sqlite_only
def test_an_unlogged_connection_records_no_query(store, settings):
    settings.DEBUG = True
    unlogged = django_backends.create_unlogged_connection(connections["default"], connection.settings_dict)
    with unlogged.cursor() as cursor:
        cursor.execute("SELECT 1")
    unlogged.close()
    assert (unlogged.alias, unlogged.queries) == ("default", [])


@on_sqlite_only
def test_unchecked_statements_run_in_a_broken_transaction_and_raise_djangos_errors(store):
    with transaction.atomic(), connection.cursor() as cursor:
        transaction.set_rollback(True)
        with pytest.raises(TransactionManagementError):
            connection.validate_no_broken_transaction()
        django_backends.execute_unchecked(cursor, "SELECT %s", [1])
        assert cursor.fetchone() == (1,)
        with pytest.raises(OperationalError):
            django_backends.execute_unchecked(cursor, "SELECT * FROM missing_table", [])


@on_sqlite_only
def test_only_an_inner_atomic_block_is_nested(store):
    with transaction.atomic():
        assert not django_backends.is_in_nested_atomic_block(connection)
        with transaction.atomic():
            assert django_backends.is_in_nested_atomic_block(connection)


@on_sqlite_only
def test_a_requested_health_check_closes_an_unusable_connection(store, monkeypatch):
    connection.ensure_connection()
    monkeypatch.setattr(connections["default"], "close_at", None)
    monkeypatch.setattr(connections["default"], "is_usable", lambda: False)
    close_old_connections()
    assert connection.connection is not None
    django_backends.request_health_check(connections["default"])
    close_old_connections()
    assert connection.connection is None


@on_sqlite_only
def test_a_reset_restores_the_transaction_state_of_a_new_connection(store):
    used, new = connection.copy(), connection.copy()
    used.in_atomic_block = used.needs_rollback = used.closed_in_transaction = True
    used.savepoint_ids = used.atomic_blocks = used.run_on_commit = [None]
    django_backends.reset_session_state(used)
    names = ["in_atomic_block", "needs_rollback", "closed_in_transaction"]
    names += ["savepoint_ids", "atomic_blocks", "run_on_commit"]
    assert [getattr(used, name) for name in names] == [getattr(new, name) for name in names]


@pytest.mark.stores("postgres")
def test_django_uses_replaced_pools_and_returns_an_outside_session_to_its_owner(store, monkeypatch):
    pytest.importorskip("psycopg_pool")
    monkeypatch.setattr(DatabaseWrapper, "_connection_pools", {})
    pools = django_backends.replace_connection_pools(dict)
    pooled = DatabaseWrapper({**connection.settings_dict, "CONN_MAX_AGE": 0, "OPTIONS": {"pool": True}}, "default")
    pool, returned = pooled.pool, []
    assert django_backends.get_connection_pools(pooled) is pools
    assert pools == {"default": pool}

    class Owner:
        putconn = staticmethod(returned.append)

    with django_backends.connect_outside_pool(pool, Owner) as session:
        pooled.connection = session
        pooled.close()
        assert (returned, session.execute("SELECT 1").fetchone()) == ([session], (1,))
        session.close()


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_the_attributes_that_the_database_store_uses_directly_exist(store):
    connection.ensure_connection()
    names = ["autocommit", "in_atomic_block", "wrap_database_errors", "get_connection_params", "display_name"]
    features = ["has_select_for_update_skip_locked", "supports_update_conflicts_with_target"]
    if connection.vendor == "mysql":
        names += ["mysql_is_mariadb", "isolation_level"]
    if connection.vendor == "postgresql":
        features += ["uses_server_side_binding"]
    assert [name for name in names if not hasattr(connection, name)] == []
    assert [name for name in features if not hasattr(connection.features, name)] == []
    assert connections.settings["default"]["OPTIONS"] == connection.settings_dict["OPTIONS"]
