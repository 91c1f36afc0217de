"""Tasks that take many jobs' arguments in one call."""

# ruff: noqa: F811
import time
from datetime import timedelta

import pytest

from django_eddyq import InvalidTask, JobFailed, Workers, control, enqueue_batch, enqueue_many, get_job, task
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.result_fixtures import local_workers, short_watcher_idle_timeout  # noqa: F401
from tests.support.waiting import wait_until
from tests.tasks.results.tasks import adouble, create_orders, double, raise_with_items, wait_for_full_chunk
from tests.testapp.models import Order
from tests.testapp.tasks import echo

with_sync_and_async_handler = pytest.mark.parametrize("handler", [double, adouble], ids=["def", "async"])


def enqueue_each(handler, items):
    return enqueue_many(handler.prepare(item) for item in items)


def list_chunks(ledger):
    return ledger.get_values("chunk", "items")


def wait_for_attempt_count(job, attempt_count):
    """Return a new handle of `job` once it has spent `attempt_count` attempts and is not running."""

    def get_stopped_job():
        handle = get_job(job.id)
        return handle.state != "running" and handle.record.attempts == attempt_count and handle

    return wait_until(get_stopped_job)


def test_calls_take_up_to_chunk_size_and_each_job_gets_its_own_result(store, ledger):
    jobs = [*enqueue_each(double, range(12)), double.enqueue(items=12)]
    with Workers(threads=2):
        assert [job.result(30) for job in jobs] == [2 * number for number in range(13)]
    assert sorted(item for chunk in list_chunks(ledger) for item in chunk) == list(range(13))
    assert max(map(len, list_chunks(ledger))) == 5
    assert {job.attempts for job in jobs} == {1}
    assert sum(point.succeeded for point in control.activity()) == 13


def test_a_handler_may_return_nothing_and_its_jobs_count_in_a_batch(local_workers):
    batch = enqueue_batch([create_orders.prepare(str(number)) for number in range(250)], on_complete=echo.prepare(1))
    batch.callback().result(30)
    batch.refresh()
    assert batch.succeeded == Order.objects.count() == 250


@with_sync_and_async_handler
def test_single_jobs_fail_retry_or_snooze_without_their_neighbours(store, ledger, handler):
    succeeding, failed, raising, retried, snoozed, unencodable = enqueue_each(
        handler, ["ok", "fail", "error", "retry", "snooze", "unencodable"]
    )
    with Workers(threads=1):
        assert succeeding.result(30) == "okok"
        for job, attempts, message in ((failed, 1, "no good"), (raising, 2, "again"), (unencodable, 1, "Cannot store")):
            with pytest.raises(JobFailed, match=message):
                job.result(30)
            assert job.attempts == attempts
        assert wait_for_attempt_count(retried, 1).state == "scheduled"
        assert wait_for_attempt_count(snoozed, 0).state == "scheduled"
    assert sum(chunk.count("ok") for chunk in list_chunks(ledger)) == 1


@on_sqlite_only
@with_sync_and_async_handler
@pytest.mark.parametrize(("item", "attempts", "message"), [("raise", 2, "whole call"), ("short", 1, "each of its 2")])
def test_an_error_of_the_whole_call_counts_against_every_job(store, ledger, handler, item, attempts, message):
    jobs = enqueue_each(handler, ["ok", item])
    with Workers(threads=1):
        for job in jobs:
            with pytest.raises(JobFailed, match=message):
                job.result(30)
            assert job.attempts == attempts


@on_sqlite_only
def test_a_chunk_starts_when_it_is_full_or_has_waited(local_workers, ledger):
    ledger.open_gate()
    started_at = time.monotonic()
    assert double.enqueue(1).result(30) == 2
    assert time.monotonic() - started_at >= 0.2
    jobs = []
    for item in "abc":
        assert list_chunks(ledger) == [[1]]
        jobs.append(job := wait_for_full_chunk.enqueue(item))
        wait_until(lambda: get_job(job.id).state != "ready")
    jobs[0].result(30)
    assert list_chunks(ledger) == [[1], ["a", "b", "c"]]


@on_sqlite_only
def test_a_stopping_worker_releases_the_jobs_of_a_partial_chunk(store, ledger):
    job = wait_for_full_chunk.enqueue("a")
    with Workers(threads=1):
        wait_until(lambda: get_job(job.id).state == "running")
    job.refresh()
    assert (job.state, job.attempts, list_chunks(ledger)) == ("ready", 0, [])


@on_sqlite_only
def test_an_expired_job_is_left_out_of_the_call(store, ledger):
    expired, succeeding = double.using(expires=timedelta(microseconds=1)).enqueue(1), double.enqueue(2)
    with Workers(threads=1):
        assert succeeding.result(30) == 4
    assert (get_job(expired.id).state, list_chunks(ledger)) == ("cancelled", [[2]])


@on_postgres_and_redis
def test_every_job_of_a_killed_chunk_runs_again_without_spending_an_attempt(workers, ledger, configure):
    configure(LEASE=1)
    jobs = enqueue_each(wait_for_full_chunk, "abc")
    killed_worker = workers.start()
    ledger.wait_for_entries("chunk")
    killed_worker.kill()
    ledger.open_gate()
    with Workers(threads=1):
        for job in jobs:
            job.result(30)
            assert (job.attempts, len(job.history)) == (1, 1)


@on_sqlite_only
def test_a_call_that_is_killed_for_its_timeout_costs_only_its_own_jobs_an_attempt(workers, ledger):
    task_with_timeout = wait_for_full_chunk.using(timeout=0.5, max_attempts=1)
    *stuck, accumulated = enqueue_each(task_with_timeout, "abcd")
    workers.start("--grace", 1)
    for job in stuck:
        with pytest.raises(JobFailed, match="JobTimeout"):
            job.result(60)
    accumulated.refresh()
    assert (accumulated.record.attempts, accumulated.history, list_chunks(ledger)) == (0, [], [["a", "b", "c"]])


@on_sqlite_only
def test_cancelling_a_job_stops_it_before_its_claim_and_never_stops_its_chunk(store, ledger):
    early, late, *others = enqueue_each(wait_for_full_chunk, "abcd")
    early.cancel()
    with Workers(threads=1):
        ledger.wait_for_entries("chunk")
        late.cancel()
        ledger.open_gate()
        assert [job.result(30) for job in (late, *others)] == [None] * 3
    assert list_chunks(ledger) == [["b", "c", "d"]]


@on_sqlite_only
def test_an_error_of_the_whole_call_shows_no_members_secret_in_the_log_or_a_history(store, caplog):
    jobs = enqueue_each(raise_with_items, [{"password": "first-secret"}, {"password": "second-secret"}])
    with Workers(threads=1):
        wait_until(lambda: all(get_job(job.id).state == "failed" for job in jobs))
    assert "Cannot log in" in caplog.text
    assert "-secret" not in caplog.text
    for job in jobs:
        details = repr(control.details(job.id))
        assert "Cannot log in" in details
        assert "-secret" not in details


def take_two_arguments(first, second):
    pass


@pytest.mark.parametrize(
    ("options", "function", "message"),
    [
        ({"chunk_size": 5}, take_two_arguments, "takes one parameter"),
        ({"chunk_wait": 1}, echo.func, "needs chunk_size"),
        ({"chunk_size": 5, "atomic": True}, echo.func, "cannot have atomic"),
        ({"chunk_size": 0}, echo.func, "chunk_size must be a whole number"),
    ],
)
def test_a_bad_declaration_is_rejected(options, function, message):
    with pytest.raises(InvalidTask, match=message):
        task(**options)(function)
