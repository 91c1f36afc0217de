import threading

import pytest
from django.db import connection, transaction

from django_eddyq import Middleware, StoreUnavailable, Workers, control, enqueue_many
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.database.postgresql import operations
from django_eddyq.testing import drain
from tests.control.tasks import raise_error, sign_in
from tests.support.daemon import find_free_port
from tests.support.redis_servers import Redis
from tests.support.skips import start_or_skip
from tests.support.waiting import wait_until
from tests.testapp.tasks import aecho, flaky, noop


def send_heartbeat(manual_worker):
    manual_worker.store.leases.renew_leases([WorkerInfo("worker", "host", 1, ("default", "other"), 1, 1)])


def get_health_summary():
    health = control.health()
    return health.status, [(problem.code, problem.subject) for problem in health.reasons]


def test_workers_keep_attempt_counts_that_outlast_their_jobs(store, configure):
    configure(RETENTION=0)
    enqueue_many([noop.prepare(), aecho.prepare(1), flaky.prepare(2), raise_error.prepare()])
    with Workers():
        wait_until(lambda: (stats := control.stats()["default"]).ready + stats.running + stats.scheduled == 0)
    control.prune()
    assert control.jobs() == []
    assert control.totals()["default"][:3] == (3, 1, 2)
    for span, length in (("hour", 60), ("day", 96)):
        points = control.activity(span)
        assert (len(points), sum(point.succeeded for point in points)) == (length, 3)
    assert {point.mean_wait for point in control.activity(queue="other")} == {None}


@pytest.mark.stores("sqlite")
def test_an_idle_worker_writes_its_attempt_counts_without_being_stopped(store):
    with Workers():
        noop.enqueue()
        wait_until(lambda: control.totals())


def test_attempt_counts_fall_into_their_minutes_and_the_totals_stay(manual_worker):
    manual_worker.store.stats.record_attempt_counts(
        {"default": AttemptCounts(3, 0, 1, 2000), "other": AttemptCounts(succeeded=5)}
    )
    manual_worker.advance_clock(600)
    manual_worker.store.stats.record_attempt_counts({"default": AttemptCounts(failed=1)})
    points = [point for point in control.activity(queue="default") if point.mean_wait is not None]
    assert [(point.succeeded, point.failed, point.retried, point.mean_wait) for point in points] == [
        (3, 0, 1, 0.5),
        (0, 1, 0, 0),
    ]
    manual_worker.advance_clock(26 * 3600)
    manual_worker.store.stats.record_attempt_counts({"default": AttemptCounts(succeeded=1)})
    assert sum(point.succeeded for point in control.activity("day")) == 1
    assert control.totals() == {"default": (4, 1, 1, 2000), "other": (5, 0, 0, 0)}


@pytest.mark.stores("sqlite", "redis")
def test_missing_workers_and_an_old_backlog(manual_worker):
    assert get_health_summary() == ("degraded", [("no_workers", "")])
    manual_worker.enqueue_jobs("")
    assert get_health_summary() == ("unhealthy", [("no_workers", "default")])
    send_heartbeat(manual_worker)
    assert get_health_summary() == ("healthy", [])
    manual_worker.advance_clock(301)
    assert get_health_summary() == ("unhealthy", [("no_workers", "default")])
    send_heartbeat(manual_worker)
    assert get_health_summary() == ("degraded", [("backlog_age", "default")])
    control.pause("default")
    assert get_health_summary() == ("healthy", [])


@pytest.mark.stores("sqlite")
def test_a_high_failure_rate_and_a_late_schedule(manual_worker, configure):
    control.add_schedule("tick", noop.prepare(), every=10)
    manual_worker.advance_clock(100)
    send_heartbeat(manual_worker)
    manual_worker.store.stats.record_attempt_counts(
        {"default": AttemptCounts(7, 1, 2), "other": AttemptCounts(failed=9)}
    )
    assert get_health_summary() == ("degraded", [("failure_rate", "default"), ("late_schedule", "tick")])
    configure(HEALTH={"FAILURE_RATE": 0.5, "SCHEDULE_DELAY": 200})
    assert get_health_summary() == ("healthy", [])


class RejectingMiddleware(Middleware):
    def enqueue(self, jobs):
        raise ValueError(f"Not with {jobs[0].call.args}")


@pytest.mark.stores("sqlite")
def test_the_error_of_a_schedule_shows_none_of_its_secrets(store, configure, caplog):
    control.add_schedule("tick", sign_in.prepare("ann", "hunter2!"), every=10, catch_up="all")
    configure(MIDDLEWARE=[f"{__name__}.RejectingMiddleware"])
    drain(advance=100)
    for output in (repr(control.health()), control.schedules()[0].error, caplog.text):
        assert "ann" in output.partition("Not with")[2]
        assert "hunter2" not in output


@pytest.mark.stores("sqlite")
def test_a_store_that_is_down_is_named_and_its_outbox_lags(manual_worker, configure):
    url = f"redis://:s3cret-word@127.0.0.1:{find_free_port()}/0"
    configure(STORES={"hot": {"URL": url}}, QUEUES={"other": {"STORE": "hot"}})
    with transaction.atomic():
        unpushed = noop.using(queue_name="other").enqueue()
    job = noop.enqueue()
    manual_worker.advance_clock(61)
    send_heartbeat(manual_worker)
    assert get_health_summary() == ("unhealthy", [("store_down", "hot"), ("outbox_lag", "hot")])
    overview = control.overview()
    assert [(queue.name, queue.store_down, queue.stats.ready) for queue in overview.queues] == [
        ("default", False, 1),
        ("other", True, 0),
    ]
    assert "s3cret" not in repr((overview, control.health()))
    assert [reason.code for reason in control.details(unpushed.id).reasons] == ["store_down"]
    with pytest.raises(StoreUnavailable):
        control.jobs()
    with control.tolerating_outages() as outages:
        assert (control.jobs(), control.batches(), control.groups(), list(outages)) == ([job], [], [], ["hot"])


@pytest.mark.stores("postgres")
def test_a_database_that_is_down_is_unhealthy(store):
    store.configure_database(PORT=find_free_port())
    assert get_health_summary() == ("unhealthy", [("store_down", "database")])


@pytest.mark.stores("postgres")
def test_an_old_transaction_is_named(manual_worker, monkeypatch):
    monkeypatch.setattr(operations, "OLD_TRANSACTION_SECONDS", 0)
    send_heartbeat(manual_worker)
    opened, finished = threading.Event(), threading.Event()

    def keep_transaction_open():
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT txid_current(), pg_backend_pid()")
            opened.pid = cursor.fetchone()[1]
            opened.set()
            finished.wait(60)

    thread = threading.Thread(target=keep_transaction_open)
    thread.start()
    try:
        assert opened.wait(30)
        (problem,) = control.health().reasons
    finally:
        finished.set()
        thread.join()
    assert (problem.code, f"pid {opened.pid}" in problem.message) == ("old_transaction", True)


@pytest.mark.stores("sqlite")
def test_an_evicting_redis_is_named(manual_worker, configure):
    with start_or_skip(Redis, settings={"maxmemory-policy": "allkeys-lru"}) as server:
        configure(STORES={"hot": {"URL": server.get_url()}})
        send_heartbeat(manual_worker)
        assert get_health_summary() == ("degraded", [("evicting", "hot")])
