"""Batches and dependencies under concurrent workers and killed processes."""

import os
import signal

import pytest

from django_eddyq import Workers, control, enqueue_batch
from django_eddyq.testing import drain
from tests.support.batches import refresh_handle
from tests.support.waiting import wait_until
from tests.testapp.batch_tasks import get_batch_counts, meet, report, split
from tests.testapp.tasks import echo, gated, note

pytestmark = pytest.mark.usefixtures("store")


def test_members_that_finish_together_make_one_callback_each(ledger):
    with Workers(threads=3), Workers(threads=3):
        pairs = [enqueue_batch([echo.prepare(1)] * 2, on_complete=report.prepare()) for _ in range(15)]
        tree = enqueue_batch([split.prepare(3), split.prepare(3, True)], on_complete=report.prepare())
        ledger.wait_for_entries("callback", 16, timeout=90)
    callback_counts = sorted((entry.data["key"], entry.data["counts"]) for entry in ledger.get_entries("callback"))
    assert callback_counts == sorted([(batch.id, [2, 2, 0, 0]) for batch in pairs] + [(tree.id, [30, 30, 0, 0])])


def test_no_job_of_a_graph_starts_before_its_parents(ledger):
    layer = []
    with Workers(threads=3), Workers(threads=3):
        for depth in range(4):
            layer = [note.using(after=layer).enqueue(depth) for _ in range(4)]
        ledger.wait_for_entries("ran", 16, timeout=90)
    assert ledger.get_values("ran") == sorted([*range(4)] * 4)


@pytest.mark.extended
def test_pairs_that_finish_together_in_different_processes_make_one_callback_each(workers, ledger):
    workers.start("--processes", 2, "--threads", 1)
    batches = [enqueue_batch([meet.prepare()] * 2, on_complete=report.prepare()) for _ in range(30)]
    ledger.wait_for_entries("callback", len(batches), timeout=90)
    wait_until(lambda: control.stats()["default"].succeeded == 3 * len(batches))
    for batch in batches:
        assert [entry.event for entry in ledger.get_entries(key=batch.id)] == ["ended", "ended", "callback"]
    assert ledger.get_values("callback", "counts") == [[2, 2, 0, 0]] * len(batches)
    assert any(len({entry.pid for entry in ledger.get_entries("ended", key=batch.id)}) == 2 for batch in batches)


def test_kills_during_and_right_after_the_last_member_leave_correct_counts_and_one_callback(workers, ledger, configure):
    configure(QUEUES={"callbacks": {}}, LIMITS={"g": {"CONCURRENCY": 1}})
    calls = [echo.using(group="g").prepare(1), gated.using(group="g").prepare()]
    batch = enqueue_batch(calls, on_complete=report.using(queue_name="callbacks", group="g").prepare())
    worker = workers.start("--queues", "default")
    os.kill(ledger.wait_for_entries("started")[0].pid, signal.SIGKILL)
    ledger.wait_for_entries("started", 2)
    assert (get_batch_counts(refresh_handle(batch)), batch.callback().state) == ([2, 1, 0, 0], "waiting")

    ledger.open_gate()
    wait_until(lambda: refresh_handle(batch).succeeded == 2, interval=0.001)
    worker.kill()
    assert drain() == [batch.callback()]
    assert ledger.get_values("callback", "counts") == [[2, 2, 0, 0]]
