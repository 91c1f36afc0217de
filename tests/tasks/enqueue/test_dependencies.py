"""The `after` option."""

from datetime import timedelta
from itertools import pairwise

import pytest
from django.db import transaction

from django_eddyq import InvalidTask, JobCancelled, JobNotFound, control, enqueue_batch
from django_eddyq.testing import drain
from tests.support.batches import (
    DAY,
    call_in_thread,
    drain_and_prune,
    find_remaining_data,
    refresh_handle,
    with_and_without_transaction,
)
from tests.support.manual_worker import ManualWorker
from tests.testapp.batch_tasks import agather, gather, refuse, summarise
from tests.testapp.tasks import echo, flaky

pytestmark = pytest.mark.usefixtures("store")

delayed_echo = echo.using(run_after=timedelta(days=30))


def enqueue_child(*parents, **options):
    return gather.using(after=parents, **options).enqueue()


def assert_cancelled(job, reason):
    with pytest.raises(JobCancelled, match=reason):
        job.result(0)


@with_and_without_transaction
def test_a_graph_runs_in_order_and_passes_results_on(store, block):
    with block():
        root = flaky.enqueue(value=1)
        batch = enqueue_batch([echo.using(after=root).prepare(2)])
        middle = agather.using(after=root.id, priority=50).enqueue()
        leaf = enqueue_child(middle, batch.id, root, root, priority=100)
        assert (leaf.state, refresh_handle(leaf).state) == ("waiting", "waiting")
    ran = drain()
    assert (len(ran), ran[0], ran[-1]) == (4, root, leaf)
    assert leaf.result(0) == [[1], [1, 1, 0, 0], 1]
    assert (drain_and_prune(elapsed_seconds=8 * DAY), find_remaining_data(store)) == (4, [])


def test_a_child_waits_for_its_last_parent_and_its_own_time():
    child = enqueue_child(echo.enqueue(1), delayed_echo.enqueue(2), run_after=timedelta(days=40))
    assert (len(drain()), refresh_handle(child).state, control.stats()["default"].waiting) == (1, "waiting", 1)
    assert (len(drain(advance=31 * DAY)), refresh_handle(child).state) == (1, "scheduled")
    assert drain(advance=10 * DAY) == [child]


@with_and_without_transaction
def test_a_failure_cancels_the_chain_and_each_job_records_the_reason(store, block):
    with block():
        chain = [refuse.enqueue()]
        for _ in range(3):
            chain.append(enqueue_child(chain[-1], echo.enqueue(0)))
        batch = enqueue_batch([echo.using(after=chain[-1]).prepare(1)], on_complete=summarise.prepare())
        last = enqueue_child(batch)
    drain()
    for parent, child in pairwise(chain):
        assert_cancelled(child, f"job {parent.id}, which did not succeed")
    assert_cancelled(last, f"batch {batch.id}, which did not succeed")
    assert batch.callback().return_value == [1, 0, 0, 1]
    drain_and_prune(elapsed_seconds=8 * DAY)
    assert find_remaining_data(store) == []


def test_parents_that_have_finished_already_decide_at_once():
    succeeding, failing = echo.enqueue(1), refuse.enqueue()
    drain()
    runs, cancelled, independent = enqueue_child(succeeding), enqueue_child(succeeding, failing), enqueue_child()
    drain()
    assert (runs.result(0), independent.result(0)) == ([1], [])
    assert_cancelled(cancelled, "did not succeed")


def test_cancelling_or_deleting_a_parent_cancels_its_children():
    cancelled, deleted = delayed_echo.enqueue(1), delayed_echo.enqueue(2)
    children = enqueue_child(cancelled), enqueue_child(deleted)
    drain()
    cancelled.cancel()
    control.delete(deleted.id)
    assert drain() == []
    assert_cancelled(children[0], "did not succeed")
    assert_cancelled(children[1], "no longer exists")


def test_a_child_that_is_cancelled_or_deleted_releases_its_parent(store):
    parent = delayed_echo.enqueue(1)
    cancelled, deleted = enqueue_child(parent), enqueue_child(parent)
    drain()
    assert (cancelled.cancel(), control.delete(deleted.id)) == (True, True)
    assert drain(advance=31 * DAY) == [parent]
    assert (drain_and_prune(elapsed_seconds=8 * DAY), find_remaining_data(store)) == (2, [])


def test_a_parent_that_is_gone_counts_only_if_it_was_seen_to_succeed():
    seen, unseen = [(echo.enqueue(1), enqueue_batch([echo.prepare(1)])) for _ in range(2)]
    drain()
    for parent in seen:
        parent.refresh()
    drain_and_prune(elapsed_seconds=8 * DAY)
    runs, cancelled = enqueue_child(*seen), [enqueue_child(parent) for parent in unseen]
    assert [job.return_value for job in drain()] == [runs.result(0)] == [[None, None]]
    for child in cancelled:
        assert_cancelled(child, "no longer exists")
    with pytest.raises((JobNotFound, InvalidTask), match="no job"):
        enqueue_child(seen[0].id)


def test_deleting_a_parent_just_after_its_success_does_not_cancel_the_child(monkeypatch):
    parent, worker = echo.enqueue(1), ManualWorker(monkeypatch)
    child = enqueue_child(parent)
    worker.complete_jobs(*worker.claim_jobs())
    control.delete(parent.id)
    assert drain() == [child]


def test_a_new_child_of_a_retried_parent_waits_for_the_retry():
    parent = delayed_echo.enqueue(1)
    enqueue_child(parent)
    assert (parent.cancel(), parent.retry()) == (True, True)
    child = enqueue_child(parent)
    drain()
    assert child.result(0) == [1]


def test_a_parent_that_is_a_duplicate_is_replaced_by_the_existing_job():
    unique = echo.using(unique="once")
    unique.enqueue("first")
    with transaction.atomic():
        child = enqueue_child(unique.enqueue("second"))
    drain()
    assert child.result(0) == ["first"]


def test_pruning_keeps_the_parents_of_an_unfinished_job(store):
    child = enqueue_child(echo.enqueue(1), enqueue_batch([]), delayed_echo.enqueue(2), run_after=timedelta(days=60))
    assert [drain_and_prune(elapsed_seconds=20 * DAY), drain_and_prune(elapsed_seconds=20 * DAY)] == [0, 0]
    drain(advance=21 * DAY)
    assert child.result(0) == [1, [0, 0, 0, 0], 2]
    assert (drain_and_prune(elapsed_seconds=8 * DAY), find_remaining_data(store)) == (3, [])


# With SQLite as the project's database, any open transaction that has written holds the only write lock.
@pytest.mark.stores("postgres", "mariadb", "memory")
def test_parents_finish_while_the_childs_transaction_is_open():
    succeeding, batch, failing = echo.enqueue(1), enqueue_batch([echo.prepare(2)]), refuse.enqueue()
    with transaction.atomic():
        runs, cancelled = enqueue_child(succeeding, batch), enqueue_child(failing)
        assert len(call_in_thread(drain)) == 3
    assert drain() == [runs]
    assert_cancelled(cancelled, "did not succeed")


@pytest.mark.stores("sqlite")
def test_invalid_arguments_are_named_in_the_error():
    for invalid_value in (echo.prepare(1), [echo.prepare(1)], [None], 7):
        with pytest.raises(InvalidTask, match="after"):
            gather.using(after=invalid_value)
    with pytest.raises(InvalidTask, match="debounce"):
        enqueue_child(echo.enqueue(1), debounce=1)
