"""The server restarts, stops responding or loses a reply, and no job is lost or run twice."""

import pytest
from django.db import connection

from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.domain.workers import WorkerInfo
from tests.support.jobs import (
    STORE_RECOVERED_MESSAGE,
    STORE_UNAVAILABLE_MESSAGE,
    get_default_store,
    get_job_record,
    wait_for_stored_state,
)
from tests.support.marks import on_postgres_and_redis
from tests.support.overrides import merge_dicts
from tests.support.redis_servers import Redis
from tests.support.skips import start_or_skip
from tests.support.waiting import wait_until
from tests.testapp.fault_tasks import gated_failure
from tests.testapp.tasks import gated, note

pytestmark = on_postgres_and_redis

# Bytes that identify the request which claims a job, completes it, or applies another transition.
REQUEST_MARKERS = {
    "postgres": {
        "claim": b"SET state = 'running'",
        "complete": b"SET state = 'succeeded'",
        "transition": b"json_to_recordset",
    },
    "redis": {"claim": b"_claim_jobs\r\n", "complete": b"_complete_jobs\r\n", "transition": b"_apply_transitions\r\n"},
}


@pytest.fixture
def redis_server():
    """A Redis server that keeps its data through a restart."""
    with start_or_skip(Redis, durable=True) as server:
        yield server


@pytest.mark.extended
@pytest.mark.parametrize("crash", [False, True], ids=["shutdown", "crash"])
def test_outcomes_are_buffered_through_a_restart_that_is_logged_once(store, workers, ledger, crash):
    worker = workers.start("--processes", 2)
    jobs = {"succeeded": gated.enqueue(), "failed": gated_failure.enqueue()}
    ledger.wait_for_entries("started", 2)
    connection.close()

    store.server.stop(crash=crash)
    ledger.open_gate()
    ledger.wait_for_entries("finished", 2)
    worker.wait_for_output(STORE_UNAVAILABLE_MESSAGE)
    assert STORE_RECOVERED_MESSAGE not in worker.output
    store.server.start()

    records = [wait_for_stored_state(job, state) for state, job in jobs.items()]
    assert [(record.attempts, record.losses) for record in records] == [(1, 0), (1, 0)]
    wait_for_stored_state(note.enqueue(), "succeeded")
    worker.wait_for_output(STORE_RECOVERED_MESSAGE)
    assert worker.stop() == 0
    assert ledger.count_entries("started") == 2
    assert (worker.output.count(STORE_UNAVAILABLE_MESSAGE), worker.output.count(STORE_RECOVERED_MESSAGE)) == (1, 1)
    assert "Internal error" not in worker.output


@pytest.mark.extended
def test_nothing_is_rescued_until_every_worker_has_had_one_lease_period_to_renew(
    store, workers, ledger, proxy, configure
):
    lease = 2
    configure(LEASE=lease)
    default_store = get_default_store()
    scheduler = workers.start_command("runscheduler", **store.get_proxy_options(proxy)).wait_until_ready()
    slow_worker = WorkerInfo("slow", "host", 1, ("default",), 1, 1)
    started_at = default_store.get_time()
    # Long enough for the scheduler to have begun expiring other workers' leases.
    wait_until(
        lambda: default_store.leases.renew_leases([slow_worker]).now > started_at + 1.5 * lease * MICROS_PER_SECOND
    )
    proxy.refuse_connections()
    scheduler.wait_for_output(STORE_UNAVAILABLE_MESSAGE)
    wait_until(lambda: default_store.leases.list_workers()[0][1] > lease)

    restored_at = default_store.get_time()
    proxy.restore()
    wait_until(lambda: not default_store.leases.list_workers())

    assert default_store.get_time() - restored_at >= lease * MICROS_PER_SECOND
    assert scheduler.output.count(STORE_UNAVAILABLE_MESSAGE) == 1
    assert scheduler.output.count(STORE_RECOVERED_MESSAGE) == 1


@pytest.mark.extended
def test_a_job_that_runs_through_an_outage_longer_than_the_lease_starts_once(store, workers, ledger, proxy, configure):
    configure(LEASE=3)
    job = gated.enqueue()
    worker = workers.start(**store.get_proxy_options(proxy))
    ledger.wait_for_entries("started")

    proxy.refuse_connections()
    wait_until(lambda: get_default_store().leases.list_workers()[0][1] > 3)
    proxy.restore()
    worker.wait_for_output(STORE_RECOVERED_MESSAGE)
    ledger.open_gate()

    assert wait_for_stored_state(job, "succeeded").losses == 0
    assert ledger.count_entries("started") == 1


