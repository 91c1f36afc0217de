"""Behind PgBouncer in transaction mode, with no special setting."""

from datetime import timedelta

import pytest
from django.db import connection

from django_eddyq import control, enqueue_many
from tests.support.jobs import STORE_UNAVAILABLE_MESSAGE, get_default_store, wait_for_stored_state
from tests.support.waiting import wait_until
from tests.testapp.fault_tasks import until_stopped
from tests.testapp.tasks import flaky, note

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def pooled(store, pgbouncer):
    store.configure_database(PORT=pgbouncer.port)


@pytest.mark.extended
@pytest.mark.usefixtures("pooled")
def test_claims_retries_delays_and_cancels_work(workers, ledger):
    worker = workers.start("--processes", 2)

    enqueue_many(note.prepare(key) for key in range(200))
    note.using(run_after=timedelta(seconds=0.2)).enqueue(200)
    retried, running = flaky.enqueue(), until_stopped.enqueue()
    ledger.wait_for_entries("started")
    control.cancel(running.id)

    wait_for_stored_state(running, "cancelled")
    assert wait_for_stored_state(retried, "succeeded").attempts == 2
    wait_until(lambda: control.stats()["default"].succeeded == 202)
    assert sorted(ledger.get_values("ran")) == list(range(201))
    assert worker.stop() == 0
    assert STORE_UNAVAILABLE_MESSAGE not in worker.output
    with connection.cursor() as cursor:
        for _ in range(10):  # Each iteration gets another of the pool's sessions.
            cursor.execute("SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'enable_|timeout|jit'")
            assert cursor.fetchall() == []


@pytest.mark.usefixtures("pooled")
def test_a_worker_detects_that_listen_delivers_nothing_and_polls(workers, ledger, configure):
    configure(POLL_INTERVAL=3600)
    workers.start()

    for key in range(3):
        wait_for_stored_state(note.enqueue(key), "succeeded")

    assert ledger.get_values("ran") == [0, 1, 2]


def test_a_subscription_is_live_only_where_notifications_arrive(store, pgbouncer):
    def is_live():
        with get_default_store().use_dedicated_connection(), get_default_store().translate_store_errors():
            return get_default_store().notifier.subscribe().is_live

    assert is_live()
    store.configure_database(PORT=pgbouncer.port)
    assert not is_live()
