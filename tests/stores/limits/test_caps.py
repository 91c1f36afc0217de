import pytest

from django_eddyq import control
from django_eddyq.domain.jobs import State


def test_each_matching_group_has_its_own_cap_and_runs_oldest_first(manual_worker, configure):
    configure(LIMITS={"t:*": {"CONCURRENCY": 2}})
    a, b, free = (
        manual_worker.enqueue_jobs("t:a", 4),
        manual_worker.enqueue_jobs("t:A", 4),
        manual_worker.enqueue_jobs(["free", ""], 3),
    )

    assert set(manual_worker.start_jobs()) == {*a[:2], *b[:2], *free}
    manual_worker.complete_jobs(a[1])
    assert manual_worker.start_jobs() == [a[2]]


def test_every_way_to_end_a_claim_frees_exactly_one_slot(manual_worker, configure):
    configure(LIMITS={"g": {"CONCURRENCY": 2}})
    manual_worker.enqueue_jobs("g", 10)
    _, job = manual_worker.start_jobs()

    for state in (State.FAILED, State.CANCELLED, State.SCHEDULED, State.READY):
        manual_worker.apply_transition(job, state, after=3600)
        (job,) = manual_worker.start_jobs()
    manual_worker.store.jobs.cancel([job])
    assert manual_worker.start_jobs() == []  # It keeps its slot until its attempt ends.


def test_a_group_spans_queues_and_priorities(manual_worker, configure):
    configure(LIMITS={"g": {"CONCURRENCY": 2}})
    manual_worker.enqueue_jobs("g", priority=5)
    manual_worker.enqueue_jobs("g", 3)
    other_queue_jobs = manual_worker.enqueue_jobs("g", 3, "other")

    assert len(manual_worker.start_jobs()) == 2
    assert manual_worker.start_jobs(queue="other") == []
    manual_worker.complete_jobs()
    assert manual_worker.start_jobs(queue="other") == other_queue_jobs[:2]
    assert manual_worker.start_jobs() == []


def test_a_stored_limit_overrides_the_settings_until_it_is_removed(manual_worker, configure):
    configure(LIMITS={"t:*": {"CONCURRENCY": 1}})
    manual_worker.enqueue_jobs("t:a", 20)
    assert len(manual_worker.start_jobs()) == 1

    control.set_limit("t:*", concurrency=3)
    assert len(manual_worker.start_jobs()) == 2
    assert control.remove_limit("t:*")
    assert not control.remove_limit("t:*")
    manual_worker.complete_jobs()
    assert len(manual_worker.start_jobs()) == 1
    control.set_limit("t:a")
    assert len(manual_worker.start_jobs()) == 16


def test_a_new_cap_counts_the_jobs_that_are_already_running(manual_worker):
    manual_worker.enqueue_jobs("g", 6)
    first, second, _ = manual_worker.start_jobs(3)
    control.set_limit("g", concurrency=2)

    manual_worker.complete_jobs(first)
    assert manual_worker.start_jobs() == []
    manual_worker.complete_jobs(second)
    assert len(manual_worker.start_jobs()) == 1


@pytest.mark.parametrize("ordered", [False, True])
def test_a_job_due_tomorrow_does_not_hold_up_its_group(manual_worker, ordered):
    control.set_limit("g", concurrency=1, ordered=ordered)
    manual_worker.enqueue_jobs("g", delay=86_400 * 10**6)
    today = manual_worker.enqueue_jobs("g")

    assert manual_worker.start_jobs() == today


def test_caps_rates_and_pauses_of_groups_and_queues_stack(manual_worker, configure):
    configure(QUEUES={"default": {"CONCURRENCY": 3}}, LIMITS={"*": {"CONCURRENCY": 2, "RATE": "1/h", "BURST": 3}})
    manual_worker.enqueue_jobs(["a", "b", "c"], 5)
    control.pause(group="c")

    first = manual_worker.start_jobs_and_get_groups()
    assert first in (["a", "a", "b"], ["a", "b", "b"])
    manual_worker.complete_jobs()
    assert sorted(first + manual_worker.start_jobs_and_get_groups()) == ["a"] * 3 + ["b"] * 3
    manual_worker.complete_jobs()
    assert manual_worker.start_jobs() == []
    control.resume(group="c")
    assert manual_worker.start_jobs_and_get_groups() == ["c", "c"]
