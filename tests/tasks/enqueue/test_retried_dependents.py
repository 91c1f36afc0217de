"""A dependent that is retried manually waits for its parents again."""

import pytest

from django_eddyq import InvalidTask, control, enqueue_batch
from django_eddyq.testing import drain
from tests.support.batches import DAY, drain_and_prune, find_remaining_data, refresh_handle
from tests.testapp.batch_tasks import gather, refuse
from tests.testapp.tasks import echo, flaky

pytestmark = pytest.mark.usefixtures("store")

fail_once = flaky.using(max_attempts=1)


def enqueue_cancelled_child(*parents):
    child = gather.using(after=parents).enqueue()
    drain()
    assert refresh_handle(child).state == "cancelled"
    return child


@pytest.mark.parametrize("first", ["child", "parent"])
def test_a_retried_child_runs_after_its_retried_parent(store, first):
    parent = fail_once.enqueue(value=1)
    child = enqueue_cancelled_child(parent, echo.enqueue(2))
    if first == "child":
        assert child.retry()
        assert (drain(), refresh_handle(child).state) == ([], "waiting")
        assert parent.retry()
    else:
        assert (parent.retry(), child.retry(), child.state) == (True, True, "waiting")
    assert drain() == [parent, child]
    assert child.result(0) == [1, 2]
    assert (drain_and_prune(elapsed_seconds=8 * DAY), find_remaining_data(store)) == (3, [])


def test_retry_all_runs_a_chain_in_order():
    chain = [fail_once.enqueue(value=1)]
    for _ in range(3):
        chain.append(enqueue_cancelled_child(chain[-1]))
    assert control.retry_all(state="cancelled") == 3
    assert drain() == []
    assert control.retry_all() == 1
    assert drain() == chain
    assert chain[-1].result(0) == [[[1]]]


def test_a_retried_child_is_cancelled_when_its_parent_fails_again():
    parent = refuse.enqueue()
    child = enqueue_cancelled_child(parent)
    assert (child.retry(), drain(), parent.retry(), drain()) == (True, [], True, [parent])
    assert refresh_handle(child).state == "cancelled"


@pytest.mark.parametrize("delete_first", [True, False])
def test_a_retried_child_is_cancelled_when_its_failed_parent_is_deleted(delete_first):
    parent = refuse.enqueue()
    child = enqueue_cancelled_child(parent)
    actions = [child.retry, lambda: control.delete(parent.id)]
    for action in reversed(actions) if delete_first else actions:
        assert (action(), drain()) == (True, [])
    assert refresh_handle(child).state == "cancelled"
    assert "no longer exists" in child.history[-1].message


def test_a_child_cancelled_manually_still_waits_for_an_unfinished_parent():
    parent = echo.using(run_after=DAY).enqueue(1)
    child = gather.using(after=parent).enqueue()
    assert (child.cancel(), child.retry(), drain()) == (True, True, [])
    assert drain(advance=2 * DAY) == [parent, child]


def test_a_retried_child_runs_once_the_failed_members_of_its_batch_have_succeeded():
    batch = enqueue_batch([fail_once.prepare(), echo.prepare(1)])
    child = enqueue_cancelled_child(batch)
    assert (child.retry(), drain(), batch.retry_failed()) == (True, [], 1)
    assert drain()[1:] == [child]
    assert child.result(0) == [[2, 2, 0, 0]]


def test_a_child_that_failed_by_itself_is_retried_without_its_deleted_parent():
    parent = echo.enqueue(1)
    child = fail_once.using(after=parent).enqueue(value=2)
    drain()
    assert (control.delete(parent.id), child.retry(), drain()) == (True, True, [child])


@pytest.mark.stores("redis")
@pytest.mark.parametrize(("old_store", "new_store"), [("redis", "database"), ("database", "redis")])
def test_a_parent_left_in_the_old_store_of_a_moved_queue_is_refused(configure, old_store, new_store):
    configure(QUEUES={"moved": {"STORE": old_store}})
    parent = echo.using(queue_name="moved").enqueue(1)
    configure(QUEUES={"moved": {"STORE": new_store}})
    for given in (parent, parent.id):
        with pytest.raises(InvalidTask, match=f"only within its own store.* is on '{old_store}'"):
            echo.using(queue_name="moved", after=given).enqueue(2)
