"""Generator tasks, and reading their items."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from django_eddyq import (
    InvalidTask,
    JobCancelled,
    JobFailed,
    Middleware,
    StreamExpired,
    StreamRestarted,
    Workers,
    control,
    get_job,
    task,
)
from django_eddyq.models import JobLog, LogGroup
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing import drain
from django_eddyq.worker.reporting import stream_buffer
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.results import collect_until_error, take_items
from tests.support.waiting import wait_until
from tests.tasks.results import tasks
from tests.tasks.results.tasks import anumbers, fails_once, numbers
from tests.testapp.models import Order
from tests.testapp.tasks import echo


def read_async(job, offset=0):
    async def read():
        return [item async for item in job.astream(offset, timeout=30)]

    return asyncio.run(read())


def expire_stream(job):
    store = get_store_for_queue("default")
    wait_until(lambda: list(prune_in_batches(store)) and not store.streams.read_stream(job.id).claim, interval=0.1)


def test_every_reader_gets_every_item_in_order_live_late_or_from_an_offset(local_workers, ledger):
    count = 20_000  # More than one read takes.
    job = numbers.enqueue(count, pause_at=2)
    live = job.stream(timeout=30)
    assert take_items(live, 2) == [0, 1]
    assert get_job(job.id).state == "running"
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(read_async, get_job(job.id), offset) for offset in (0, 1500)]
        ledger.open_gate()
        assert list(live) == list(range(2, count))
        assert [other.result() for other in others] == [list(range(count)), list(range(1500, count))]
    assert (job.state, job.return_value) == ("succeeded", count)
    assert list(get_job(job.id).stream()) == list(range(count))
    assert list(job.stream(count - 3)) == [count - 3, count - 2, count - 1]
    assert list(job.stream(count)) == list(job.stream(count + 5)) == []


def test_async_generators_empty_streams_and_odd_values(local_workers):
    assert read_async(anumbers.enqueue(2500)) == list(range(2500))
    assert read_async(numbers.enqueue(0)) == []
    assert list(map(repr, tasks.odd_values.enqueue().stream(timeout=30))) == list(map(repr, tasks.ODD_VALUES))
    assert list(tasks.yield_large_items.enqueue(4, 900_000).stream(timeout=30)) == [digit * 900_000 for digit in "0123"]


@pytest.mark.stores("postgres")
def test_items_are_written_in_groups_outside_the_job_and_are_deleted_with_it(local_workers):
    job = numbers.enqueue(5000)
    job.result(30)
    assert len(repr(job.record)) < 1000
    assert 5 <= LogGroup.objects.count() < 500
    control.delete(job.id)
    assert not LogGroup.objects.exists()
    assert not JobLog.objects.exists()


def test_a_reader_that_closes_or_times_out_does_not_affect_the_job(local_workers, ledger):
    job = numbers.enqueue(5000, pause_at=1)
    closed_reader = job.stream(timeout=30)
    assert next(closed_reader) == 0
    closed_reader.close()
    assert collect_until_error(job.stream(timeout=0.05), TimeoutError)[0] == [0]
    ledger.open_gate()
    assert job.result(30) == 5000


def test_a_failure_comes_after_the_items_and_is_not_retried(local_workers):
    for generator in (numbers, anumbers):
        job = generator.enqueue(1500, fail=True)
        for _live_then_late in range(2):
            items, error = collect_until_error(job.stream(timeout=30), JobFailed)
            assert (items, error.message) == (list(range(1500)), "the secret cause")
        assert job.attempts == 1


def test_a_cancel_closes_the_generator_and_readers_get_all_that_it_yielded(local_workers, ledger):
    jobs = [tasks.yield_until_cancelled.enqueue(), tasks.ayield_until_cancelled.enqueue()]
    readers = [job.stream(timeout=30) for job in jobs]
    for job, reader in zip(jobs, readers, strict=True):
        assert take_items(reader, 2) == [0, 1]
        job.cancel()
    remaining_items = [collect_until_error(reader, JobCancelled)[0] for reader in readers]
    assert ledger.count_entries("closed") == 2
    assert sorted([0, 1, 0, 1, *remaining_items[0], *remaining_items[1]]) == sorted(ledger.get_values("yielding"))


@on_sqlite_only
def test_a_timeout_ends_a_stream(local_workers):
    _, error = collect_until_error(
        tasks.yield_until_cancelled.using(timeout=0.2).enqueue().stream(timeout=30), JobFailed
    )
    assert error.exception_class_path.endswith("JobTimeout")


def test_an_unencodable_item_or_one_too_many_fails_the_job_after_the_earlier_items(local_workers):
    job = tasks.yield_unencodable_item.using(max_attempts=3).enqueue()
    items, error = collect_until_error(job.stream(timeout=30), JobFailed)
    assert (items, job.attempts) == (["fine"], 1)
    assert "item 1" in error.message
    assert "order" in error.message

    assert list(tasks.yield_with_limit.enqueue(5).stream(timeout=30)) == [0, 1, 2, 3, 4]
    items, error = collect_until_error(tasks.yield_with_limit.enqueue(6).stream(timeout=30), JobFailed)
    assert items == [0, 1, 2, 3, 4]
    assert error.message == "The stream is over its limit of 5 items. Raise stream_limit on the task."


@on_sqlite_only
def test_the_stream_is_bounded_in_bytes_too(local_workers, monkeypatch):
    monkeypatch.setattr(stream_buffer, "MAX_STREAM_BYTES", 2**20)
    items, error = collect_until_error(tasks.yield_large_items.enqueue(4, 400_000).stream(timeout=30), JobFailed)
    assert len(items) == 2
    assert "limit of 1 MiB" in error.message


def test_readers_are_told_of_a_retry_even_when_they_resume_by_offset(local_workers, ledger):
    job = fails_once.using(max_attempts=2).enqueue()
    live, resuming = job.stream(timeout=30), get_job(job.id)
    assert take_items(live, 3) == [[1, 0], [1, 1], [1, 2]]
    assert take_items(resuming.stream(timeout=30), 1) == [[1, 0]]
    ledger.open_gate()
    assert collect_until_error(live, StreamRestarted)[0] == []
    assert collect_until_error(resuming.stream(1, timeout=30), StreamRestarted)[0] == []
    assert list(job.stream(timeout=30)) == [[2, 0], [2, 1], [2, 2]]


def test_a_reader_that_comes_between_two_runs_sees_only_the_second(store, ledger):
    ledger.open_gate()
    job = fails_once.enqueue()
    with Workers(threads=1):
        assert len(collect_until_error(job.stream(timeout=30), JobFailed)[0]) == 3
    job.retry()
    assert collect_until_error(job.stream(timeout=0), TimeoutError)[0] == []
    with Workers(threads=1):
        assert list(job.stream(timeout=30)) == [[2, 0], [2, 1], [2, 2]]


def test_a_worker_killed_mid_stream_makes_a_rerun_that_is_never_mixed_in(workers, configure):
    configure(LEASE=1)
    worker = workers.start()
    job = tasks.yield_across_worker_loss.enqueue()
    live = job.stream(timeout=60)
    assert take_items(live, 3) == [[0, 0], [0, 1], [0, 2]]
    worker.kill()
    with Workers(threads=1):
        assert collect_until_error(live, StreamRestarted)[0] == []
        assert list(job.stream(timeout=30)) == [[1, 0], [1, 1], [1, 2]]


@on_postgres_and_redis
def test_the_producer_waits_with_a_full_buffer_through_an_outage_and_loses_nothing(store, workers, proxy, ledger):
    workers.start(**store.get_proxy_options(proxy))
    jobs = [tasks.buffered.enqueue(100), tasks.abuffered.enqueue(100)]
    for job in jobs:
        assert next(job.stream(timeout=30)) == 0
    proxy.refuse_connections()
    ledger.open_gate()
    ledger.wait_for_entries("yielding", 18)
    time.sleep(0.3)
    # The first item's write may not have been acknowledged.
    assert max(ledger.get_values("yielding")) in (9, 10)
    proxy.restore()
    assert [list(job.stream(timeout=60)) for job in jobs] == [list(range(100))] * 2


@on_postgres_and_redis
def test_a_write_whose_reply_is_lost_repeats_no_item(store, workers, proxy, ledger):
    workers.start(**store.get_proxy_options(proxy))
    job = numbers.enqueue(6, pause_at=1)
    live = job.stream(timeout=60)
    assert next(live) == 0
    proxy.drop_reply(request_substring=b"_write_stream" if store.name == "redis" else b"eddyq_log_group")
    ledger.open_gate()
    assert list(live) == [1, 2, 3, 4, 5]
    assert proxy.dropped_reply_count == 1


@pytest.mark.stores("memory")
@pytest.mark.parametrize("generator", [tasks.buffered, tasks.abuffered], ids=["def", "async"])
def test_on_memory_a_slow_reader_blocks_the_producer_until_it_reads_or_leaves(local_workers, ledger, generator):
    job = generator.enqueue(200)
    slow = job.stream(timeout=30)
    assert next(slow) == 0
    ledger.open_gate()
    for read in (1, 51):
        ledger.wait_for_entries("yielding", read + 8)
        time.sleep(0.2)
        assert ledger.count_entries("yielding") < read + 30
        assert take_items(slow, 50) == list(range(read, read + 50))
    slow.close()
    assert job.result(30) == 200


@pytest.mark.stores("memory")
def test_on_memory_a_stuck_reader_does_not_delay_a_cancel(local_workers, ledger):
    job = tasks.buffered.enqueue(200)
    stuck = job.stream(timeout=30)
    next(stuck)
    ledger.open_gate()
    ledger.wait_for_entries("yielding", 10)
    job.cancel()
    with pytest.raises(JobCancelled):
        job.result(30)
    assert collect_until_error(stuck, JobCancelled)[0] == ledger.get_values("yielding")


def test_expired_items_are_reported_and_never_skipped(store, ledger, configure):
    configure(STREAM_RETENTION=0.5)
    with Workers(threads=2):
        finished, silent = numbers.enqueue(3), numbers.enqueue(4, pause_at=2)
        assert finished.result(30) == 3
        wait_until(lambda: get_store_for_queue("default").streams.read_stream(silent.id).length == 2)
        expire_stream(finished)
        expire_stream(silent)
        ledger.open_gate()
        assert silent.result(30) == 4
    for job in (finished, silent):
        items, error = collect_until_error(job.stream(timeout=30), StreamExpired)
        assert items == []
        assert "STREAM_RETENTION" in str(error)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_a_generator_may_hold_a_transaction_or_a_cursor_past_its_buffer(local_workers, monkeypatch):
    monkeypatch.setattr(stream_buffer, "WRITE_TIMEOUT", 0.1)
    Order.objects.bulk_create(Order(customer=str(number), total=1) for number in range(50))
    assert list(tasks.yield_from_cursor.enqueue().stream(timeout=30)) == [str(number) for number in range(50)]
    assert list(tasks.yield_in_transaction.enqueue(50).stream(timeout=30)) == list(range(50))


@on_sqlite_only
def test_on_sqlite_a_transaction_left_open_fails_the_stream_instead_of_locking_for_ever(store, configure):
    configure(LEASE=1)
    with Workers(threads=1), pytest.raises(JobFailed, match="SQLite has been locked"):
        tasks.leave_transaction_open.enqueue().result(30)


@on_sqlite_only
def test_misuse_is_refused_at_the_call(store):
    with pytest.raises(TypeError, match="is not a generator"):
        echo.enqueue(1).stream()
    with pytest.raises(ValueError, match="offset must be a whole number"):
        numbers.enqueue(1).astream(-1)
    with pytest.raises(InvalidTask, match="cannot have atomic"):
        task(atomic=True)(numbers.func)
    with pytest.raises(InvalidTask, match="for generator functions"):
        task(stream_limit=5)(echo.func)


class SuppressingMiddleware(Middleware):
    def execute(self, context):
        return suppress(ValueError)


@task
def yield_then_raise():
    yield 1
    raise ValueError


@on_sqlite_only
def test_a_stream_whose_error_middleware_suppresses_ends_after_its_items(store, configure):
    configure(MIDDLEWARE=[f"{__name__}.SuppressingMiddleware"])
    job = yield_then_raise.enqueue()
    drain()
    assert list(job.stream(timeout=30)) == [1]
