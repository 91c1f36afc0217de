from django.db.backends.base.creation import BaseDatabaseCreation
from django.db.utils import ConnectionHandler
from django.test import runner

from django_eddyq.compat import django_test_runner


def test_the_worker_number_is_the_runners(monkeypatch):
    assert django_test_runner.get_parallel_worker_number() == 0
    monkeypatch.setattr(runner, "_worker_id", 3)  # Raises if the runner has no such attribute.
    assert django_test_runner.get_parallel_worker_number() == 3


def test_the_names_of_test_databases_are_djangos():
    connection = ConnectionHandler({"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop"}})["default"]
    expected_name = BaseDatabaseCreation(connection)._get_test_db_name()
    assert django_test_runner.get_default_test_database_name("shop") == expected_name
    assert connection.creation._get_test_db_name().startswith(django_test_runner.IN_MEMORY_DATABASE_PREFIX)
