from datetime import datetime

from django.db import connection

from django_eddyq.compat.django_migration_recorder import get_first_migration_time
from tests.support.marks import on_sqlite_only


@on_sqlite_only
def test_only_a_migrated_app_has_a_migration_time(store):
    assert isinstance(get_first_migration_time(connection, "django_eddyq"), datetime)
    assert get_first_migration_time(connection, "absent") is None
