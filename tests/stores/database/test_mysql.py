"""Workers and producers on MariaDB and MySQL."""

from contextlib import closing

import pytest
from django.db import OperationalError, connection, transaction

from django_eddyq import control, enqueue_batch
from django_eddyq.models import Batch, Job
from django_eddyq.models.job import DeferredOutcome
from tests.stores.database.sql import DEADLOCK_COUNT_SQL, run_sql
from tests.support.jobs import wait_for_stored_state
from tests.support.waiting import wait_until
from tests.testapp.fault_tasks import gated_failure
from tests.testapp.tasks import echo, gated

pytestmark = pytest.mark.stores("mariadb")

PRODUCER = """
from django.db import OperationalError, connection, transaction
from tests.testapp.tasks import note
for key in range({start}, {start} + 100):
    with transaction.atomic():
        note.enqueue(key)
"""


@pytest.mark.extended
def test_four_workers_and_four_producers_run_each_job_once(workers, ledger):
    workers.start("--processes", 4)
    producers = [workers.start_command("shell", "-c", PRODUCER.format(start=start)) for start in range(0, 400, 100)]
    assert [producer.wait() for producer in producers] == [0] * 4
    wait_until(lambda: control.stats()["default"].succeeded == 400, 90)
    assert sorted(ledger.get_values("ran")) == list(range(400))


def test_outcomes_of_locked_jobs_are_stored_later_without_a_rerun(workers, ledger):
    jobs = {"succeeded": gated.enqueue(), "failed": gated_failure.enqueue()}
    workers.start()
    ledger.wait_for_entries("started", 2)

    with transaction.atomic():
        list(Job.objects.filter(pk__in=[job.id for job in jobs.values()]).select_for_update())
        ledger.open_gate()
        wait_until(lambda: DeferredOutcome.objects.count() == 2)

    assert [wait_for_stored_state(job, state).attempts for state, job in jobs.items()] == [1, 1]
    assert ledger.count_entries("started") == 2


def test_a_transaction_that_locks_a_job_before_its_batch_does_not_deadlock_with_the_worker(workers, ledger):
    batch = enqueue_batch([gated.prepare()])
    (job,) = batch.jobs()
    workers.start()
    ledger.wait_for_entries("started")
    before = int(run_sql(DEADLOCK_COUNT_SQL)[0][0])

    with transaction.atomic():
        list(Job.objects.filter(pk=job.id).select_for_update())
        ledger.open_gate()
        wait_until(DeferredOutcome.objects.exists)
        list(Batch.objects.filter(pk=batch.id).select_for_update())

    assert wait_for_stored_state(job, "succeeded").attempts == 1
    batch.refresh()
    assert (int(run_sql(DEADLOCK_COUNT_SQL)[0][0]) - before, ledger.count_entries("started"), batch.succeeded) == (
        0,
        1,
        1,
    )


def test_a_worker_started_during_an_outage_waits_although_the_system_checks_connect(store, workers, proxy):
    proxy.refuse_connections()
    worker = workers.start(wait=False, **store.get_proxy_options(proxy))
    worker.wait_for_output("Waiting for the database")
    proxy.restore()
    assert worker.wait_until_ready().stop() == 0


def test_a_connection_lost_during_a_unique_enqueue_raises_djangos_own_error(store):
    def kill_at_the_insert(execute, sql, params, many, context):
        if sql.startswith("INSERT"):
            with closing(connection.copy()) as other, other.cursor() as cursor:
                cursor.execute("KILL %s", [connection.connection.thread_id()])
        return execute(sql, params, many, context)

    with connection.execute_wrapper(kill_at_the_insert), pytest.raises(OperationalError):
        echo.using(unique="key").enqueue(1)
    connection.close()
    assert not echo.using(unique="key").enqueue(2).duplicate
