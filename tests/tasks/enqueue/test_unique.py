"""The `unique` option."""

from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync

from django_eddyq import InvalidTask, control, enqueue_many, get_job
from django_eddyq.testing import drain, enqueued
from tests.testapp.unique_tasks import by_order, echo, other, same_call, same_call_with_context, step

unique_echo = echo.using(unique="key")


def test_a_duplicate_is_the_existing_job_with_its_own_arguments(store):
    first, second, third = unique_echo.enqueue(1), unique_echo.enqueue(2), async_to_sync(unique_echo.aenqueue)(3)
    assert [(job.id, job.duplicate, job.args) for job in (first, second, third)] == [
        (first.id, False, [1]),
        (first.id, True, [1]),
        (first.id, True, [1]),
    ]
    assert len(drain()) == 1
    assert (second.result(0), second.duplicate) == (1, True)


def test_a_key_belongs_to_one_task_and_spans_its_queues(store, configure):
    configure(QUEUES={"mail": {}})
    first = unique_echo.enqueue()
    assert not other.using(unique="key").enqueue().duplicate
    assert not echo.enqueue().duplicate
    other_queue_job = unique_echo.using(queue_name="mail").enqueue()
    assert (other_queue_job.id, other_queue_job.task.queue_name) == (first.id, "default")


def test_keys_are_compared_exactly_whatever_they_hold(store):
    keys = ["a", "A", "a ", "á", "a\0", "a\0b", "\ud800", "\ud801", "a\n", "a,b", "x" * 999 + "1", "x" * 999 + "2"]
    jobs = [by_order.enqueue(key) for key in keys]
    assert len({job.id for job in jobs}) == len(keys)
    assert [echo.using(unique=key).enqueue().duplicate for key in keys] == [False] * len(keys)
    assert [job.id for job in enqueue_many(by_order.prepare(key) for key in keys)] == [job.id for job in jobs]


def test_a_function_gives_the_key_and_none_means_no_key(store):
    for order in (0, uuid4()):
        assert by_order.enqueue(order, "first").id == by_order.enqueue(note="second", order=str(order)).id
    assert by_order.enqueue(None).id != by_order.enqueue(None).id
    assert not by_order.using(unique=False).enqueue(0).duplicate


def test_unique_true_matches_the_same_call_however_it_is_written(store):
    for equivalent_calls in (
        [same_call.prepare(1), same_call.prepare(first=1), same_call.prepare(1, 2, flag=False)],
        [same_call.prepare({"a": 1, "b": {"c": 2, "d": 3}}), same_call.prepare({"b": {"d": 3, "c": 2}, "a": 1})],
        [same_call.prepare({"$": 1, "b": Decimal(2)}), same_call.prepare({"b": Decimal(2), "$": 1})],
        [same_call.prepare(1, x=1, y=2), same_call.prepare(1, y=2, x=1)],
        [same_call.prepare([1, 2]), same_call.prepare((1, 2))],
        [same_call_with_context.prepare("\0\ud800"), same_call_with_context.prepare(value="\0\ud800")],
    ):
        assert [enqueue_many([call])[0].duplicate for call in equivalent_calls] == [False] + [True] * (
            len(equivalent_calls) - 1
        )


def test_unique_true_distinguishes_different_calls(store):
    values = [1, "1", True, Decimal(1), b"1", None, [1, 2], [2, 1], [], {}, 2**63, 2**63 + 1, timedelta(1)]
    calls = [same_call.prepare(value) for value in values]
    calls += [same_call.prepare(1, 3), same_call.prepare(1, 2, 3), same_call.prepare(1, flag=True)]
    calls += [same_call.prepare(1, x=1), same_call.prepare(1, y=1)]
    assert len({job.id for job in enqueue_many(calls)}) == len(calls)


def test_a_bulk_enqueue_resolves_duplicates_within_it_and_before_it(store):
    existing = by_order.enqueue("existing", "earlier")
    orders = ["b", None, "existing", "a", "b", None, "existing"]
    jobs = enqueue_many(by_order.prepare(order, str(index)) for index, order in enumerate(orders))
    assert [job.duplicate for job in jobs] == [False, False, True, False, True, False, True]
    assert (jobs[2].id, jobs[4].id, jobs[6].id) == (existing.id, jobs[0].id, existing.id)
    assert [job.return_value for job in drain()] == ["earlier", "0", "1", "3", "5"]
    assert [job.result(0) for job in jobs] == ["0", "1", "earlier", "3", "0", "5", "earlier"]


