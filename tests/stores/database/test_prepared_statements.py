"""Prepared statements change no behaviour."""

import pytest
from django.db import transaction

from django_eddyq import Workers, control, enqueue_many, task
from django_eddyq.domain.limits import NO_RULES
from django_eddyq.stores.database.postgresql import dialect
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.fetching.claim_requests import create_claim_request
from tests.stores.database.sql import run_sql
from tests.testapp.tasks import echo

pytestmark = pytest.mark.stores("postgres")

SQL_LIKE_TEXT = "100%s %(queue)s $1 '; --"


def enqueue_echo_jobs(count):
    return [echo.enqueue(SQL_LIKE_TEXT) for _ in range(count)]


def count_prepared_statements():
    return run_sql("SELECT count(*) FROM pg_prepared_statements WHERE from_sql")[0][0]


def test_only_a_connection_that_keeps_enqueuing_prepares(store):
    enqueue_echo_jobs(3)
    assert count_prepared_statements() == 0
    job = enqueue_echo_jobs(2)[-1]
    job.refresh()
    assert (count_prepared_statements(), job.args) == (1, [SQL_LIKE_TEXT])


def test_a_session_that_is_reset_loses_no_job_and_no_transaction(store):
    enqueue_echo_jobs(5)
    run_sql("DISCARD ALL")
    with transaction.atomic():
        enqueue_echo_jobs(2)
    enqueue_echo_jobs(5)
    assert control.stats()["default"].ready == 12


def test_nothing_is_prepared_behind_a_pooler(store, pgbouncer):
    store.configure_database(PORT=pgbouncer.port)
    enqueue_echo_jobs(8)
    assert (count_prepared_statements(), control.stats()["default"].ready) == (0, 8)


def test_nothing_is_prepared_with_server_side_binding(store):
    store.configure_database(OPTIONS={"server_side_binding": True})
    enqueue_echo_jobs(8)
    assert (count_prepared_statements(), control.stats()["default"].ready) == (0, 8)


def test_a_slow_prepared_claim_is_planned_again(store, monkeypatch):
    jobs, database_store = enqueue_echo_jobs(8), get_store_for_queue("default")
    with database_store.use_dedicated_connection():
        rows = [
            database_store.claims.claim_jobs(create_claim_request("default", 9, "worker", NO_RULES, 9)).rows
            for _ in range(5)
        ]
        monkeypatch.setattr(dialect, "REPLAN_THRESHOLD_SECONDS", -1)
        start = len(store.server.log)
        run_sql("SET log_statement = 'all'")
        last = echo.enqueue(1)
        rows.append(database_store.claims.claim_jobs(create_claim_request("default", 9, "worker", NO_RULES, 9)).rows)
    assert [row[0] for claimed in rows for row in claimed] == [job.id for job in (*jobs, last)]
    assert "DISCARD PLANS" in store.server.log[start:]


@task
def fan_out():
    enqueue_echo_jobs(5)
    return run_sql("SELECT pg_backend_pid()")[0][0]


def test_a_task_that_enqueues_keeps_its_connection(store):
    jobs = enqueue_many([fan_out.prepare()] * 3)
    with Workers(threads=1):
        assert len({job.result(30) for job in jobs}) == 1
