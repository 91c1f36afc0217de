import pytest

from django_eddyq import Workers, control, enqueue_many
from django_eddyq.testing import drain
from tests.testapp.limit_tasks import fail_first_attempt, get_peak_concurrency, step


def test_a_queues_concurrency_covers_all_its_jobs_and_no_other_queue(manual_worker, configure):
    configure(QUEUES={"default": {"CONCURRENCY": 3}})
    manual_worker.enqueue_jobs(["", "a"], 5)
    manual_worker.enqueue_jobs("a", 5, "other")

    first, _, _ = manual_worker.start_jobs()
    assert len(manual_worker.start_jobs(queue="other")) == 5
    manual_worker.complete_jobs(first)
    assert len(manual_worker.start_jobs()) == 1


def test_a_queues_rate_covers_all_its_jobs(manual_worker, configure):
    configure(QUEUES={"default": {"RATE": "1/100s", "BURST": 3}})
    manual_worker.enqueue_jobs(["", "a"], 5)

    assert len(manual_worker.start_jobs()) == 3
    assert manual_worker.last_claim_result.retry_delay == pytest.approx(100, abs=20)
    manual_worker.advance_clock(101)
    assert len(manual_worker.start_jobs()) == 1


def test_a_paused_queue_accepts_jobs_and_starts_none(manual_worker):
    control.pause("default")
    control.pause("default")
    jobs, other_queue_jobs = manual_worker.enqueue_jobs(["", "a"]), manual_worker.enqueue_jobs("a", queue="other")

    assert manual_worker.start_jobs() + manual_worker.start_jobs(queue="other") == other_queue_jobs
    control.resume("default")
    assert sorted(manual_worker.start_jobs()) == sorted(jobs)


def test_lifo_takes_the_newest_of_the_top_priority(manual_worker, configure):
    configure(QUEUES={"default": {"ORDER": "lifo"}})
    urgent, grouped, plain = (
        manual_worker.enqueue_jobs("", priority=2),
        manual_worker.enqueue_jobs("g", 3, priority=1),
        manual_worker.enqueue_jobs("", 4),
    )

    assert manual_worker.start_jobs(2) + manual_worker.start_jobs() == [*urgent, *grouped[::-1], *plain[::-1]]


def test_slots_leave_the_rest_of_a_worker_to_other_queues(store, ledger, configure):
    configure(QUEUES={"slow": {"SLOTS": 2}}, POLL_INTERVAL=3600)
    enqueue_many(step.using(queue_name="slow").prepare(key, "gate") for key in range(8))

    with Workers(threads=4):
        ledger.wait_for_entries("started", 2)
        step.enqueue("quick").result(timeout=30)
        assert ledger.count_entries("started") == 3
        ledger.open_gate()
        ledger.wait_for_entries("ended", 9)

    assert get_peak_concurrency(ledger) == 3


def test_a_queue_with_tasks_refuses_any_other(store, ledger, configure):
    configure(QUEUES={"strict": {"TASKS": ["tests.testapp.limit_tasks.step"]}})
    accepted = step.using(queue_name="strict").enqueue(1)

    with pytest.raises(Exception, match=r"fail_first_attempt.*TASKS|TASKS.*fail_first_attempt"):
        fail_first_attempt.using(queue_name="strict").enqueue(2)
    assert [job.id for job in drain()] == [accepted.id]
