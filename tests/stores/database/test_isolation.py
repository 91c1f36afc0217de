"""Caps, keys and atomic batch members at isolation levels above READ COMMITTED."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from django.db import connection, connections
from psycopg import IsolationLevel

from django_eddyq import Workers, control, enqueue_batch
from django_eddyq.models import Job
from django_eddyq.worker.fetching.claim_requests import create_claim_request
from tests.stores.database.lock_tasks import create_order
from tests.support.jobs import enqueue_noop_jobs, get_default_store
from tests.testapp.batch_tasks import summarise
from tests.testapp.models import Order
from tests.testapp.tasks import noop

pytestmark = pytest.mark.stores("postgres", "mariadb")


@pytest.fixture(
    autouse=True,
    params=[(source, level) for source in ("server", "django") for level in ("repeatable read", "serializable")],
    ids=" ".join,
)
def _isolation_level(request, store):
    source, level = request.param
    if store.name == "mariadb":
        session_default = {"isolation_level": None, "init_command": f"SET SESSION TRANSACTION ISOLATION LEVEL {level}"}
        store.configure_database(OPTIONS=session_default if source == "server" else {"isolation_level": level})
    elif source == "django":
        store.configure_database(OPTIONS={"isolation_level": IsolationLevel[level.upper().replace(" ", "_")]})
    else:
        name = connection.settings_dict["NAME"]
        store.server.run_sql(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
        connection.close()


def run_concurrently(function, thread_count=4):
    barrier = threading.Barrier(thread_count)

    def run(_):
        try:
            return function(barrier)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(thread_count) as threads:
        return list(threads.map(run, range(thread_count)))


@pytest.mark.parametrize("has_session_settings", [False, True], ids=["transaction settings", "session settings"])
def test_simultaneous_claims_respect_a_cap(has_session_settings):
    control.set_limit("group", concurrency=1)
    enqueue_noop_jobs(100, group="group")
    store, rules = get_default_store(), control.rules()

    def claim_in_rounds(barrier):
        claimed = []
        with (
            store.use_dedicated_connection(),
            store.translate_store_errors(60) if has_session_settings else nullcontext(),
        ):
            for _ in range(15):
                request = create_claim_request("default", 1, "worker", rules, 1)
                barrier.wait(10)
                rows = store.claims.claim_jobs(request).rows
                barrier.wait(10)
                claimed.append(len(rows))
                for row in rows:
                    assert store.claims.complete_jobs([(row[0], request.token, 0, 0, "null")]) == 1
        return claimed

    assert [sum(counts) for counts in zip(*run_concurrently(claim_in_rounds), strict=True)] == [1] * 15


def test_simultaneous_enqueues_of_a_key_in_autocommit_make_one_job():
    def enqueue_in_rounds(barrier):
        ids = []
        for number in range(10):
            barrier.wait(10)
            ids.append(noop.using(unique=str(number), debounce=60 if number % 2 else None).enqueue().id)
        return tuple(ids)

    assert len(set(run_concurrently(enqueue_in_rounds))) == 1


def test_atomic_members_that_overlap_all_succeed(ledger):
    batch = enqueue_batch([create_order.prepare()] * 12, on_complete=summarise.prepare())
    with Workers(threads=4):
        ledger.wait_for_entries("started", 4)
        ledger.open_gate()
        assert batch.callback().result(30) == [12, 12, 0, 0]
    assert Order.objects.count() == 12


def test_an_atomic_task_that_gets_a_dependent_while_it_runs_starts_once(ledger):
    parent = create_order.enqueue()
    with Workers():
        ledger.wait_for_entries("started")
        child = noop.using(after=parent).enqueue()
        # Dependencies are checked in order, so the child's is resolved before this job runs.
        noop.using(after=noop.enqueue()).enqueue().result(30)
        ledger.open_gate()
        child.result(30)
    assert (Order.objects.count(), ledger.count_entries("started")) == (1, 1)


def test_an_atomic_task_whose_completion_fails_to_serialize_spends_no_attempt(ledger):
    job = create_order.enqueue()
    with Workers():
        ledger.wait_for_entries("started")
        Job.objects.filter(pk=job.id).update(priority=1)
        ledger.open_gate()
        job.result(30)
    assert (Order.objects.count(), job.record.attempts) == (1, 1)
    if connection.vendor == "postgresql":  # InnoDB updates the latest version of the row, so nothing conflicts.
        assert [entry.attempt for entry in job.history] == [None]
