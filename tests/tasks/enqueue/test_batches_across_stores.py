"""Batches whose members and callback are in different stores."""

import gc
import signal
import tracemalloc

import pytest
from django.db import transaction

from django_eddyq import InvalidTask, StoreUnavailable, Workers, enqueue_batch
from django_eddyq.models import OutboxEntry
from django_eddyq.stores.callbacks import release_pending_callbacks
from django_eddyq.stores.registry import get_client, get_store
from django_eddyq.testing import drain
from tests.support.batches import call_in_thread, refresh_handle, with_and_without_transaction
from tests.support.waiting import wait_until
from tests.testapp.batch_tasks import (
    add_one,
    gather,
    get_batch_counts,
    read_total,
    refuse,
    report,
    skip_callback_release,
    summarise,
)
from tests.testapp.tasks import echo

pytestmark = pytest.mark.stores("postgres")

ROUTES = [("default", "redis"), ("redis", "default"), ("memory", "default"), ("memory", "redis")]

KILLED_AFTER_COMMIT = """
import os
from django.db import transaction
from django_eddyq import enqueue_batch
from tests.testapp.tasks import note
from tests.testapp.batch_tasks import report
member = note.using(queue_name="redis")
with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), 9))
    batch = enqueue_batch([member.prepare("member")] * 250, on_complete=report.using(queue_name="redis").prepare())
    member.using(after=batch).enqueue("child")
"""


@pytest.fixture(autouse=True)
def configure_three_stores(store, configure, redis_server):
    configure(
        STORES={"redis": {"URL": redis_server.get_url()}, "memory": {"AUTOSTART": False}},
        QUEUES={"redis": {"STORE": "redis"}, "memory": {"STORE": "memory"}},
    )


def enqueue_cross_store_batch(member_queue, callback_queue):
    calls = [echo.using(queue_name=member_queue).prepare(1), refuse.using(queue_name=member_queue).prepare()]
    return enqueue_batch(calls, on_complete=summarise.using(queue_name=callback_queue).prepare())


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_a_callback_on_another_store_runs_once():
    batches = [enqueue_cross_store_batch(*route) for route in ROUTES]
    with transaction.atomic():
        batches += [enqueue_cross_store_batch(*route) for route in ROUTES]
    assert len(drain(queues=["default", "redis", "memory"])) == 3 * len(batches)
    assert [batch.callback().return_value for batch in batches] == [[2, 1, 1, 0]] * len(batches)
    assert [get_store(name).batches.list_pending_callbacks() for name in ("database", "redis", "memory")] == [{}] * 3


def test_workers_relay_callbacks_without_waiting_for_a_poll(configure):
    configure(POLL_INTERVAL=3600)
    batches = [enqueue_cross_store_batch(*route) for route in ROUTES]
    with Workers(queues=["default", "redis", "memory"], threads=2):
        assert [batch.callback().result(60) for batch in batches] == [[2, 1, 1, 0]] * len(batches)


def test_the_scheduler_relays_callbacks_when_no_worker_is_left(workers):
    batches = [enqueue_cross_store_batch(*route) for route in ROUTES[:2]]
    for batch in batches:
        batch.cancel()
    workers.start_command("runscheduler")
    wait_until(lambda: [batch.callback().state for batch in batches] == ["ready"] * 2, 60)


def test_a_callback_stays_pending_while_its_store_is_down(redis_server):
    redis_server.stop()
    batch = enqueue_cross_store_batch("default", "redis")
    batch.cancel()
    with pytest.raises(StoreUnavailable, match="'redis'"):
        release_pending_callbacks(get_store("database"))
    redis_server.start()
    assert drain(queues=["default", "redis"]) == [batch.callback()]


def test_without_an_outbox_a_batch_may_end_before_its_callback_is_pushed(configure):
    configure(STORES={"redis": {"OUTBOX": False}})
    with transaction.atomic():
        transaction.on_commit(lambda: call_in_thread(drain))
        batch = enqueue_cross_store_batch("default", "redis")
    assert refresh_handle(batch).is_finished
    assert drain(queues=["default", "redis"]) == [batch.callback()]


