from collections import Counter

from django_eddyq import Workers, control, enqueue_many
from tests.testapp.limit_tasks import step


def test_groups_and_ungrouped_jobs_are_served_round_robin_whatever_their_backlog(manual_worker):
    names = ["", *(f"g{number}" for number in range(20))]
    manual_worker.enqueue_jobs("", 300)
    manual_worker.enqueue_jobs("g7", 300)
    manual_worker.enqueue_jobs(names, 3)

    for _ in range(2):
        assert sorted(manual_worker.groups_by_job_id[manual_worker.start_jobs(1)[0]] for _ in names) == sorted(names)


def test_a_large_claim_is_shared_among_groups(manual_worker):
    manual_worker.enqueue_jobs(["", "a", "b"], 50)

    assert Counter(manual_worker.start_jobs_and_get_groups(30)) == {"": 10, "a": 10, "b": 10}


def test_a_saturated_group_does_not_delay_another(manual_worker):
    control.set_limit("*", concurrency=1)
    manual_worker.enqueue_jobs("a", 3000)
    manual_worker.start_jobs()
    job = manual_worker.enqueue_jobs("b")

    assert manual_worker.claim_jobs(1) == job


def test_priorities_are_kept_and_fall_through_blocked_ones(manual_worker, configure):
    configure(LIMITS={"capped": {"CONCURRENCY": 1}, "rated": {"RATE": "1/h"}})
    control.pause(group="paused")
    low, plain = manual_worker.enqueue_jobs("low", priority=-100), manual_worker.enqueue_jobs("")
    rated, capped = (
        manual_worker.enqueue_jobs("rated", 2, priority=5),
        manual_worker.enqueue_jobs("capped", 2, priority=50),
    )
    paused = manual_worker.enqueue_jobs("paused", priority=100)

    assert manual_worker.start_jobs() == [capped[0], rated[0], *plain, *low]
    manual_worker.complete_jobs()
    manual_worker.advance_clock(3601)
    plain = manual_worker.enqueue_jobs("", priority=7)
    control.resume(group="paused")
    assert manual_worker.start_jobs() == [*paused, capped[1], *plain, rated[1]]


def test_a_backlog_in_one_queue_does_not_starve_another(store, ledger, configure):
    configure(QUEUES={"other": {}})
    for queue in ("default", "other"):
        enqueue_many(step.using(queue_name=queue).prepare(queue, seconds=0.005) for _ in range(60))

    with Workers(threads=1):
        first = ledger.wait_for_entries("started", 50)[:50]

    assert {entry.data["key"] for entry in first} == {"default", "other"}
