"""After an interruption at any point, a thread's sessions end and its connections work again."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from django_eddyq.worker.execution.connections.connection_cleanup import ThreadConnections
from tests.support.marks import on_database_stores
from tests.support.waiting import wait_until
from tests.testapp.models import Order
from tests.worker.cleanup_tasks import query_scalar


def run_then_discard(interrupted_function):
    """Return the state that the next job would see on the thread."""

    def run():
        connections = ThreadConnections()
        retained = interrupted_function()
        connections.discard_all_connections()
        assert connections.open_connections == []
        with transaction.atomic():
            Order.objects.create(customer="next", total=1)
        state = transaction.get_autocommit(), list(Order.objects.values_list("customer", flat=True))
        connections.close()
        del retained
        return state

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(run).result()


def enter_atomic_partly():
    connection.set_autocommit(False, force_begin_transaction_with_broken_autocommit=True)
    Order.objects.create(customer="uncommitted", total=1)


def leave_rows_unread():
    transaction.atomic().__enter__()
    transaction.on_commit(lambda: Order.objects.create(customer="hook", total=1))
    Order.objects.bulk_create(Order(customer="uncommitted", total=1) for _ in range(3))
    cursor = connection.cursor()
    cursor.execute(f"SELECT id FROM {Order._meta.db_table}")
    cursor.fetchone()
    return cursor


def close_inside_atomic():
    transaction.atomic().__enter__()
    connection.close()


def connect_partly():
    connection.connection = connection.get_new_connection(connection.get_connection_params())


@on_database_stores
@pytest.mark.parametrize("function", [enter_atomic_partly, leave_rows_unread, close_inside_atomic, connect_partly])
def test_next_job_starts_outside_any_transaction(store, function):
    assert run_then_discard(function) == (True, ["next"])


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("options", [{}, {"pool": True}], ids=["plain", "pool"])
def test_statement_in_flight_is_cancelled(store, options):
    store.configure_database(OPTIONS=options)
    count_sleeping_sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"

    def send_statement():
        connection.ensure_connection()
        connection.connection.lock.acquire()
        connection.connection.pgconn.send_query(b"SELECT pg_sleep(100)")
        with ThreadPoolExecutor(1) as observer:
            observer.submit(wait_until, lambda: query_scalar(count_sleeping_sql)).result()

    assert run_then_discard(send_statement) == (True, ["next"])
    wait_until(lambda: not query_scalar(count_sleeping_sql), timeout=10)
