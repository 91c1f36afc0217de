"""`result()` and `aresult()`."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.db.transaction import TransactionManagementError

from django_eddyq import JobCancelled, JobFailed, JobNotFound, Workers, control, enqueue_many
from django_eddyq.stores.notifications import Notifier
from django_eddyq.tasks.results import job_watcher
from django_eddyq.testing import drain
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.proxy import Proxy
from tests.support.results import count_server_connections, count_waiters, wait_for_watchers_to_exit
from tests.support.waiting import wait_until
from tests.tasks.results.tasks import numbers
from tests.testapp.tasks import aecho, echo, fail, flaky, gated
from tests.worker.process_tasks import libc_with_gil


@pytest.fixture
def pool():
    """Threads on which a test can wait in the background."""
    with ThreadPoolExecutor(2) as pool:
        yield pool


def test_result_gives_the_value_after_any_retries_and_updates_the_handle(local_workers):
    job = flaky.enqueue(failures=1, value=Decimal("1.10"))
    assert str(job.result(30)) == "1.10"
    assert (job.state, job.attempts) == ("succeeded", 2)
    assert job.result(timeout=0) == Decimal("1.10")
    assert asyncio.run(aecho.enqueue("later").aresult(timedelta(seconds=30))) == "later"


def test_job_failed_describes_the_exception_and_on_memory_is_chained_to_it(store, local_workers):
    job = fail.enqueue("no funds")
    for wait in (job.result, async_to_sync(job.aresult)):
        with pytest.raises(JobFailed, match="builtins.ValueError: no funds") as raised:
            wait(30)
        error = pickle.loads(pickle.dumps(raised.value))
        assert (error.job_id, error.exception_class_path, error.message) == (job.id, "builtins.ValueError", "no funds")
        assert "raise ValueError(message)" in error.traceback
        assert repr(raised.value.__cause__) == ("ValueError('no funds')" if store.name == "memory" else "None")


def test_a_wait_ends_with_its_timeout_a_cancel_or_a_delete(store, pool):
    cancelled, deleted = echo.enqueue(1), echo.enqueue(2)
    for wait in (cancelled.result, async_to_sync(cancelled.aresult)):
        with pytest.raises(TimeoutError, match="has not finished after 0.05 s. It is still ready"):
            wait(0.05)
    assert count_waiters(cancelled) == 0
    waits = [pool.submit(job.result, 30) for job in (cancelled, deleted)]
    wait_until(lambda: count_waiters(cancelled) == 2)
    control.cancel(cancelled.id)
    control.delete(deleted.id)
    assert [type(wait.exception()) for wait in waits] == [JobCancelled, JobNotFound]


@on_sqlite_only
@pytest.mark.parametrize("timeout", [-1, "soon", float("nan")])
def test_a_bad_timeout_is_refused(store, timeout):
    with pytest.raises(ValueError, match="timeout must be seconds or a timedelta"):
        echo.enqueue(1).result(timeout)


@pytest.mark.stores("postgres", "redis", "memory")
@pytest.mark.parametrize("is_notified", [True, False], ids=["without polling", "without notifications"])
def test_either_notifications_or_polling_is_enough(local_workers, ledger, pool, monkeypatch, is_notified):
    if is_notified:
        monkeypatch.setattr(job_watcher, "POLL_INTERVAL_SECONDS", 3600)
    else:
        monkeypatch.setattr(Notifier, "notify_waiters", lambda *_: None)
    has_read, read_snapshots = threading.Event(), job_watcher.read_job_snapshots
    monkeypatch.setattr(
        job_watcher, "read_job_snapshots", lambda *arguments: (read_snapshots(*arguments), has_read.set())[0]
    )
    wait = pool.submit(gated.enqueue().result, 20)
    assert has_read.wait(20)
    ledger.open_gate()
    assert wait.result() is None


@pytest.mark.extended
def test_a_thousand_waiters_share_one_thread_and_connection(store, pool):
    jobs = enqueue_many(echo.prepare(number) for number in range(1000))
    has_server = store.name in ("postgres", "mariadb", "redis")
    wait_for_watchers_to_exit()
    connections, threads = has_server and count_server_connections(store), threading.active_count()

    async def wait_for_all():
        return await asyncio.gather(*(job.aresult(100) for job in jobs))

    results = pool.submit(asyncio.run, wait_for_all())
    wait_until(lambda: count_waiters(jobs[0]) == 1000)
    with pytest.raises(TimeoutError):
        jobs[0].result(0)
    # The event loop's, asgiref's and the JobWatcher's.
    assert threading.active_count() <= threads + 3
    if has_server:
        # On Redis that one is the subscription. Reads borrow from the pool that the enqueue has filled.
        assert count_server_connections(store) <= connections + 1
    with Workers(threads=2):
        assert results.result() == list(range(1000))


@on_sqlite_only
def test_a_cancelled_coroutine_stops_waiting_and_leaves_the_job_alone(store):
    job = echo.enqueue(1)

    async def cancel_wait():
        waiting = asyncio.create_task(job.aresult())
        await asyncio.to_thread(wait_until, lambda: count_waiters(job) == 1)
        waiting.cancel()
        await asyncio.wait([waiting])

    asyncio.run(cancel_wait())
    assert count_waiters(job) == 0
    with Workers(threads=1):
        assert job.result(30) == 1


def test_waiting_in_the_enqueuing_transaction_raises_and_leaves_it_usable(local_workers):
    with transaction.atomic():
        job = numbers.enqueue(2)
        for wait in (job.result, async_to_sync(job.aresult), lambda: next(job.stream())):
            with pytest.raises(TransactionManagementError, match="Wait after the atomic block"):
                wait()
    assert list(job.stream(timeout=30)) == [0, 1]


@on_postgres_and_redis
def test_waiting_in_a_manual_transaction_raises_too(store):
    transaction.set_autocommit(False)
    try:
        with pytest.raises(TransactionManagementError, match="can never start"), transaction.atomic():
            echo.enqueue(1).result(30)
        if store.name == "postgres":  # Other stores take no job in a manual transaction outside atomic().
            with pytest.raises(TransactionManagementError, match="can never start"):
                echo.enqueue(1).result(30)
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


def test_waiting_for_a_duplicate_in_the_transaction_that_enqueued_it_raises(store):
    debounced = echo.using(unique="key", debounce=0.01)
    debounced.enqueue(1)
    with pytest.raises(TransactionManagementError, match="Wait after the atomic block"), transaction.atomic():
        debounced.enqueue(2).result(10)


def test_a_transaction_may_wait_for_a_committed_job_except_on_sqlite(store, ledger):
    job = echo.using(run_after=timedelta(seconds=0.3)).enqueue(1)
    if store.name == "sqlite":
        with pytest.raises(TransactionManagementError, match="SQLite"), transaction.atomic():
            job.result(10)
    else:
        with Workers(threads=1), transaction.atomic():
            assert job.result(30) == 1


@on_postgres_and_redis
def test_a_wait_survives_an_outage(store, workers, ledger, configure, pool):
    workers.start()
    with Proxy(store.server.port) as proxy:
        route = store.get_proxy_options(proxy)
        configure(**route.get("eddyq", {}))
        store.configure_database(**route.get("database", {}))
        job = gated.enqueue()
        wait = pool.submit(job.result, 60)
        wait_until(lambda: count_waiters(job) == 1)
        proxy.refuse_connections()
        ledger.open_gate()
        ledger.wait_for_entries("finished")
        assert not wait.done()
        proxy.restore()
        assert wait.result() is None


@pytest.mark.stores("redis")
def test_an_outbox_error_does_not_affect_waits_for_jobs_in_redis(store, pool):
    kept, deleted = echo.enqueue(1), echo.enqueue(2)
    control.delete(deleted.id)
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE eddyq_outbox RENAME TO away")
        waits = [pool.submit(job.result, 30) for job in (kept, deleted)]
        wait_until(lambda: count_waiters(kept) == 2)
        with Workers(threads=1, scheduler=False):
            assert waits[0].result() == 1
            cursor.execute("ALTER TABLE away RENAME TO eddyq_outbox")
    assert isinstance(waits[1].exception(), JobNotFound)


@on_sqlite_only
@pytest.mark.parametrize("wait", [lambda job: job.result(0), lambda job: async_to_sync(job.aresult)(0)])
def test_a_pause_of_this_process_does_not_use_up_the_time_for_the_final_read(store, monkeypatch, wait):
    job, read_snapshots = echo.enqueue(1), job_watcher.read_job_snapshots
    drain()

    def read_after_pause(*args):
        libc_with_gil.usleep(1_200_000)
        return read_snapshots(*args)

    monkeypatch.setattr(job_watcher, "read_job_snapshots", read_after_pause)
    assert wait(job) == 1
