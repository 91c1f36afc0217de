"""Batches: their counts, their callback, and adding, cancelling, retrying and pruning members."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_eddyq import InvalidTask, JobNotFound, State, aenqueue_batch, control, enqueue_batch, get_batch, task
from django_eddyq.domain.claims import ID_INDEX, StateTransition
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing import drain
from django_eddyq.worker.fetching.claim_requests import create_claim_request
from tests.support.batches import (
    DAY,
    drain_and_prune,
    find_remaining_data,
    refresh_handle,
    with_and_without_transaction,
)
from tests.support.marks import on_database_stores
from tests.testapp import batch_tasks as tasks
from tests.testapp.batch_tasks import get_batch_counts, refuse, summarise
from tests.testapp.models import Order
from tests.testapp.tasks import echo, flaky

pytestmark = pytest.mark.usefixtures("store")

delayed_echo = echo.using(run_after=timedelta(days=30))


# Not in batch_tasks.py, which a worker whose queue is on Redis could then not import.
@task(takes_context=True, atomic=True, backoff=0)
def split_atomically(context):
    Order.objects.create(total=1)
    context.batch.add([echo.prepare(1), echo.prepare(2)])
    if context.attempt == 1:
        raise ConnectionError


def enqueue_summarised_batch(*calls):
    return enqueue_batch(calls, on_complete=summarise.prepare())


def get_summary(batch):
    return batch.callback().result(0)


def test_a_cancelled_callback_can_be_retried_only_after_its_batch_has_ended():
    batch = enqueue_summarised_batch(echo.prepare(1))
    callback = batch.callback()
    assert callback.cancel()
    assert (callback.retry(), control.retry_all(state="cancelled"), callback.state) == (False, 0, "cancelled")
    assert len(drain()) == 1
    assert control.retry_all(state="cancelled") == 1
    assert drain() == [callback]
    assert get_summary(batch) == [1, 1, 0, 0]


@with_and_without_transaction
def test_the_callback_runs_once_after_every_member(block):
    with block():
        batch = enqueue_summarised_batch(echo.prepare(1), flaky.prepare(), refuse.prepare())
        assert (get_batch_counts(batch), batch.is_finished, batch.duration) == ([3, 0, 0, 0], False, None)
        assert batch.callback().state == "waiting"
        assert [job.batch_id for job in batch.jobs()] == [batch.id] * 3
    assert drain()[3:] == [batch.callback()]
    assert get_summary(batch) == get_batch_counts(get_batch(batch.id)) == [3, 2, 1, 0]
    assert refresh_handle(batch).duration == batch.finished_at - batch.created_at > timedelta(0)
    assert [job.task_name for job in batch.jobs("failed")] == [refuse.name]


@with_and_without_transaction
def test_an_empty_batch_ends_at_once(block):
    with block():
        batch, without_callback = enqueue_batch([], on_complete=tasks.asummarise.prepare()), enqueue_batch([])
    assert (
        refresh_handle(batch).is_finished,
        refresh_handle(without_callback).is_finished,
        without_callback.callback(),
    ) == (True, True, None)
    drain()
    assert get_summary(batch) == [0, 0, 0, 0]


@on_database_stores
def test_refresh_is_one_query_that_reads_no_job(django_assert_num_queries):
    batch = enqueue_summarised_batch(*[echo.prepare(1)] * 20)
    with django_assert_num_queries(1) as captured:
        assert get_batch_counts(refresh_handle(batch)) == [20, 0, 0, 0]
    assert "eddyq_job" not in captured[0]["sql"]


def test_a_callback_keeps_its_own_delay():
    callback = summarise.using(run_after=timedelta(hours=1)).prepare()
    batch = async_to_sync(aenqueue_batch)([echo.prepare(1)], on_complete=callback)
    assert (len(drain()), batch.callback().state) == (1, "scheduled")
    assert drain(advance=3601) == [batch.callback()]


def test_a_rollback_leaves_nothing(store):
    with transaction.atomic():
        batch = enqueue_summarised_batch(echo.prepare(1))
        transaction.set_rollback(True)
    assert (drain(), find_remaining_data(store)) == ([], [])
    with pytest.raises(JobNotFound, match="no batch"):
        batch.refresh()


@with_and_without_transaction
def test_a_generator_that_raises_leaves_nothing_to_run(store, block, monkeypatch):
    monkeypatch.setattr("django_eddyq.tasks.enqueue.batch_members.BATCH_SIZE", 2)

    def generate_calls():
        yield from (echo.prepare(number) for number in range(9))
        raise OSError

    with block():
        kept = echo.enqueue("kept")
        with pytest.raises(OSError):
            enqueue_batch(generate_calls(), on_complete=summarise.prepare())
    assert drain() == [kept]
    drain_and_prune(elapsed_seconds=8 * DAY)
    assert find_remaining_data(store) == []


def test_cancelled_deleted_expired_and_lost_members_all_count():
    batch = enqueue_summarised_batch(
        echo.prepare("lost"),
        delayed_echo.prepare(1),
        delayed_echo.prepare(2),
        delayed_echo.using(expires=60).prepare(3),
    )
    _, deleted, cancelled, _ = batch.jobs()
    queue_store, request = (
        get_store_for_queue("default"),
        create_claim_request("default", 1, "gone", control.rules(), 1),
    )
    (row,) = queue_store.claims.claim_jobs(request).rows
    lost = StateTransition(row[ID_INDEX], request.token, "default", State.FAILED, 0, losses=1)
    assert [queue_store.claims.apply_transitions([lost]), queue_store.claims.apply_transitions([lost])] == [1, 0]
    assert [cancelled.cancel(), cancelled.cancel(), control.delete(deleted.id)] == [True, False, True]
    assert (drain(), get_batch_counts(refresh_handle(batch)), batch.pending) == ([], [4, 0, 1, 2], 1)
    drain(advance=31 * DAY)
    assert get_summary(batch) == [4, 0, 1, 3]


@with_and_without_transaction
def test_duplicates_are_not_members(block):
    delayed_echo.using(unique="existing").enqueue(0)
    twice, existing = echo.using(unique="twice"), delayed_echo.using(unique="existing")
    with block():
        batch = enqueue_summarised_batch(twice.prepare(1), existing.prepare(2), twice.prepare(3))
        duplicates_only = enqueue_summarised_batch(existing.prepare(4))
    drain()
    assert (get_summary(batch), get_summary(duplicates_only)) == ([1, 1, 0, 0], [0, 0, 0, 0])


def test_members_add_members():
    calls = [tasks.split.prepare(2), tasks.split.prepare(2, True), tasks.asplit.prepare(2)]
    batch = enqueue_summarised_batch(*calls, tasks.add_and_roll_back.prepare())
    assert drain()[22:] == [batch.callback()]
    assert get_summary(batch) == [22, 22, 0, 0]


@on_database_stores
def test_an_atomic_member_adds_only_in_the_attempt_that_commits():
    batch = enqueue_summarised_batch(split_atomically.prepare())
    drain()
    assert (get_summary(batch), Order.objects.count()) == ([3, 3, 0, 0], 1)


def test_a_job_that_a_member_enqueues_is_no_member():
    batch = enqueue_summarised_batch(tasks.enqueue_own_task.prepare())
    assert [job.return_value for job in drain() if job != batch.callback()] == [batch.id, None]
    assert get_summary(batch) == [1, 1, 0, 0]


def test_only_a_member_can_add():
    batch = enqueue_batch([], on_complete=tasks.add_one.prepare())
    with pytest.raises(InvalidTask, match="Only a running member"):
        batch.add([echo.prepare(1)])
    (callback,) = drain()
    assert "Only a running member" in callback.history[-1].message


@with_and_without_transaction
def test_cancelling_ends_the_members_and_runs_the_callback(block, monkeypatch):
    monkeypatch.setattr("django_eddyq.tasks.enqueue.batches.BATCH_SIZE", 4)
    monkeypatch.setattr("django_eddyq.tasks.enqueue.batch_members.BATCH_SIZE", 4)
    with block():
        batch = enqueue_summarised_batch(*[echo.prepare(1)] * 3, *[delayed_echo.prepare(1)] * 2)
        assert (batch.cancel(), batch.cancel(), get_batch_counts(batch)) == (5, 0, [5, 0, 0, 5])
    assert drain() == [batch.callback()]
    assert get_summary(batch) == [5, 0, 0, 5]


def test_a_member_of_a_cancelled_batch_adds_no_more():
    batch = enqueue_summarised_batch(tasks.add_one.prepare(cancel_first=True), delayed_echo.prepare(1))
    assert len(drain()) == 2
    assert get_summary(batch) == [2, 0, 0, 2]


def test_retrying_or_deleting_an_uncommitted_member_does_not_outlive_a_rollback(store):
    with transaction.atomic():
        deleted, retried = enqueue_summarised_batch(delayed_echo.prepare(1), delayed_echo.prepare(2)).jobs()
        assert (retried.retry(), control.delete(deleted.id)) == (True, True)
        transaction.set_rollback(True)
    assert (drain(), find_remaining_data(store)) == ([], [])


def test_retrying_updates_the_counts_but_runs_no_second_callback():
    batch = enqueue_summarised_batch(flaky.using(max_attempts=1).prepare(), refuse.prepare(), echo.prepare(1))
    drain()
    ended = refresh_handle(batch).finished_at
    assert (batch.retry_failed(), batch.retry_failed(), get_batch_counts(batch)) == (2, 0, [3, 1, 0, 0])
    assert len(drain()) == 2
    assert (get_batch_counts(refresh_handle(batch)), batch.finished_at, get_summary(batch)) == (
        [3, 2, 1, 0],
        ended,
        [3, 1, 2, 0],
    )


def test_a_member_retried_in_an_open_batch_is_waited_for():
    batch = enqueue_summarised_batch(flaky.using(max_attempts=1).prepare(), delayed_echo.prepare(1))
    drain()
    assert batch.retry_failed() == 1
    next(batch.jobs("scheduled")).cancel()
    assert batch.callback().state == "waiting"
    drain()
    assert get_summary(batch) == [2, 1, 0, 1]


def test_pruning_keeps_an_open_batch_and_leaves_nothing_of_an_ended_one(store):
    batch = enqueue_summarised_batch(tasks.split.prepare(1), refuse.prepare(), delayed_echo.prepare(1))
    assert (drain_and_prune(elapsed_seconds=20 * DAY), len(list(batch.jobs()))) == (0, 5)
    drain(advance=11 * DAY)
    assert get_summary(batch) == [5, 4, 1, 0]
    assert (drain_and_prune(elapsed_seconds=8 * DAY), find_remaining_data(store)) == (6, [])


def test_pruning_keeps_a_batch_whose_callback_has_yet_to_run():
    batch = enqueue_batch([echo.prepare(1)], on_complete=summarise.using(run_after=timedelta(days=30)).prepare())
    drain_and_prune(elapsed_seconds=20 * DAY)
    drain(advance=11 * DAY)
    assert get_summary(batch) == [1, 1, 0, 0]


@pytest.mark.stores("sqlite")
def test_invalid_arguments_are_named_in_the_error(store):
    for calls, callback, error, message in [
        (echo.prepare(1), None, TypeError, "list or generator"),
        ([echo.prepare(1), echo], None, TypeError, "prepare"),
        ([echo.prepare(1)], summarise, TypeError, "on_complete"),
        ([echo.prepare(1)], summarise.using(unique="x").prepare(), InvalidTask, "unique"),
    ]:
        with pytest.raises(error, match=message):
            enqueue_batch(calls, on_complete=callback)
    with pytest.raises(JobNotFound):
        get_batch("nonsense")
    assert find_remaining_data(store) == []


@pytest.mark.parametrize("callback_task", [summarise, tasks.asummarise], ids=["thread", "async"])
def test_a_callback_whose_batch_is_open_again_waits_for_its_end(store, ledger, callback_task):
    batch = enqueue_batch([echo.using(run_after=3600).prepare(1)], on_complete=callback_task.prepare())
    # As after a data loss that undid the batch's end, but not the claim of its callback.
    get_store_for_queue("default").batches.release_waiting_jobs([batch.callback().id])

    drain()
    assert (batch.callback().state, batch.callback().attempts) == ("scheduled", 0)
    batch.cancel()
    drain(advance=2)
    assert (batch.callback().state, batch.callback().attempts) == ("succeeded", 1)
