import random
from datetime import timedelta

import pytest
from django.utils import timezone

from django_eddyq import control, enqueue_batch, enqueue_many
from django_eddyq.domain.jobs import State
from django_eddyq.domain.masking import MASK
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing import drain
from tests.control.tasks import call_api, raise_error, sign_in
from tests.testapp.tasks import echo, noop


def read_all_ids(read, **filters):
    found, cursor = [], None
    for _ in range(500):
        page = read(cursor=cursor, **filters)
        found += [item.id for item in page]
        if not (cursor := page.cursor):
            return found
    raise AssertionError("The pages never end.")


def find_ids(**filters):
    return {job.id for job in control.jobs(**filters)}


@pytest.mark.extended
def test_pages_hold_every_job_that_matches_once_in_every_state(manual_worker, monkeypatch):
    rng = random.Random(8)
    parent = noop.using(run_after=9999).enqueue()

    def enqueue_random(count, **fixed):
        options = {
            "queue_name": ["default", "other"],
            "priority": [0, 0, 5],
            "group": [None, "a", "a/é"],
            "tags": [[], ["x"], ["X", 'x"é']],
            "keep": [None, 500],
        }
        return enqueue_many(
            rng.choice([noop, raise_error])
            .using(**{key: rng.choice(choices) for key, choices in options.items()}, **fixed)
            .prepare()
            for _ in range(count)
        )

    jobs = [parent, *enqueue_random(30)]
    drain()
    jobs += enqueue_random(20)
    manual_worker.start_jobs(7)
    jobs += [
        *enqueue_random(12, run_after=timezone.now() + timedelta(hours=1)),
        *enqueue_random(9, after=[parent]),
        *enqueue_random(20),
    ]
    assert control.steer("cancel", [job.id for job in jobs[-8:]]) == 8
    for job in jobs:
        job.refresh()
    assert {job.state for job in jobs} == set(State)
    # So that scans reach their limit, and have to continue from their cursors.
    monkeypatch.setattr(type(get_store_for_queue("default").inspector), "max_scanned_jobs", 6)

    cases = {
        "queue": ("other", lambda job: job.queue_name == "other"),
        "task": (raise_error, lambda job: job.task_name == raise_error.stored_name),
        "group": ("a/é", lambda job: job.group == "a/é"),
        "tag": ('x"é', lambda job: 'x"é' in job.tags),
        "error": (ValueError, lambda job: job.state == "failed"),
    }
    for state in (None, *State):
        for key, (value, matches) in [("queue", (None, bool)), *cases.items()]:
            expected = sorted(job.id for job in jobs if state in (None, job.state) and matches(job))
            assert sorted(read_all_ids(control.summaries, limit=4, state=state, **{key: value})) == expected, (
                state,
                key,
            )
    assert sorted(read_all_ids(control.jobs, limit=3, tag="x")) == sorted(job.id for job in jobs if "x" in job.tags)


def test_the_latest_come_first_and_scheduled_jobs_in_the_order_they_are_due(store):
    late, soon = noop.using(run_after=900).enqueue(), noop.using(run_after=800).enqueue()
    second, first = noop.using(run_after=60).enqueue(), noop.enqueue()
    drain()
    drain(advance=61)
    assert control.jobs() == [first, second, soon, late]
    assert control.jobs(state="scheduled") == [soon, late]
    assert control.jobs(state=" Succeeded ") == [second, first]
    assert control.jobs(state="scheduled, succeeded", limit="4").cursor is None


def test_a_rare_match_leaves_the_page_partial_but_jobs_fills_it(store, monkeypatch):
    rare = echo.enqueue(1)
    enqueue_many(noop.prepare() for _ in range(60))
    monkeypatch.setattr(type(get_store_for_queue("default").inspector), "max_scanned_jobs", 20)
    page = control.summaries(task=echo, limit=5)
    assert (page.partial, len(page)) == ((False, 1) if store.name == "memory" else (True, 0))
    assert control.jobs(task=echo, limit=5) == [rare]


