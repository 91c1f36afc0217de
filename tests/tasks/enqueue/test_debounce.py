"""The `debounce` option."""

from datetime import timedelta

import pytest
from django.db import transaction

from django_eddyq import Workers, control, enqueue_many, get_job
from django_eddyq.testing import drain
from tests.support.waiting import wait_until
from tests.testapp.unique_tasks import by_order, call_concurrently, echo, step, submit_to_thread

debounced_echo = echo.using(debounce=True)
debounced_step = step.using(debounce=True)


def list_events(ledger):
    return [f"{entry.event} {entry.data['key']}" for entry in ledger.get_entries()]


def test_the_latest_call_replaces_that_of_the_waiting_job(store):
    first = debounced_echo.using(tags=["old"]).enqueue("old")
    second = debounced_echo.using(tags=["new"], metadata={"edit": 2}).enqueue("new")
    assert (second.id, second.duplicate, second.args) == (first.id, True, ["new"])
    (job,) = drain()
    assert (job.return_value, list(job.tags), job.metadata) == ("new", ["new"], {"edit": 2})
    assert not debounced_echo.enqueue("next").duplicate


def test_each_key_is_debounced_separately_within_and_across_bulk_enqueues(store):
    keyed = by_order.using(debounce=True)
    keyed.enqueue("a", "a1")
    jobs = enqueue_many(keyed.prepare(note[0], note) for note in ("b1", "a2", "b2", "c1", "a3"))
    assert [job.duplicate for job in jobs] == [False, True, True, False, True]
    assert [job.return_value for job in drain()] == ["a3", "b2", "c1"]


@pytest.mark.parametrize("wait", [600, timedelta(minutes=10)])
def test_each_enqueue_starts_the_wait_again(store, wait):
    delayed_echo = echo.using(debounce=wait)
    delayed_echo.enqueue(1)
    assert drain(advance=400) == []
    delayed_echo.enqueue(2)
    assert drain(advance=400) == []
    assert [job.return_value for job in drain(advance=201)] == [2]


def test_a_call_replaces_another_only_if_both_are_debounced(store):
    plain, debounced = by_order, by_order.using(debounce=True)
    for first, second in ((plain, debounced), (debounced, plain)):
        first.enqueue("single", "first")
        second.enqueue("single", "second")
        enqueue_many([first.prepare("bulk", "first"), second.prepare("bulk", "second")])
        assert [job.return_value for job in drain()] == ["first", "first"]


def test_a_rolled_back_enqueue_changes_nothing(store):
    debounced_echo.enqueue("kept")
    with transaction.atomic():
        debounced_echo.enqueue("rolled back")
        transaction.set_rollback(True)
    assert [job.return_value for job in drain()] == ["kept"]


def test_racing_enqueuers_share_one_job(store):
    assert len({job.id for job in call_concurrently(10, debounced_echo.enqueue)}) == len(drain()) == 1


@pytest.mark.parametrize("then", ["return", "retry", "snooze", "fail"])
def test_enqueues_during_a_run_give_one_later_run_with_the_last_arguments(store, ledger, then):
    first = debounced_step.enqueue(0, then, "gate")
    with Workers(threads=3):
        ledger.wait_for_entries("start")
        jobs = [debounced_step.enqueue(n) for n in range(1, 6)]
        # Once a later job has run, the worker has had its chance to start the successor too.
        echo.using(run_after=timedelta(milliseconds=1)).enqueue().result(30)
        ledger.open_gate()
        assert jobs[0].result(30) == 5
    assert len({job.id for job in jobs} - {first.id}) == 1
    assert list_events(ledger) == ["start 0", "end 0"] * (2 if then in ("retry", "snooze") else 1) + [
        "start 5",
        "end 5",
    ]


@pytest.mark.extended
@pytest.mark.stores("postgres", "mariadb")
def test_the_later_run_waits_for_the_last_enqueuers_commit(workers, ledger):
    first = debounced_step.enqueue(0, gate="gate")
    for worker in [workers.start(wait=False) for _ in range(2)]:
        worker.wait_until_ready()
    ledger.wait_for_entries("start")
    for n in range(1, 5):
        debounced_step.enqueue(n)
    with transaction.atomic():
        last = debounced_step.enqueue(5)
        ledger.open_gate()
        submit_to_thread(first.result, 30).result()
        submit_to_thread(lambda: echo.using(run_after=timedelta(seconds=0.3)).enqueue().result(30)).result()
        assert ledger.get_values("start") == [0]
    assert last.result(30) == 5
    assert list_events(ledger) == ["start 0", "end 0", "start 5", "end 5"]


def test_a_stream_of_edits_never_overlaps_and_ends_with_the_last(store, ledger):
    with Workers(threads=3):
        jobs = []

        def enqueue_again():
            with transaction.atomic():
                jobs.append(debounced_step.enqueue(len(jobs)))
            return ledger.count_entries("start") >= 3

        wait_until(enqueue_again, interval=0.002)
        assert jobs[-1].result(30) == len(jobs) - 1
    started = ledger.get_values("start")
    assert started == sorted(set(started))
    assert list_events(ledger) == [f"{event} {key}" for key in started for event in ("start", "end")]


def test_a_manual_retry_that_meets_a_waiting_successor_is_refused_and_the_successor_runs(store, ledger):
    failed = debounced_step.enqueue("old", "fail")
    drain()
    debounced_step.enqueue("new")
    assert not failed.retry()
    assert [job.return_value for job in drain()] == ["new"]


@pytest.mark.parametrize("end", [control.cancel, control.delete])
def test_ending_a_job_between_attempts_lets_its_successor_run(store, ledger, end):
    first = debounced_step.enqueue("old", "postpone")
    drain()
    successor = debounced_step.enqueue("new")
    assert (drain(advance=1), get_job(successor.id).state) == ([], "scheduled")
    assert end(first.id)
    assert debounced_step.enqueue("newest").id == successor.id
    assert [job.return_value for job in drain(advance=1)] == ["newest"]