def test_a_bulk_enqueue_of_many_statements_keeps_its_handles_in_order(store):
    jobs = enqueue_many(by_order.prepare(n % 1100) for n in range(1200))
    assert [job.id for job in jobs[1100:]] == [job.id for job in jobs[:100]]
    assert [get_job(jobs[n].id).args for n in (0, 500, 1099)] == [[0], [500], [1099]]
    assert control.stats()["default"].ready == 1100


def test_a_large_bulk_enqueue_does_not_overtake_the_job_before_it(store):
    calls = [by_order.prepare(0)] * 20_000
    first = echo.enqueue()
    keyed = enqueue_many(calls)[0]
    assert [job.id for job in drain()] == [first.id, keyed.id]


def test_keyed_jobs_of_a_bulk_enqueue_keep_their_delays_and_order(store):
    delayed = by_order.using(run_after=timedelta(hours=1))
    jobs = enqueue_many([*(delayed.prepare(n, str(n)) for n in range(5)), by_order.prepare("now", "now")])
    assert [get_job(job.id).state for job in jobs] == ["scheduled"] * 5 + ["ready"]
    assert delayed.enqueue(0).duplicate
    assert [job.return_value for job in drain(advance=3700)] == ["now", *"01234"]


def test_every_end_of_a_job_frees_its_key(store, ledger):
    keyed = step.using(unique="key")
    for name, then, end in [
        ("succeeded", "return", lambda job: drain()),
        ("failed", "fail", lambda job: drain()),
        ("cancelled", "return", lambda job: job.cancel()),
        ("deleted", "return", lambda job: control.delete(job.id)),
    ]:
        job = keyed.enqueue(name, then)
        assert not job.duplicate, f"before {name}"
        assert end(job)
        assert name == "deleted" or get_job(job.id).state == name
    assert not keyed.using(expires=timedelta(seconds=1), run_after=timedelta(seconds=5)).enqueue("late").duplicate
    drain(advance=10)
    assert not keyed.enqueue("last").duplicate


def test_deleting_a_finished_job_leaves_the_key_with_its_successor(store):
    old = unique_echo.enqueue()
    drain()
    new = unique_echo.enqueue()
    assert control.delete(old.id)
    assert unique_echo.enqueue().id == new.id


def test_a_manual_retry_that_conflicts_with_a_successor_is_refused_and_the_successor_runs(store, ledger):
    keyed = step.using(unique="key")
    failed = keyed.enqueue("old", "fail")
    drain()
    successor = keyed.enqueue("new")
    assert (failed.retry(), failed.state) == (False, "failed")
    assert [job.id for job in drain()] == [successor.id]
    assert failed.retry()
    assert keyed.enqueue("third").id == failed.id
    assert [job.return_value for job in drain()] == ["old"]


def test_running_a_scheduled_job_now_keeps_its_key(store):
    job = unique_echo.using(run_after=timedelta(hours=1)).enqueue()
    assert (job.retry(), job.state) == (True, "ready")
    assert unique_echo.enqueue().id == job.id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unique": "x" * 1001}, "unique must be a string of 1 to 1000 characters"),
        ({"unique": ""}, "unique must be a string"),
        ({"unique": ["order"]}, "unique must be a string"),
        ({"unique": float("nan")}, "unique must be a string"),
        ({"debounce": "order:7"}, "The key goes in unique="),
        ({"debounce": -1}, "debounce must be"),
        ({"debounce": float("nan")}, "debounce must be"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(InvalidTask, match=f"echo: .*{message}"):
        echo.using(**options)


def test_a_bad_key_from_a_function_refuses_the_whole_bulk_enqueue(store):
    for key in ("x" * 1001, "x" * 500_000, "", True, [1], 1.5):
        with pytest.raises(InvalidTask, match="by_order: the result of its unique function must be") as raised:
            enqueue_many(by_order.prepare(order) for order in ("good", key))
        assert len(str(raised.value)) < 400
    assert enqueued() == []
