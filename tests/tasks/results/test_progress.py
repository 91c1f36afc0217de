"""`context.set_progress` and `job.progress`."""

import asyncio
import time

import pytest

from django_eddyq import JobFailed, Workers, get_job
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.reporting import stream_buffer
from tests.support.marks import on_database_stores, on_sqlite_only
from tests.support.waiting import wait_until
from tests.tasks.results import atomic_tasks, tasks
from tests.testapp.models import Order


def wait_for_progress(job, *expected):
    wait_until(lambda: get_job(job.id).progress == expected, message=f"progress {expected}")


def test_the_latest_report_shows_while_the_job_runs_and_stays_after_it(local_workers, ledger):
    text = "Nul \x00 and \ud800"
    jobs = [
        tasks.report_progress.enqueue([1], [2.5, 10, text], pause=True),
        tasks.areports.enqueue([1], [2.5, 10, text]),
    ]
    for job in jobs:
        wait_for_progress(job, 2.5, 10, text)
    ledger.open_gate()
    reporting, silent = tasks.report_progress.enqueue([1], [2], [3]), tasks.report_progress.enqueue()
    assert reporting.result(30) == silent.result(30) == "done"
    assert (reporting.progress.done, reporting.progress.total, reporting.progress.message) == (3, None, "")
    assert silent.progress is None

    async def read():
        await jobs[1].arefresh()
        return jobs[1].progress

    assert asyncio.run(read()) == (2.5, 10, text)


@pytest.mark.stores("postgres")
def test_reports_are_throttled_and_the_last_is_kept(local_workers, ledger, monkeypatch):
    store, writes = get_store_for_queue("default"), []
    write_stream = store.streams.write_stream
    monkeypatch.setattr(
        store.streams, "write_stream", lambda write: writes.append(time.monotonic()) or write_stream(write)
    )
    job = tasks.report_progress_continuously.enqueue()
    wait_until(lambda: len(writes) >= 4)
    ledger.open_gate()
    assert job.result(30) == job.progress.done > len(writes)
    assert writes[3] - writes[0] >= 0.6


def test_progress_shows_from_inside_a_transaction_but_on_sqlite_only_after_it(store, local_workers, ledger):
    job = tasks.report_progress_in_transaction.enqueue()
    ledger.wait_for_entries("reported")
    if store.name != "sqlite":
        wait_for_progress(job, 1, 2, "")
    assert not Order.objects.exists()
    ledger.open_gate()
    job.result(30)
    assert job.progress == (1, 2, "")


@on_database_stores
def test_an_atomic_task_reports_too_and_on_sqlite_is_not_blocked(store, local_workers, ledger):
    job = atomic_tasks.report_progress_atomically.enqueue()
    if store.name != "sqlite":
        wait_for_progress(job, 1, 2, "")
    ledger.open_gate()
    job.result(30)
    if store.name != "sqlite":
        assert job.progress == (2, 2, "")


@on_sqlite_only
def test_reporting_does_not_turn_finished_work_into_a_cancelled_job(local_workers, ledger):
    job = tasks.report_progress_after_gate.enqueue()
    ledger.wait_for_entries("started")
    job.cancel()
    wait_until(lambda: local_workers._worker.dispatcher.get_running_attempts()[0].stop_reason)
    ledger.open_gate()
    assert job.result(30) == "done"


@pytest.mark.stores("redis")
def test_a_job_ends_though_a_full_redis_refuses_its_progress(store, ledger, monkeypatch):
    monkeypatch.setattr(stream_buffer, "WRITE_TIMEOUT", 0.2)
    job = tasks.report_progress_after_gate.enqueue()
    with Workers(threads=1):
        ledger.wait_for_entries("started")
        store.server.client.config_set("maxmemory", 1)
        try:
            ledger.open_gate()
            assert job.result(15) == "done"
        finally:
            store.server.client.config_set("maxmemory", 0)


@on_sqlite_only
def test_a_bad_report_names_the_argument(local_workers):
    for report, message in ((["1"], "done must be"), ([1, "all"], "total must be"), ([1, 2, "x" * 1001], "message is")):
        with pytest.raises(JobFailed, match=message):
            tasks.report_progress.using(max_attempts=1).enqueue(report).result(30)
