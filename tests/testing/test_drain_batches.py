"""Batches under drain() in a test's transaction, with the queue routed to a Redis that is not running."""

import pytest

from django_eddyq import control, enqueue_batch
from django_eddyq.testing import drain
from tests.support.batches import refresh_handle
from tests.testapp.batch_tasks import gather, get_batch_counts, refuse, split, summarise
from tests.testapp.tasks import echo

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True, params=[True, False], ids=["outbox", "no outbox"])
def absent_redis(request, configure, tmp_path):
    redis = {"URL": f"unix://{tmp_path}/absent", "OUTBOX": request.param}
    configure(DEFAULT_STORE="redis", STORES={"redis": redis}, QUEUES={"database": {"STORE": "database"}})


@pytest.mark.parametrize("queue", ["default", "database"])
def test_drain_runs_batches_and_their_children(queue):
    for _ in ("before the first drain", "after it"):
        callback = summarise.using(queue_name=queue).prepare()
        batch = enqueue_batch([split.prepare(2), echo.prepare(1)], on_complete=callback)
        child = gather.using(after=[batch, echo.enqueue(5)]).enqueue()
        assert len(drain(queues=["default", "database"])) == 11
        assert batch.callback().return_value == get_batch_counts(refresh_handle(batch)) == [8, 8, 0, 0]
        assert child.result(0) == [[8, 8, 0, 0], 5]


def test_a_batch_cancelled_before_the_drain_runs_only_its_callback():
    batch = enqueue_batch([refuse.prepare()] * 2, on_complete=summarise.prepare())
    assert batch.cancel() == 2
    assert [job.return_value for job in drain()] == [[2, 0, 0, 2]]


def test_a_deleted_member_is_not_restored_when_another_adds_members():
    drain()
    batch = enqueue_batch([split.prepare(1), refuse.prepare()], on_complete=summarise.prepare())
    control.delete(next(batch.jobs()).id)
    assert drain()[-1].return_value == [4, 3, 0, 1]
