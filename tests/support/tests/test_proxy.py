import select
import time

import psycopg
import pytest

from tests.support.waiting import wait_until
from tests.testapp.models import Order

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def connect(store, proxy):
    return lambda: psycopg.connect(store.get_url(), port=proxy.port, autocommit=True)


def test_refusal_lasts_until_restored(proxy, connect):
    with connect() as client:
        proxy.refuse_connections()
        with pytest.raises(psycopg.OperationalError):
            client.execute("SELECT 1")
    with pytest.raises(psycopg.OperationalError):
        connect()
    proxy.restore()
    connect().close()
    wait_until(lambda: proxy.connection_count == 0)


def test_a_lost_reply_still_takes_effect(proxy, connect):
    proxy.drop_reply(request_substring=b"INSERT")
    with connect() as client:
        client.execute("SELECT 1")
        with pytest.raises(psycopg.OperationalError):
            client.execute("INSERT INTO testapp_order (customer, total, paid) VALUES ('a', 1, false)")
    assert (proxy.dropped_reply_count, Order.objects.count()) == (1, 1)


def test_a_black_hole_neither_answers_nor_closes(proxy, connect):
    client = connect()
    proxy.drop_traffic()
    client.pgconn.send_query(b"SELECT 1")
    assert select.select([client], [], [], 0.2) == ([], [], [])
    client.close()


def test_delay_applies_both_ways(proxy, connect):
    with connect() as client:
        proxy.delay = 0.05
        start = time.monotonic()
        client.execute("SELECT 1")
        assert time.monotonic() - start >= 0.1
