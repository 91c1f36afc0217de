import io

import pytest
from django.core.management import BaseCommand
from django.db import connection

from django_eddyq.compat import django_management
from tests.support.marks import on_sqlite_only


def test_write_unstyled_adds_no_error_colour_and_no_newline():
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    stderr = BaseCommand(stderr=terminal, force_color=True).stderr
    django_management.write_unstyled(stderr, "plain")
    assert terminal.getvalue() == "plain"
    stderr.write("error")
    assert "\x1b[" in terminal.getvalue()


@on_sqlite_only
def test_has_unapplied_migrations(store):
    assert not django_management.has_unapplied_migrations(connection, "django_eddyq")
    store.add_database("default", migrated=False)
    assert django_management.has_unapplied_migrations(connection, "django_eddyq")
    assert connection.introspection.table_names() == []


@pytest.mark.stores("postgres")
def test_close_connection_and_pool_closes_both(store):
    store.configure_database(OPTIONS={"pool": True})
    connection.ensure_connection()
    pool = connection.pool
    django_management.close_connection_and_pool(connection)
    assert connection.connection is None
    assert pool.closed
