import pytest

from django_eddyq import control, get_job
from django_eddyq.testing import drain
from tests.testapp.limit_tasks import step, throttled_once


def test_a_bucket_gives_its_burst_then_its_rate_and_never_exceeds_its_size(manual_worker, configure):
    configure(LIMITS={"g": {"RATE": "1/100s", "BURST": 3}})
    manual_worker.enqueue_jobs("g", 20)
    manual_worker.enqueue_jobs("g", 20, "other")

    assert len(manual_worker.start_jobs()) == 3
    assert manual_worker.last_claim_result.retry_delay == pytest.approx(100, abs=20)
    assert manual_worker.start_jobs(queue="other") == []
    manual_worker.advance_clock(210)
    assert len(manual_worker.start_jobs(queue="other")) == 2
    assert manual_worker.start_jobs() == []
    manual_worker.advance_clock(86_400)
    assert len(manual_worker.start_jobs()) == 3


def test_a_raised_rate_starts_with_a_full_bucket(manual_worker):
    control.set_limit("g", rate="1/d")
    manual_worker.enqueue_jobs("g", 9)
    assert len(manual_worker.start_jobs()) == 1

    control.set_limit("g", rate="1/m", burst=2)
    assert len(manual_worker.start_jobs()) == 2
    control.remove_limit("g")
    assert len(manual_worker.start_jobs()) == 6


def test_jobs_under_a_rate_are_not_prefetched(manual_worker):
    control.set_limit("g", rate="1/h", burst=50)
    manual_worker.enqueue_jobs("", 4, priority=1)
    manual_worker.enqueue_jobs("g", 10)

    for _ in range(3):
        claimed = manual_worker.claim_jobs(10, startable=2)
        assert "g" not in [manual_worker.groups_by_job_id[job] for job in claimed[2:]]
    assert 0 < list(manual_worker.groups_by_job_id.values()).count("g") <= 6


def test_waiting_for_a_token_spends_no_attempt_and_delays_no_other_job(store, ledger):
    control.set_limit("g", rate="1/m")
    limited = [step.using(group="g").enqueue(key) for key in range(4)]
    step.enqueue("free")

    assert len(drain()) == 2
    assert len(drain(advance=125)) == 2
    assert [job.id for job in drain(advance=60)] == [limited[-1].id]
    assert [get_job(job.id).attempts for job in limited] == [1] * 4


def test_snoozing_a_group_blocks_it_in_every_queue(store, ledger, configure):
    configure(QUEUES={"other": {}})
    throttled_once.using(group="g").enqueue("429")
    step.using(group="g").enqueue("same queue")
    drain()
    step.using(group="g", queue_name="other").enqueue("other queue")
    step.using(group="h").enqueue("other group")

    drain(advance=90)
    assert ledger.get_values("started") == ["429", "other group"]
    drain(advance=31)
    assert sorted(ledger.get_values("started")[2:]) == ["429", "other queue", "same queue"]


def test_a_shorter_snooze_does_not_cut_a_hold_short(manual_worker):
    manual_worker.enqueue_jobs("g", 3)
    first, second = manual_worker.start_jobs(2)
    manual_worker.apply_transition(first, after=1000, hold="g")
    manual_worker.apply_transition(second, after=10, hold="g")

    manual_worker.advance_clock(900)
    assert manual_worker.start_jobs() == []
    manual_worker.advance_clock(101)
    assert len(manual_worker.start_jobs()) == 3