@with_and_without_transaction
def test_stores_that_cannot_work_together_are_refused(block):
    with block():
        for members in ("default", "redis"):
            with pytest.raises(InvalidTask, match="callback in memory"):
                enqueue_cross_store_batch(members, "memory")
        for queues in (("default", "redis"), ("redis", "memory")):
            with pytest.raises(InvalidTask, match="share one store"):
                enqueue_batch(echo.using(queue_name=queue).prepare(1) for queue in queues)
        with pytest.raises(InvalidTask, match="own store"):
            gather.using(queue_name="redis", after=enqueue_batch([])).enqueue()
    assert drain(queues=["default", "redis", "memory"]) == []


@pytest.mark.extended
def test_a_kill_between_commit_and_push_loses_nothing(workers, ledger):
    assert workers.start_command("shell", "-c", KILLED_AFTER_COMMIT).wait() == -signal.SIGKILL
    workers.run_burst("--queues", "redis")
    assert ledger.get_values("ran") == ["member"] * 250 + ["child"]
    assert (ledger.get_values("callback", "counts"), OutboxEntry.objects.count()) == ([[250, 250, 0, 0]], 0)


@pytest.mark.extended
@pytest.mark.parametrize(("members", "callback"), ROUTES[:2])
def test_a_kill_right_after_the_last_member_keeps_the_pending_callback_in_another_store(
    workers, ledger, members, callback
):
    calls = [skip_callback_release.using(queue_name=members).prepare()]
    batch = enqueue_batch(calls, on_complete=report.using(queue_name=callback).prepare())
    # A supervisor that is the maintenance leader would also release the callback.
    worker = workers.start("--queues", members, "--no-scheduler")
    wait_until(lambda: refresh_handle(batch).is_finished)
    worker.kill()
    assert batch.callback().state == "waiting"
    with Workers(queues=[members, callback]):
        batch.callback().result(60)
    assert ledger.get_values("callback", "counts") == [[1, 1, 0, 0]]


def test_members_left_in_a_queues_old_store_read_their_batch_and_cannot_add_to_another_store(configure):
    batch = enqueue_batch([read_total.prepare(), add_one.prepare()], on_complete=summarise.prepare())
    configure(DEFAULT_STORE="redis")
    reader, adder, callback = drain()
    assert (reader.return_value, callback.return_value) == (2, get_batch_counts(refresh_handle(batch)))
    assert "share one store" in adder.history[-1].message


def test_rows_relayed_in_the_reverse_order_keep_their_batch_and_dependencies(redis_server):
    redis_server.stop()
    with transaction.atomic():
        batch = enqueue_cross_store_batch("redis", "redis")
        parent = echo.using(queue_name="redis").enqueue(7)
        child = gather.using(queue_name="redis", after=parent).enqueue()
    assert get_batch_counts(refresh_handle(batch)) == [2, 0, 0, 0]
    redis_server.start()
    for row in OutboxEntry.objects.order_by("-is_seal", "-pk"):
        get_client("redis").relay_entries([row])
    assert len(drain(queues="redis")) == 5
    assert (batch.callback().return_value, child.result(0)) == ([2, 1, 1, 0], [7])


@pytest.mark.extended
@with_and_without_transaction
@pytest.mark.parametrize("queue", ["default", "redis"])
def test_a_long_generator_takes_no_more_memory_than_a_short_one(queue, block, monkeypatch):
    for constant in ("tasks.enqueue.batch_members.BATCH_SIZE", "stores.outbox.tables.PAGE_SIZE"):
        monkeypatch.setattr(f"django_eddyq.{constant}", 100)
    member = echo.using(queue_name=queue)

    def measure_memory(size):
        """Return the bytes in use once the generator is exhausted, and the peak."""
        allocated_bytes = []

        def generate_calls():
            yield from (member.prepare(f"{number:500}") for number in range(size))
            gc.collect()
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])

        tracemalloc.start()
        try:
            with block():
                batch = enqueue_batch(generate_calls())
            assert refresh_handle(batch).total == size
            return allocated_bytes[0], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_memory(200)  # Fills the caches.
    (short, short_peak), (long, long_peak) = measure_memory(600), measure_memory(3600)
    # The further calls' ids alone would take 170 kB, and the calls themselves 2 MB.
    assert long - short < 60_000
    assert long_peak - short_peak < 1_000_000
