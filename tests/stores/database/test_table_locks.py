"""Faults that affect a whole table."""

import pytest
from django.db import connection

from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.models.job import DeferredOutcome
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.mysql import dialect
from tests.stores.database.sql import run_sql
from tests.support.batches import call_in_thread
from tests.support.jobs import (
    STORE_RECOVERED_MESSAGE,
    STORE_UNAVAILABLE_MESSAGE,
    get_default_store,
    get_job_record,
    wait_for_stored_state,
)
from tests.support.waiting import wait_until
from tests.testapp.tasks import gated, noop


@pytest.mark.extended
@pytest.mark.stores("postgres")
@pytest.mark.parametrize("route", ["direct", "pgbouncer"])
def test_no_session_is_left_waiting_for_a_table_lock(request, workers, open_transaction, configure, route):
    configure(LEASE=6)  # Heartbeats then abandon a call after 2 s.
    port = {"PORT": request.getfixturevalue("pgbouncer").port} if route == "pgbouncer" else {}
    worker = workers.start(database=port)
    waiting = "SELECT pid, query_start FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    with open_transaction(lambda: run_sql("LOCK TABLE eddyq_job, eddyq_worker")):
        first_waiters = set(wait_until(lambda: len(rows := run_sql(waiting)) >= 2 and rows))
        wait_until(lambda: first_waiters.isdisjoint(run_sql(waiting)), 20)

    wait_for_stored_state(noop.enqueue(), "succeeded")
    assert "Internal error" not in worker.output


@pytest.mark.stores("mariadb")
def test_the_server_ends_a_lock_wait_before_the_client_abandons_it(store):
    with get_default_store().use_dedicated_connection():
        ((row_timeout, table_timeout),) = run_sql("SELECT @@innodb_lock_wait_timeout, @@lock_wait_timeout")
        assert max(row_timeout, table_timeout) < connection.settings_dict["OPTIONS"]["read_timeout"]


@pytest.mark.stores("mariadb")
def test_the_server_releases_a_frozen_workers_locks_and_an_idle_worker_is_unaffected(store, monkeypatch):
    monkeypatch.setattr(dialect, "IDLE_TRANSACTION_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(dialect, "LOCK_TIMEOUT_SECONDS", 1)
    database_store, job = get_default_store(), noop.enqueue()

    def freeze_with_lock():
        with (
            database_store.use_dedicated_connection(),
            pytest.raises(StoreUnavailable),
            database_store.translate_store_errors(),
            database_store.begin_write_transaction(),
        ):
            RowLocker(database_store.dialect).lock_jobs([job.id], skip_locked=False)
            assert call_in_thread(job.cancel)

    with database_store.use_dedicated_connection():
        with database_store.translate_store_errors():
            database_store.get_time()
        call_in_thread(freeze_with_lock)
        with database_store.translate_store_errors():
            assert get_job_record(job).state == "cancelled"


@pytest.mark.stores("postgres")
def test_a_full_tablespace_is_an_outage_and_the_outcome_is_kept_as_it_is(workers, ledger):
    job = gated.enqueue()
    worker = workers.start()
    ledger.wait_for_entries("started")
    run_sql(
        "CREATE FUNCTION fail_write() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$"
    )
    run_sql("CREATE TRIGGER disk_full BEFORE UPDATE ON eddyq_job FOR EACH ROW EXECUTE FUNCTION fail_write()")

    ledger.open_gate()
    worker.wait_for_output(STORE_UNAVAILABLE_MESSAGE)
    worker.wait_for_output("No space left on device")
    assert not DeferredOutcome.objects.exists()
    run_sql("DROP TRIGGER disk_full ON eddyq_job")

    assert wait_for_stored_state(job, "succeeded").attempts == 1
    worker.wait_for_output(STORE_RECOVERED_MESSAGE)