@pytest.mark.extended
def test_a_worker_reports_dropped_traffic_and_reconnects(store, workers, ledger, proxy, configure):
    configure(LEASE=6)
    short_timeouts = {"database": {"OPTIONS": {"connect_timeout": 2}}}
    if store.name == "redis":
        short_timeouts = {"eddyq": {"STORES": {"redis": {"RESPONSE_TIMEOUT": 2}}}}
    worker = workers.start(**merge_dicts(store.get_proxy_options(proxy), short_timeouts))
    wait_for_stored_state(note.enqueue("before"), "succeeded")

    proxy.drop_traffic()
    job = note.enqueue("during")
    worker.wait_for_output(STORE_UNAVAILABLE_MESSAGE, 30)
    assert get_job_record(job).state == "ready"
    proxy.restore()

    wait_for_stored_state(job, "succeeded", 30)
    worker.wait_for_output(STORE_RECOVERED_MESSAGE)
    assert ledger.get_values("ran") == ["before", "during"]


def test_jobs_of_a_claim_whose_reply_is_lost_run_once_with_nothing_counted(store, workers, ledger, proxy, configure):
    configure(LEASE=600)
    workers.start(**store.get_proxy_options(proxy))
    proxy.drop_reply(request_substring=REQUEST_MARKERS[store.name]["claim"])

    record = wait_for_stored_state(note.enqueue(), "succeeded")

    assert proxy.dropped_reply_count == 1
    assert (record.attempts, record.losses, ledger.count_entries("ran")) == (1, 0, 1)


def test_outcomes_whose_replies_are_lost_count_once(store, workers, ledger, proxy):
    ledger.open_gate()
    worker = workers.start(**store.get_proxy_options(proxy))

    proxy.drop_reply(request_substring=REQUEST_MARKERS[store.name]["complete"])
    success = gated.enqueue()
    wait_until(lambda: proxy.dropped_reply_count == 1)
    proxy.drop_reply(request_substring=REQUEST_MARKERS[store.name]["transition"])
    failure = gated_failure.enqueue()
    wait_until(lambda: proxy.dropped_reply_count == 2)

    assert worker.stop() == 0
    assert [(job.state, job.attempts) for job in map(get_job_record, [success, failure])] == [
        ("succeeded", 1),
        ("failed", 1),
    ]
    assert ledger.count_entries("started") == 2
    assert "refused" not in worker.output
    assert STORE_UNAVAILABLE_MESSAGE not in worker.output


@pytest.mark.stores("postgres")
def test_claims_that_fail_on_a_server_that_answers_are_reported(workers):
    worker = workers.start()
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE eddyq_job ADD CONSTRAINT no_claims CHECK (state <> 'running')")
        job = note.enqueue()
        worker.wait_for_output("no_claims", 20)
        cursor.execute("ALTER TABLE eddyq_job DROP CONSTRAINT no_claims")

    wait_for_stored_state(job, "succeeded")
    worker.wait_for_output(STORE_RECOVERED_MESSAGE)
    assert worker.output.count(STORE_UNAVAILABLE_MESSAGE) == 1


@pytest.mark.stores("postgres")
def test_a_maintenance_task_that_keeps_failing_is_reported_and_jobs_still_run(workers):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE eddyq_leader ADD CONSTRAINT no_leaders CHECK (false)")
    worker = workers.start()

    worker.wait_for_output("keeps failing", 20)

    wait_for_stored_state(note.enqueue(), "succeeded")
    assert worker.output.count("no_leaders") == 1


def test_stopping_during_an_outage_does_not_say_that_the_store_has_recovered(store, workers, proxy, configure):
    configure(LEASE=1)
    scheduler = workers.start_command("runscheduler", **store.get_proxy_options(proxy)).wait_until_ready()
    proxy.refuse_connections()
    scheduler.wait_for_output(STORE_UNAVAILABLE_MESSAGE)

    assert scheduler.stop() == 0
    assert STORE_RECOVERED_MESSAGE not in scheduler.output


@pytest.mark.stores("postgres")
def test_a_worker_that_lost_its_lease_claims_nothing_until_it_has_a_new_one(store, workers, proxy, configure):
    configure(LEASE=2)
    workers.start(**store.get_proxy_options(proxy))
    proxy.refuse_connections()
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE eddyq_worker ADD CONSTRAINT no_leases CHECK (false) NOT VALID")
        get_default_store().leases.delete_expired_leases(get_default_store().get_time())
        job, log_offset = note.enqueue(), len(store.server.log)

        proxy.restore()
        wait_until(lambda: store.server.log[log_offset:].count("no_leases") >= 6)
        assert get_job_record(job).state == "ready"
        cursor.execute("ALTER TABLE eddyq_worker DROP CONSTRAINT no_leases")

    assert wait_for_stored_state(job, "succeeded").losses == 0
