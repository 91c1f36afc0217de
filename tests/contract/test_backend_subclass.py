"""A project's subclass of the backend sees every job, however it is enqueued."""

import pytest

from django_eddyq import InvalidTask, TaskBackend, control, enqueue_batch, enqueue_many
from django_eddyq.domain.values import to_micros
from django_eddyq.testing import drain, enqueued
from tests.contract.tasks import add
from tests.support.batches import with_and_without_transaction
from tests.support.marks import on_database_stores, on_sqlite_only
from tests.testapp.batch_tasks import enqueue_own_task, split, summarise
from tests.testapp.tasks import echo


class DoublingBackend(TaskBackend):
    def enqueue(self, task, args, kwargs):
        if "refused" in args:
            raise PermissionError
        task = task.using(queue_name="memory") if "moved" in args else task.using(tags=["seen"], timeout=77)
        return super().enqueue(task, [2 * arg if isinstance(arg, str | float) else arg for arg in args], kwargs)


@pytest.fixture(autouse=True)
def subclassed(store, settings):
    settings.TASKS = {"default": {"BACKEND": f"{__name__}.DoublingBackend"}}


def test_single_and_bulk_enqueues_go_through_it():
    assert add.enqueue(1.0, 2.0).args == [2, 4]
    once = echo.using(unique=True, priority=5)
    jobs = enqueue_many([once.prepare("a"), once.prepare("b"), once.prepare("a")])
    assert [(job.args, job.task.priority, job.duplicate) for job in jobs] == [
        (["aa"], 5, False),
        (["bb"], 5, False),
        (["aa"], 5, True),
    ]


@on_database_stores
def test_a_bulk_enqueue_is_still_all_or_nothing():
    with pytest.raises(PermissionError):
        enqueue_many([echo.prepare("a"), echo.prepare("refused")])
    assert enqueued() == []


@with_and_without_transaction
def test_members_and_callbacks_go_through_it_and_stay_in_their_batch(block):
    with block():
        batch = enqueue_batch([split.prepare(1), enqueue_own_task.prepare()], on_complete=summarise.prepare())
    jobs = drain()
    assert (len(jobs), {(*job.tags, job.task.timeout) for job in jobs}) == (6, {("seen", 77)})
    assert batch.callback().return_value == [4, 4, 0, 0]


@on_sqlite_only
def test_a_tick_goes_through_it_and_keeps_its_schedules_options():
    call = echo.using(priority=5, max_attempts=9).prepare("a")
    tick = control.add_schedule("hourly", call, every=3600).next_at
    (job,) = drain(advance=3600)
    assert (job.return_value, job.task.priority, job.task.max_attempts, job.task.timeout) == ("aa", 5, 9, 77)
    assert to_micros(job.task.run_after) == tick


@on_sqlite_only
def test_it_cannot_move_a_batchs_job_to_another_store(configure):
    configure(QUEUES={"memory": {"STORE": "memory"}})
    for calls, callback in (([echo.prepare("moved")], None), ([], echo.prepare("moved"))):
        with pytest.raises(InvalidTask, match="out of its batch"):
            enqueue_batch(calls, on_complete=callback)
