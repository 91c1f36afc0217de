"""On MariaDB and MySQL, neither a backlog nor another worker blocks a claim."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection, transaction

from django_eddyq import control
from django_eddyq.models import Leader
from tests.stores.database.sql import DEADLOCK_COUNT_SQL, LOCK_WAIT_COUNT_SQL, run_sql
from tests.support.manual_worker import ManualWorker
from tests.support.waiting import wait_until
from tests.testapp.tasks import noop

pytestmark = pytest.mark.stores("mariadb")


def count_index_reads():
    return sum(int(count) for _, count in run_sql("SHOW SESSION STATUS LIKE 'Handler_read%%'"))


def test_a_claim_does_not_read_through_a_capped_backlog(store, monkeypatch):
    manual_worker = ManualWorker(monkeypatch)
    control.set_limit("busy", concurrency=1)
    manual_worker.enqueue_jobs("busy", 4000)
    manual_worker.claim_jobs()
    manual_worker.enqueue_jobs("", 8000)
    run_sql("ANALYZE TABLE eddyq_job")
    before = count_index_reads()
    assert len(manual_worker.claim_jobs(5)) == 5
    assert count_index_reads() - before < 1000


def test_a_worker_does_not_wait_for_another_that_is_resolving_dependencies(store, monkeypatch):
    database_store = ManualWorker(monkeypatch).store
    noop.using(after=[noop.enqueue()]).enqueue()
    database_store.deferred_work.process_page()
    noop.using(after=[noop.enqueue()]).enqueue()

    def resolve_dependencies():
        with database_store.use_dedicated_connection():
            run_sql("SET innodb_lock_wait_timeout = 1")
            return database_store.deferred_work.process_page()

    with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
        Leader.objects.select_for_update().get(role="resolve")
        assert other_thread.submit(resolve_dependencies).result(30) == 0


def test_a_frozen_workers_transaction_ends_where_the_server_can_end_it(store, monkeypatch):
    with ManualWorker(monkeypatch).store.use_dedicated_connection():
        limits = [seconds for _, seconds in run_sql("SHOW VARIABLES LIKE 'idle_transaction_timeout'")]
    assert limits == (["30"] if connection.mysql_is_mariadb else [])


def test_a_claim_does_not_wait_for_a_lock_on_the_index_of_keys(store, monkeypatch):
    manual_worker = ManualWorker(monkeypatch)
    job = noop.using(debounce=True).enqueue()
    manual_worker.advance_clock(1)

    with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
        # As an enqueue of the adjacent key may do, before it locks this job.
        run_sql("SELECT id FROM eddyq_job FORCE INDEX (eddyq_job_unique) WHERE unique_key > '' LOCK IN SHARE MODE")
        assert (
            other_thread.submit(manual_worker.claim_jobs).result(30),
            manual_worker.last_claim_result.retry_delay < 1,
        ) == ([], True)
    assert manual_worker.claim_jobs() == [job.id]


def test_a_claim_yields_to_an_enqueue_that_has_locked_the_gap_for_released_keys(store, monkeypatch):
    manual_worker = ManualWorker(monkeypatch)
    debounced = noop.using(debounce=True)
    job = debounced.enqueue()
    manual_worker.advance_clock(1)

    run_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # So that the next transaction takes a gap lock.
    with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
        run_sql("SELECT id FROM eddyq_job FORCE INDEX (eddyq_job_unique) WHERE unique_key IS NULL LOCK IN SHARE MODE")
        claim = other_thread.submit(manual_worker.claim_jobs)
        wait_until(lambda: claim.done() or run_sql(LOCK_WAIT_COUNT_SQL)[0][0], interval=0.15)
        deadlocks = run_sql(DEADLOCK_COUNT_SQL)
        assert debounced.enqueue().id == job.id
        assert (claim.result(30), run_sql(DEADLOCK_COUNT_SQL)) == ([], deadlocks)
    assert manual_worker.claim_jobs() == [job.id]


def test_a_transaction_that_reuses_a_key_blocks_no_plain_enqueue(store):
    keyed = noop.using(unique="key")
    noop.enqueue()

    def enqueue_plain():
        run_sql("SET innodb_lock_wait_timeout = 1")
        return noop.enqueue()

    with closing(connection.copy()) as reader, reader.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")  # Keeps the released key in the index.
        keyed.enqueue().cancel()
        with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
            assert not keyed.enqueue().duplicate
            assert other_thread.submit(enqueue_plain).result(30).state == "ready"
