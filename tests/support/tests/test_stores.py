import asyncio

import pytest
from django.db import OperationalError, connection, transaction

from tests.testapp.factories import OrderFactory, PaymentFactory
from tests.testapp.models import Order


@pytest.mark.parametrize("repeat", range(2))
def test_each_test_starts_with_empty_tables_in_every_thread(store, repeat):
    assert connection.vendor == {"postgres": "postgresql", "mariadb": "mysql"}.get(store.name, "sqlite")
    assert PaymentFactory().order.pk == 1
    assert asyncio.run(Order.objects.acount()) == 1


@pytest.mark.django_db
def test_plain_django_db_tests_still_work():
    assert OrderFactory() == Order.objects.get()


def test_another_process_sees_commits_and_settings(workers, configure, settings):
    OrderFactory()
    with transaction.atomic():
        OrderFactory()
        transaction.set_rollback(True)
    configure(LEASE=7)
    settings.TIME_ZONE = "Asia/Tokyo"
    code = (
        "from django.conf import settings as s; from tests.testapp.models import Order;"
        "print(Order.objects.count(), s.EDDYQ['LEASE'], s.TIME_ZONE, s.DATABASES['default']['CONN_MAX_AGE'])"
    )
    process = workers.start_command("shell", "--no-imports", "-c", code, database={"CONN_MAX_AGE": None})
    assert process.wait() == 0
    assert "1 7 Asia/Tokyo None" in process.output


def test_a_second_alias_has_its_own_database(store):
    store.add_database("other")
    OrderFactory()
    assert (Order.objects.count(), Order.objects.using("other").count()) == (1, 0)


@pytest.mark.stores("postgres")
def test_commits_survive_a_server_crash(store):
    OrderFactory()
    store.server.restart(crash=True)
    with pytest.raises(OperationalError):
        Order.objects.count()
    connection.close()
    assert Order.objects.count() == 1


@pytest.mark.stores("postgres")
def test_pool_behind_pgbouncer(store, pgbouncer):
    store.configure_database(PORT=pgbouncer.port, OPTIONS={"pool": True})
    OrderFactory()
    assert Order.objects.count() == 1
    assert connection.connection.info.port == pgbouncer.port