def test_filters_by_batch_and_time(store):
    old = noop.enqueue()
    batch = enqueue_batch([noop.prepare(), raise_error.prepare()])
    drain()
    new = noop.enqueue()
    assert len(find_ids(batch=batch)) == 2
    assert [job.task_name for job in control.jobs(batch=batch.id, state="failed")] == [raise_error.stored_name]
    assert find_ids(since=new.enqueued_at) == find_ids(since=new.enqueued_at.isoformat()) == {new.id}
    assert find_ids(until=old.enqueued_at + timedelta(microseconds=1)) == {old.id}
    assert (len(find_ids(since=timedelta(hours=1))), find_ids(until="3600")) == (4, set())


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": "faild"}, "Did you mean 'failed'"),
        ({"que": "a"}, "Did you mean 'queue'"),
        ({"since": "yesterday"}, "since must be a time"),
        ({"until": "2030-13-45"}, "until must be a time"),
        ({"queue": "a\0"}, "control characters"),
        ({"limit": 0}, "limit must be a whole number"),
        ({"cursor": "abc"}, "not one that an earlier page gave"),
    ],
)
def test_bad_filters_are_explained(store, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        control.jobs(**arguments)


def test_summaries_mask_secrets_and_leave_out_large_arguments(store):
    small = sign_in.enqueue("ann", "hunter2!")
    large = sign_in.using(tags=["big"]).enqueue("bob", "hunter3!", {"padding": "x" * 200_000})
    drain()
    found = {job.id: job for job in control.summaries(state="failed")}
    assert (found[small.id].arguments, found[small.id].error_message) == (f"'ann', '{MASK}'", f"ann may not use {MASK}")
    assert (found[large.id].arguments, found[large.id].error_message, found[large.id].tags) == ("…", "", ["big"])
    assert {(job.error, job.attempts) for job in found.values()} == {("builtins.PermissionError", 1)}
    details = control.details(large.id)
    assert (details.args[:2], details.parameters) == (["bob", MASK], ["user", "password", "options"])
    assert "hunter3" not in repr(details)


def test_summaries_mask_the_secrets_of_metadata(store):
    small = call_api.using(metadata={"token": "hunter2!"}).enqueue()
    large = call_api.using(metadata={"padding": "x" * 5000, "token": "hunter3!"}).enqueue()
    drain()
    messages = {job.id: job.error_message for job in control.summaries(state="failed")}
    assert messages == {small.id: f"{MASK} has expired", large.id: ""}


def test_failures_are_grouped_by_task_and_exception(store):
    enqueue_many([raise_error.prepare("key"), *(raise_error.prepare() for _ in range(3)), noop.prepare()])
    drain()
    groups = control.failures()
    assert [(group.task, group.error, group.count) for group in groups] == [
        (raise_error.stored_name, "builtins.ValueError", 3),
        (raise_error.stored_name, "builtins.KeyError", 1),
    ]
    assert not groups.partial
    assert control.count(task=groups[0].task, error=groups[0].error) == (3, False)
    assert control.count(state="failed", queue="default") == (4, False)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_counting_stops_at_the_bound_and_says_so(manual_worker):
    manual_worker.enqueue_jobs("", 7)
    manual_worker.enqueue_jobs("g", 5, queue="undeclared")
    manual_worker.enqueue_jobs("", 9, queue="other", delay=10**9)
    stats = control.stats(most=5)
    assert [(counts.ready, counts.scheduled, counts.at_least) for counts in stats.values()] == [
        (5, 0, {"ready"}),
        (0, 5, {"scheduled"}),
        (5, 0, set()),
    ]
    assert control.stats()["default"].ready == 7


def test_batches_are_listed_latest_first(store):
    batches = [enqueue_batch([noop.prepare()] * size) for size in range(1, 6)]
    assert read_all_ids(control.batches, limit=2) == [batch.id for batch in reversed(batches)]
    assert [batch.total for batch in control.batches(limit=2)] == [5, 4]
